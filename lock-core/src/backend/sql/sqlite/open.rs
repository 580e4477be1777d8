//! Opening a connection, with the settings that the locks need whatever the options say.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, Row, SqliteConnection};

use super::file::{self, CurrentLease, OpenFile};
use super::script::{execute, explain};
use crate::backend::sql::driver::Driver;
use crate::backend::sql::row::malformed;
use crate::timeouts::SERVER_TIMEOUT;
use crate::{Error, Result};

/// SQLite's own wait sleeps ever longer, so that old waiters lose to new ones. Starting it afresh
/// this often keeps a renewal from starving.
const BUSY_SLICE: Duration = Duration::from_millis(10);

pub(super) struct Sqlite {
    options: SqliteConnectOptions,
    switch_to_wal: bool,
    pub lease: CurrentLease,
}

impl Sqlite {
    pub fn new(options: &SqliteConnectOptions, create: bool) -> Self {
        let mut options = options
            .clone()
            .synchronous(SqliteSynchronous::Extra)
            .shared_cache(false)
            .busy_timeout(SERVER_TIMEOUT)
            // Room for all that a transaction answers, so that it never waits for a reader.
            .row_buffer_size(2 * Self::BATCH);
        if !create {
            options = options.create_if_missing(false);
        }
        // A later connection must find the same file, wherever the working directory is by then.
        if is_plain(options.get_filename())
            && let Ok(path) = std::path::absolute(options.get_filename())
        {
            options = options.filename(path);
        }
        Self { options, switch_to_wal: false, lease: CurrentLease::default() }
    }

    pub fn switch_to_wal(self, switch_to_wal: bool) -> Self {
        Self { switch_to_wal, ..self }
    }

    pub fn path(&self) -> &Path {
        self.options.get_filename()
    }

    pub async fn open(&self) -> Result<Arc<OpenFile>> {
        // Only a path that led to one file before and after says which was opened. A file that is
        // created here takes a second try.
        for _ in 0..3 {
            file::close_moved(self.path()).await;
            let before = file::identify(self.path());
            let mut connection =
                self.options.connect().await.map_err(|error| self.refusal(error))?;
            let (files, is_wal) = self.set_up(&mut connection).await?;
            let open = OpenFile::new(connection, is_wal, self.path(), files, self.lease.clone());
            if file::identify(self.path()) == before {
                return Ok(open);
            }
            if let Some(connection) = open.connection.lock().await.take() {
                connection.close().await?;
            }
        }
        Err(file::moved())
    }

    /// Returns the files that the connection depends on, and whether it is in WAL mode.
    async fn set_up(&self, connection: &mut SqliteConnection) -> Result<(Vec<PathBuf>, bool)> {
        let slice = format!("PRAGMA busy_timeout = {}", BUSY_SLICE.as_millis());
        execute(connection, &slice, &[]).await?;
        if self.switch_to_wal {
            crate::sql::use_wal(connection).await.map_err(explain)?;
        }
        execute(connection, include_str!("session.sql"), &[]).await?;

        let rows = execute(connection, include_str!("describe.sql"), &[]).await?;
        let row = rows.first().ok_or_else(malformed)?;
        let (file, journal): (String, String) = (row.try_get(0)?, row.try_get(1)?);
        if file.is_empty() {
            return Err(Error::invalid(
                "an in-memory SQLite database cannot keep locks: use a file, or memory://",
            ));
        }
        // These two belong to the connection and not to the file, and survive no crash.
        if matches!(&*journal, "off" | "memory") {
            execute(connection, "PRAGMA journal_mode = DELETE", &[]).await?;
        }
        // `file` is what the path led to, through any symbolic link.
        let mut files = vec![self.path().to_owned(), PathBuf::from(&file)];
        files.dedup();
        if journal == "wal" {
            files.extend(["-wal", "-shm"].map(|suffix| format!("{file}{suffix}").into()));
        }
        Ok((files, journal == "wal"))
    }

    fn refusal(&self, error: sqlx::Error) -> Error {
        let (error, path) = (explain(error.into()), self.path());
        if is_plain(path) && matches!(path.try_exists(), Ok(false)) {
            let remedy = "check the path, or create it with `fencectl schema sqlite`";
            return error.context(format_args!("there is no file {path:?} ({remedy})"));
        }
        error
    }
}

/// Whether SQLite takes `name` for the path of a file, and not for a URI or for memory.
fn is_plain(name: &Path) -> bool {
    name.to_str().is_some_and(|name| !matches!(name, "" | ":memory:") && !name.starts_with("file:"))
}
