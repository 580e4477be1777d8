//! The file that has the store.

use std::fmt;
use std::sync::Arc;

use sqlx::{Sqlite, SqliteConnection};

use crate::sql::dialect::Dialect;
use crate::{Error, Result};

/// The file as it was when the store was opened, unless the database is in memory.
#[derive(Clone)]
pub struct Site(Option<(Arc<str>, Identity)>);

type Identity = Option<(u64, u64)>;

impl Site {
    pub(super) async fn of(connection: &mut SqliteConnection) -> Result<Self> {
        const PATH: &str = "SELECT file, 0, NULL FROM pragma_database_list WHERE name = 'main'";
        let (path, ..) = Sqlite::run(connection, PATH.into()).await?.0.pop().unwrap_or_default();
        let path = String::from_utf8_lossy(&path.unwrap_or_default()).into_owned();
        Ok(Self((!path.is_empty()).then(|| (path.as_str().into(), identity(&path)))))
    }

    pub(super) fn is_file(&self) -> bool {
        self.0.is_some()
    }

    /// SQLite goes on using a file that was removed or replaced, where no other process sees it.
    pub(super) fn is_in_place(&self) -> Result<()> {
        match &self.0 {
            Some((path, opened)) if identity(path) != *opened => Err(Error::invalid(format!(
                "{path:?} has been removed or replaced: open the pool and the store again"
            ))),
            _ => Ok(()),
        }
    }
}

#[cfg(unix)]
fn identity(path: &str) -> Identity {
    use std::os::unix::fs::MetadataExt;
    std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// Elsewhere a file that is open cannot be removed.
#[cfg(not(unix))]
fn identity(_: &str) -> Identity {
    None
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("main")
    }
}
