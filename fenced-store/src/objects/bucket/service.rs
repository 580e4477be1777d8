//! Cells on a service that has conditional puts.

use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use lock_core::runtime;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Error as E, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};

use super::{Bucket, Cell, classify, io_cause, unless_missing};
use crate::Result;

const RESETS: u32 = 6;

pub(in crate::objects) struct Service(PrefixStore<Arc<dyn ObjectStore>>);

impl Service {
    pub fn new(store: Arc<dyn ObjectStore>, prefix: Path) -> Self {
        Self(PrefixStore::new(store, prefix))
    }

    async fn put_if(&self, path: &Path, mode: PutMode, body: Bytes) -> object_store::Result<bool> {
        match despite_resets(|| self.0.put_opts(path, body.clone().into(), mode.clone().into()))
            .await
        {
            Ok(_) => Ok(true),
            Err(E::AlreadyExists { .. } | E::Precondition { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

#[async_trait]
impl Bucket for Service {
    fn objects(&self) -> &dyn ObjectStore {
        &self.0
    }

    async fn load(&self, path: &Path) -> Result<Option<Cell>> {
        let load = async {
            let found = self.0.get(path).await?;
            let (e_tag, version) = (found.meta.e_tag.clone(), found.meta.version.clone());
            Ok(Cell { body: found.bytes().await?, version: UpdateVersion { e_tag, version } })
        };
        unless_missing(load.await)
    }

    async fn swap(&self, path: &Path, from: Option<&UpdateVersion>, body: Bytes) -> Result<bool> {
        let mode = from.cloned().map_or(PutMode::Create, PutMode::Update);
        self.put_if(path, mode, body).await.map_err(classify)
    }

    async fn list(&self, folder: &Path) -> Result<Vec<Path>> {
        self.0.list(Some(folder)).map_ok(|it| it.location).try_collect().await.map_err(classify)
    }

    async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let delete = || {
            let deleted = self.0.delete_stream(stream::iter(paths.clone()).map(Ok).boxed());
            let failed = deleted.filter_map(|outcome| {
                std::future::ready(
                    outcome.err().filter(|error| !matches!(error, E::NotFound { .. })),
                )
            });
            failed.into_future().map(|(error, _)| error.map_or(Ok(()), Err))
        };
        despite_resets(delete).await.map_err(classify)
    }

    async fn honours_conditions(&self, path: &Path, cell: &Cell) -> Result<bool> {
        let UpdateVersion { e_tag, version } = &cell.version;
        let (e_tag, version) = (e_tag.as_deref().map(other), version.as_deref().map(other));
        for mode in [PutMode::Create, PutMode::Update(UpdateVersion { e_tag, version })] {
            match self.put_if(path, mode, cell.body.clone()).await {
                // Whoever may not write can do no harm.
                Ok(false) | Err(E::PermissionDenied { .. }) => {}
                Ok(true) | Err(E::NotImplemented { .. } | E::NotSupported { .. }) => {
                    return Ok(false);
                }
                Err(error) => return Err(classify(error)),
            }
        }
        Ok(true)
    }
}

/// Repeats a request that met a closed connection, which the client does for plain puts and gets
/// alone. MinIO closes one without notice after it has refused a conditional put.
async fn despite_resets<T, F: Future<Output = object_store::Result<T>>>(
    request: impl Fn() -> F,
) -> object_store::Result<T> {
    let is_reset = |error: &E| {
        io_cause(error).is_some_and(|it| matches!(it.kind(), BrokenPipe | ConnectionReset))
    };
    for failures in 0..RESETS {
        match request().await {
            Err(error) if is_reset(&error) => {
                runtime::tokio().back_off(failures, Duration::MAX).await
            }
            outcome => return outcome,
        }
    }
    request().await
}

/// Another version of the same form, since a service may refuse a malformed one for that reason.
fn other(version: &str) -> String {
    let mut version = version.to_owned();
    match version.rfind(|c: char| c.is_ascii_alphanumeric()) {
        Some(at) if version[at..].starts_with('1') => version.replace_range(at..=at, "2"),
        Some(at) => version.replace_range(at..=at, "1"),
        None => version.push('1'),
    }
    version
}
