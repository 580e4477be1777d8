//! The guard on an object store or a directory.
//!
//! Such a store compares and replaces one object at a time. So each lock name has one *manifest*,
//! which holds its fence and says where its objects' bytes are. A claim and a commit both swap the
//! manifest, and of two that start from the same version, one fails. The bytes are uploaded first,
//! under fresh paths, and never change.
//!
//! A manifest is never deleted. No delete is conditional, so a pruner could decide on one, freeze,
//! and wake to delete a successor's commit. Some servers also let `If-Match` pass on a missing key.

mod bucket;
mod commit;
mod connection;
mod data;
mod manifest;
mod probe;
mod shelf;
mod snapshot;
mod steps;

use std::fmt;
use std::sync::Arc;

use lock_core::url::Scheme;
use lock_core::{Name, Namespace, Url, runtime};
use object_store::ObjectStore;
use object_store::path::Path;

use self::bucket::{Bucket, Service};
pub use self::connection::ObjectConnection;
pub use self::data::ObjectStream;
use self::shelf::Shelf;
pub use self::snapshot::ObjectSnapshot;
use self::steps::Objects;
use crate::storage::Storage;
use crate::store::within;
use crate::{Database, Error, Result, Source, buffered};

/// Objects in a bucket or a directory, as in `Store<ObjectDb>`. Clones share their connections.
///
/// Objects belong to a lock name: a key means something else under each, and a transaction covers
/// one. They are stored in Fenced's own layout, so read them through Fenced too.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> fenced_store::Result<()> {
/// use fenced_store::object_store::memory::InMemory;
/// use fenced_store::{Fenced, Locks, ObjectDb, Store};
///
/// let objects = ObjectDb::new(InMemory::new(), "reports"); // or `"s3://bucket/reports".parse()?`
/// let fenced = Fenced::new(Locks::connect("memory://").await?, Store::new(objects.clone()).await?);
///
/// let mut held = fenced.lock("sales").await?;
/// let mut tx = held.begin().await?;
/// tx.put("total.csv", "42\n").await?;
/// tx.commit().await?;
///
/// let committed = objects.snapshot(fenced.locks().namespace(), "sales").await?;
/// assert_eq!(committed.get("total.csv").await?.unwrap(), "42\n");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ObjectDb(Arc<dyn Bucket>);

impl ObjectDb {
    /// Keeps everything under `prefix` of your own client.
    ///
    /// The service must have atomic conditional puts and strongly consistent reads. `LocalFileSystem`
    /// has no conditional update, so for a directory use a `file://` URL.
    pub fn new(store: impl ObjectStore, prefix: impl Into<Path>) -> Self {
        Self(Arc::new(Service::new(Arc::new(store), prefix.into())))
    }

    /// Reads `s3://BUCKET/PREFIX`, `gs://…`, `az://…` or `file:///DIR`, and sends no request.
    ///
    /// Credentials and endpoints come from the environment and from the URL's parameters, under the
    /// names that `object_store` gives them.
    #[allow(unreachable_patterns, reason = "the arms depend on the features")]
    pub fn at(url: &Url) -> Result<Self> {
        let feature = match url.scheme() {
            #[cfg(feature = "s3")]
            Scheme::S3 => return Ok(Self(Arc::new(bucket::settings::s3(url)?))),
            #[cfg(feature = "gcs")]
            Scheme::Gcs => return Ok(Self(Arc::new(bucket::settings::gcs(url)?))),
            #[cfg(feature = "azure")]
            Scheme::Azure => return Ok(Self(Arc::new(bucket::settings::azure(url)?))),
            #[cfg(feature = "file")]
            Scheme::File => {
                url.expose_params(&[])?;
                return Ok(Self(Arc::new(bucket::Directory::new(url.path())?)));
            }
            Scheme::S3 => "s3",
            Scheme::Gcs => "gcs",
            Scheme::Azure => "azure",
            Scheme::File => "file",
            _ => {
                return Err(Error::invalid(format!("{url} is not s3://, gs://, az:// or file://")));
            }
        };
        Err(crate::any::url::not_built(feature))
    }

    /// The objects that are committed under a lock name now. It takes no lock and writes nothing,
    /// so no write may depend on it. Cancel-safe.
    pub async fn snapshot(
        &self,
        namespace: &Namespace,
        name: impl AsRef<str>,
    ) -> Result<ObjectSnapshot> {
        let shelf = Shelf::of(&self.0, namespace, &Name::new(name.as_ref())?);
        let loaded = shelf.load().await?;
        if loaded.version.is_none() {
            // A mistyped prefix must not pass for a name that has no objects.
            within(&*runtime::tokio(), probe::existing(&*self.0)).await?;
        }
        Ok(ObjectSnapshot { shelf, objects: loaded.manifest.objects, token: None })
    }
}

impl std::str::FromStr for ObjectDb {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        Self::at(&url.parse()?)
    }
}

impl Database for ObjectDb {
    type Connection = ObjectConnection;
}

impl Source for ObjectDb {
    type Database = Self;

    async fn into_storage(self) -> Result<Arc<dyn Storage<Self>>> {
        probe::open(&*self.0, true).await?;
        Ok(buffered::storage(Arc::new(Objects(self.0))))
    }

    async fn into_existing_storage(self) -> Result<Arc<dyn Storage<Self>>> {
        probe::open(&*self.0, false).await?;
        Ok(buffered::storage(Arc::new(Objects(self.0))))
    }
}

impl fmt::Debug for ObjectDb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ObjectDb").finish_non_exhaustive()
    }
}

fn random_id() -> String {
    format!("{:032x}", runtime::tokio().random())
}
