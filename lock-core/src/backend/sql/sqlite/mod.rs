//! SQLite: the file's write lock serialises everything, and waiters poll.
//!
//! Each transaction is one script, which the driver's thread runs to its end without waiting for
//! the async runtime.

mod file;
mod open;
mod script;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::SqlitePool;
use sqlx::error::DatabaseError;
use sqlx::sqlite::SqliteRow;

use self::file::OpenFile;
use self::open::Sqlite;
use super::database::Database;
use super::driver::{Arg, Check, Driver, Fault, Installed, Statements};
use super::wakeups::Wakeups;
use super::{schema, setup};
use crate::backend::Backend;
use crate::{Namespace, Result, Severity, Source, Url};

/// How often a client that has nothing to send looks whether its file is still at the path.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) async fn connect(
    url: &Url,
    namespace: Namespace,
    create: bool,
) -> Result<Arc<dyn Backend>> {
    let driver = Sqlite::new(&crate::sql::sqlite_options(url)?, create).switch_to_wal(create);
    Ok(Database::backend(driver, namespace, create))
}

/// The locks open up to three connections of their own with the pool's connect options, so a full
/// pool never delays them. The file keeps its journal mode. An in-memory database is refused.
impl Source for SqlitePool {
    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        Ok(Database::backend(Sqlite::new(&self.connect_options(), true), namespace, true))
    }

    async fn into_existing_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        Ok(Database::backend(Sqlite::new(&self.connect_options(), false), namespace, false))
    }
}

#[async_trait]
impl Driver for Sqlite {
    type Connection = Arc<OpenFile>;
    type Row = SqliteRow;

    const SQL: Statements = Statements {
        renew: include_str!("renew.sql"),
        look: include_str!("look.sql"),
        exchange: concat!(
            "BEGIN IMMEDIATE;",
            include_str!("exchange.sql"),
            include_str!("look.sql"),
            "COMMIT"
        ),
        wanted: include_str!("wanted.sql"),
        end: include_str!("end.sql"),
        raise: include_str!("raise.sql"),
        position: include_str!("../shared/position.sql"),
        create_labels: include_str!("labels.sql"),
    };
    const CHECKS: &[Check] = &[
        Check {
            topic: "durability",
            passes_if: "(SELECT synchronous FROM pragma_synchronous) = 3 \
                AND (SELECT journal_mode FROM pragma_journal_mode) NOT IN ('off', 'memory')",
            passed: "every grant is flushed to disk",
            severity: Severity::Problem,
            failed: "commits are not flushed with their journal, so a power cut can undo a grant",
            remedy: "open the file with journal_mode = WAL",
        },
        Check {
            topic: "journal",
            passes_if: "(SELECT journal_mode FROM pragma_journal_mode) = 'wal'",
            passed: "the file is in WAL mode",
            severity: Severity::Warning,
            failed: "the file is not in WAL mode, so any reader holds up grants and renewals",
            remedy: "run PRAGMA journal_mode = WAL",
        },
    ];
    const BATCH: usize = 256;
    const PARALLEL: usize = 1;
    const HAS_SERVER: bool = false;

    async fn connect(&self) -> Result<Arc<OpenFile>> {
        self.open().await
    }

    async fn run(
        &self,
        open: &mut Arc<OpenFile>,
        sql: &str,
        args: &[Arg<'_>],
    ) -> Result<Vec<SqliteRow>> {
        if !open.has_moved()
            && let Some(connection) = &mut *open.connection.lock().await
        {
            let freed = match open.is_wal && sql == Self::SQL.exchange {
                true => script::free_unflushed(connection, args).await.transpose(),
                false => None,
            };
            let rows = match freed {
                Some(rows) => rows,
                None => script::execute_flushed(connection, sql, args).await,
            };
            // An answer counts only if others could still find the file when it was given.
            if !open.has_moved() {
                return rows;
            }
        }
        file::close_moved(self.path()).await;
        Err(file::moved())
    }

    async fn survey(&self, open: &mut Arc<OpenFile>) -> Result<Installed> {
        let format = setup::format::<Self>(self.run(open, setup::READ_FORMAT, &[]).await)?;
        Ok(Installed { format, routines: true })
    }

    async fn install(&self, open: &mut Arc<OpenFile>, _: Installed) -> Result<()> {
        let script = format!("BEGIN IMMEDIATE; {} COMMIT", schema::SQLITE);
        self.run(open, &script, &[]).await.map(drop)
    }

    fn fault(error: &dyn DatabaseError) -> Option<Fault> {
        // It has no code of its own.
        error.message().starts_with("no such table").then_some(Fault::Missing)
    }

    async fn listen(&self, wakeups: &Wakeups) {
        *self.lease.lock() = Some(wakeups.notifier.clone());
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            file::close_moved(self.path()).await;
        }
    }
}
