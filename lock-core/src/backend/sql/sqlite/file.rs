//! Noticing that the file was removed or replaced.
//!
//! A connection keeps the file that it opened, whatever becomes of the path:
//!
//! 1. A holds a lock, and someone removes the file.
//! 2. B creates another at that path, and is granted the same lock.
//! 3. A goes on renewing in a file that no one else can see.
//!
//! So each connection remembers its files. Once one has moved, it ends its client's lease.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sqlx::{Connection, SqliteConnection};

use crate::Error;
use crate::backend::Notifier;

/// Whom to tell: the lease that a client has at the moment.
pub(super) type CurrentLease = Arc<Mutex<Option<Notifier>>>;

/// Every connection of this process.
static OPEN: Mutex<Vec<Weak<OpenFile>>> = Mutex::new(Vec::new());

/// Tells apart the files that one path may lead to. It is not reused while the file is open.
type Identity = (u64, u64);

pub(super) struct OpenFile {
    /// `None` once it has been closed for a move.
    pub connection: tokio::sync::Mutex<Option<SqliteConnection>>,
    /// The journal mode cannot leave WAL while this connection is open.
    pub is_wal: bool,
    path: PathBuf,
    files: Vec<(PathBuf, Identity)>,
    /// Told once, since the client's next lease is in the next file.
    lease: Mutex<Option<CurrentLease>>,
}

impl OpenFile {
    /// `files` are those that `connection`, opened at `path`, has open.
    pub fn new(
        connection: SqliteConnection,
        is_wal: bool,
        path: &Path,
        files: impl IntoIterator<Item = PathBuf>,
        lease: CurrentLease,
    ) -> Arc<Self> {
        let identified = |file: PathBuf| identify(&file).map(|identity| (file, identity));
        let open = Arc::new(Self {
            connection: Some(connection).into(),
            is_wal,
            path: path.to_owned(),
            files: files.into_iter().filter_map(identified).collect(),
            lease: Some(lease).into(),
        });
        let mut all = OPEN.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&open));
        open
    }

    pub fn has_moved(&self) -> bool {
        self.files.iter().any(|(file, identity)| identify(file) != Some(*identity))
    }

    fn end_lease(&self) {
        if let Some(lease) = self.lease.lock().take()
            && let Some(notifier) = &*lease.lock()
        {
            notifier.lease_lost();
        }
    }

    async fn close(self: Arc<Self>) {
        let mut connection = self.connection.lock().await;
        if let Some(connection) = connection.take() {
            drop(connection.close().await);
        }
    }
}

/// Closes this process's connections to files that have left `path`, and ends their leases.
///
/// It must finish before `path` is opened again. The old `-shm` file may still be there, and file
/// locks do not keep a process from itself: a new connection would reset it under the old ones.
pub(super) async fn close_moved(path: &Path) {
    let mut moved: Vec<_> = OPEN.lock().iter().filter_map(Weak::upgrade).collect();
    moved.retain(|open| open.path == path && open.has_moved());
    // In tasks, because the end of a lease cancels its requests, and this may be one.
    let closing: Vec<_> = moved.iter().map(|open| tokio::spawn(open.clone().close())).collect();
    moved.iter().for_each(|open| open.end_lease());
    futures_util::future::join_all(closing).await;
}

pub(super) fn moved() -> Error {
    Error::unavailable("the SQLite file was removed or replaced while it was open")
}

#[cfg(unix)]
pub(super) fn identify(file: &Path) -> Option<Identity> {
    use std::os::unix::fs::MetadataExt;

    std::fs::metadata(file).ok().map(|found| (found.dev(), found.ino()))
}

/// Elsewhere a file that SQLite has open can be neither removed nor replaced.
#[cfg(not(unix))]
pub(super) fn identify(_: &Path) -> Option<Identity> {
    None
}
