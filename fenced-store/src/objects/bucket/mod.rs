//! What the guard needs of a bucket or a directory.

#[cfg(feature = "file")]
mod directory;
mod service;
#[cfg(any(feature = "azure", feature = "gcs", feature = "s3"))]
pub(super) mod settings;

use std::error::Error as _;
use std::io;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, UpdateVersion};

#[cfg(feature = "file")]
pub(super) use self::directory::Directory;
pub(super) use self::service::Service;
use crate::{Error, ErrorKind, Result};

/// The client's words for what trying again will not mend. It has no variant for these.
const MISTAKES: [&str; 6] = [
    "incorrectly configured region",
    "400 Bad Request",
    "501 Not Implemented",
    "builder error",
    "Invalid URI",
    "header value",
];

/// A *cell* as it was read. A cell is replaced only on condition of its version.
pub(super) struct Cell {
    pub body: Bytes,
    pub version: UpdateVersion,
}

/// Holds cells, and plain objects that never change.
#[async_trait]
pub(super) trait Bucket: Send + Sync + 'static {
    /// Where the plain objects are.
    fn objects(&self) -> &dyn ObjectStore;

    /// Reads a cell. What it gives is durable, and no older than this call.
    async fn load(&self, path: &Path) -> Result<Option<Cell>>;

    /// Replaces a cell if it is at the version `from`, or creates it if that is `None`.
    ///
    /// `true` means that it did. `false` says less: the request may have been repeated after a lost
    /// reply, and have met its own write. After an error, it may yet land.
    async fn swap(&self, path: &Path, from: Option<&UpdateVersion>, body: Bytes) -> Result<bool>;

    /// The cells and objects directly under `folder`, unfinished ones included.
    async fn list(&self, folder: &Path) -> Result<Vec<Path>>;

    /// Deletes those of the cells and objects that exist.
    async fn delete(&self, paths: Vec<Path>) -> Result<()>;

    /// Makes room for a new store.
    async fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Whether a swap is refused when its condition is plainly false. It must leave `cell` as it is.
    async fn honours_conditions(&self, _path: &Path, _cell: &Cell) -> Result<bool> {
        Ok(true)
    }

    /// Removes what interrupted swaps have left, of the cells in a folder and of new ones.
    async fn sweep(&self, _cells: &Path) -> Result<()> {
        Ok(())
    }
}

impl dyn Bucket {
    pub async fn put(&self, path: &Path, body: Bytes) -> Result<()> {
        self.objects().put(path, body.into()).await.map(drop).map_err(classify)
    }

    pub async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        unless_missing(async { self.objects().get(path).await?.bytes().await }.await)
    }
}

fn unless_missing<T>(outcome: object_store::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some).map_err(classify),
    }
}

fn classify(error: object_store::Error) -> Error {
    use object_store::Error as E;

    let root = causes(&error).last().map(ToString::to_string).unwrap_or_default();
    let text = error.to_string();
    let is_mistake =
        MISTAKES.iter().any(|words| text.contains(words)) && !text.contains("RequestTimeout");
    let kind = match &error {
        E::Generic { .. } if is_mistake || root.contains("certificate") => ErrorKind::Invalid,
        E::Generic { .. } => io_cause(&error).map_or(ErrorKind::Unavailable, kind_of),
        E::AlreadyExists { .. } | E::Precondition { .. } => ErrorKind::Unavailable,
        _ => ErrorKind::Invalid,
    };
    let error = Error::wrap(kind, error);
    // Its message for a failed connection leaves out why.
    if text.contains(&root) { error } else { error.context(root) }
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(error.source(), |cause| (*cause).source())
}

fn io_cause(error: &object_store::Error) -> Option<&io::Error> {
    causes(error).filter_map(|cause| cause.downcast_ref()).last()
}

fn kind_of(error: &io::Error) -> ErrorKind {
    use io::ErrorKind::{InvalidData, NotADirectory, PermissionDenied, ReadOnlyFilesystem};

    match error.kind() {
        InvalidData | NotADirectory | PermissionDenied | ReadOnlyFilesystem => ErrorKind::Invalid,
        _ => ErrorKind::Unavailable,
    }
}
