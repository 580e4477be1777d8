//! Where things are kept. A *shelf* is one lock name's manifest and data.
//!
//! Users' text reaches a path only as a digest, so no character, length or letter case matters.

use std::sync::Arc;
use std::time::Duration;

use lock_core::{Name, Namespace, runtime};
use object_store::UpdateVersion;
use object_store::path::Path;
use sha2::{Digest, Sha256};

use super::bucket::Bucket;
use super::manifest::Manifest;
use crate::timeouts::MANIFEST_TIMEOUT;
use crate::{Error, Result};

/// Each lost swap means that someone else's was made.
const MAX_SWAPS: u32 = 32;
const MAX_BACK_OFF: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct Shelf {
    pub bucket: Arc<dyn Bucket>,
    namespace: Namespace,
    digest: String,
}

#[derive(Clone, Default)]
pub(super) struct Loaded {
    pub manifest: Manifest,
    /// `None` if the name has never been claimed.
    pub version: Option<UpdateVersion>,
}

/// One of a namespace's folders: `names`, `data` or `jobs`.
pub(super) fn folder(namespace: &Namespace, kind: &str) -> Path {
    // Some file systems take `Shop` for `shop`.
    let spell = |c: char| match c.is_ascii_uppercase() {
        true => format!("!{}", c.to_ascii_lowercase()),
        false => c.into(),
    };
    Path::from_iter(["namespaces", &namespace.chars().map(spell).collect::<String>(), kind])
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

impl Shelf {
    /// A writer and the readers of one read-write lock hold different locks, and have to meet at the
    /// same objects. So a recipe's locks share the shelf of its name.
    pub fn of(bucket: &Arc<dyn Bucket>, namespace: &Namespace, name: &Name) -> Self {
        Self { bucket: bucket.clone(), namespace: namespace.clone(), digest: digest(name.base()) }
    }

    /// Every shelf that has a manifest.
    pub async fn all(bucket: &Arc<dyn Bucket>, namespace: &Namespace) -> Result<Vec<Self>> {
        let paths = bucket.list(&folder(namespace, "names")).await?;
        let is_digest = |name: &&str| name.len() == 64 && hex::decode(name).is_ok();
        let shelf = |digest: &str| Self {
            bucket: bucket.clone(),
            namespace: namespace.clone(),
            digest: digest.into(),
        };
        Ok(paths.iter().filter_map(Path::filename).filter(is_digest).map(shelf).collect())
    }

    pub fn data(&self) -> Path {
        folder(&self.namespace, "data").join(&*self.digest)
    }

    pub fn job(&self, name: &Name, key: &str) -> Path {
        folder(&self.namespace, "jobs").join(digest(&format!("{name}\0{key}")))
    }

    fn manifest(&self) -> Path {
        folder(&self.namespace, "names").join(&*self.digest)
    }

    pub async fn load(&self) -> Result<Loaded> {
        let path = self.manifest();
        let Some(cell) = promptly(self.bucket.load(&path)).await? else {
            return Ok(Loaded::default());
        };
        let manifest = Manifest::decode(&cell.body).map_err(|error| error.context(path))?;
        Ok(Loaded { manifest, version: Some(cell.version) })
    }

    /// Answers as [`Bucket::swap`] does.
    pub async fn swap(&self, from: Option<&UpdateVersion>, to: &mut Manifest) -> Result<bool> {
        promptly(self.bucket.swap(&self.manifest(), from, to.encode()?)).await
    }

    /// Applies `change` to the latest manifest, until it has nothing to do or its result is stored.
    /// Returns that manifest, and how many things `change` last said that it had changed.
    pub async fn update(
        &self,
        change: impl Fn(&mut Manifest) -> usize,
    ) -> Result<(Manifest, usize)> {
        let mut swaps = Swaps::default();
        loop {
            swaps.next().await?;
            let Loaded { mut manifest, version } = self.load().await?;
            let changed = change(&mut manifest);
            if changed == 0 || self.swap(version.as_ref(), &mut manifest).await? {
                return Ok((manifest, changed));
            }
        }
    }
}

/// Paces and bounds the tries at one swap.
#[derive(Default)]
pub(super) struct Swaps(u32);

impl Swaps {
    pub async fn next(&mut self) -> Result<()> {
        self.0 += 1;
        match self.0 {
            ..=2 => {}
            tries @ ..=MAX_SWAPS => runtime::tokio().back_off(tries - 3, MAX_BACK_OFF).await,
            _ => {
                return Err(Error::unavailable(
                    "the store keeps refusing conditional puts: others write under this lock name \
                     without a break, or the server is at fault (see `fencectl doctor`)",
                ));
            }
        }
        Ok(())
    }
}

/// A client waits for minutes, to suit large objects. A commit needs time left to ask what happened.
async fn promptly<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    runtime::tokio().timeout(MANIFEST_TIMEOUT, request).await.unwrap_or_else(|| {
        Err(Error::unavailable(format!("the store did not answer within {MANIFEST_TIMEOUT:?}")))
    })
}
