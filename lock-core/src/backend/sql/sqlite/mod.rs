//! SQLite: the file's write lock serialises everything, and waiters poll.
//!
//! Each transaction is one script, which the driver's thread runs to its end without waiting for
//! the async runtime.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::error::DatabaseError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, SqliteConnection, SqlitePool};
use tokio::time::Instant;

use super::driver::{Arg, Check, Driver, Fault, Statements, only_integer, ops_json};
use super::exchange::BATCH;
use super::{Database, schema};
use crate::backend::Backend;
use crate::{Error, ErrorKind, Namespace, Result, Severity, Source, Url};

const NOW: &str = "CAST(unixepoch('subsec') * 1000 AS INTEGER)";

/// SQLite's own wait sleeps ever longer, so that old waiters lose to new ones. Starting it afresh
/// this often keeps a renewal from starving.
const BUSY_SLICE: Duration = Duration::from_millis(10);

/// How long an exchange waits for the file. It is less than the client waits for the exchange, so
/// that the caller learns the cause.
const EXCHANGE_PATIENCE: Duration = Duration::from_millis(750);
const PATIENCE: Duration = Duration::from_secs(4);

const LOCKED: &str = "another connection is keeping the SQLite file locked for writing; \
    if its process is frozen, only resuming or ending that process frees the file";

pub(crate) async fn connect(url: &Url, namespace: Namespace) -> Result<Arc<dyn Backend>> {
    let options = crate::sql::sqlite_options(url)?;
    Database::backend(Sqlite::new(options, true), namespace).await
}

/// The locks open up to three connections of their own with the pool's connect options, so a full
/// pool never delays them. The file keeps its journal mode. An in-memory database is refused.
impl Source for SqlitePool {
    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        Database::backend(Sqlite::new((*self.connect_options()).clone(), false), namespace).await
    }
}

struct Sqlite {
    options: SqliteConnectOptions,
    switch_to_wal: bool,
}

impl Sqlite {
    fn new(options: SqliteConnectOptions, switch_to_wal: bool) -> Self {
        let options = options
            .synchronous(SqliteSynchronous::Full)
            .shared_cache(false)
            .busy_timeout(PATIENCE)
            // Room for all that a transaction answers, so that it never waits for a reader.
            .row_buffer_size(2 * BATCH);
        Self { options, switch_to_wal }
    }
}

#[async_trait]
impl Driver for Sqlite {
    type Connection = SqliteConnection;
    type Row = SqliteRow;

    const SQL: Statements = Statements {
        renew: include_str!("renew.sql"),
        look: concat!(include_str!("load.sql"), include_str!("look.sql")),
        exchange: concat!(
            include_str!("load.sql"),
            "BEGIN IMMEDIATE;",
            include_str!("exchange.sql"),
            include_str!("look.sql"),
            "COMMIT"
        ),
        end: include_str!("end.sql"),
        raise: include_str!("raise.sql"),
    };
    const CHECKS: &[Check] = &[
        Check {
            topic: "durability",
            passes_if: "(SELECT synchronous FROM pragma_synchronous) >= 2 \
                AND (SELECT journal_mode FROM pragma_journal_mode) NOT IN ('off', 'memory')",
            passed: "every grant is flushed to disk",
            severity: Severity::Problem,
            failed: "there is no journal on disk, so a crash can damage the file",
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
    const PARALLEL: usize = 1;

    async fn connect(&self) -> Result<SqliteConnection> {
        let mut connection = self.options.connect().await.map_err(|error| explain(error.into()))?;
        let on_disk = "SELECT file <> '' FROM pragma_database_list WHERE name = 'main'";
        if only_integer(&Self::run(&mut connection, on_disk, &[]).await?)? == 0 {
            return Err(Error::invalid(
                "an in-memory SQLite database cannot keep locks: use a file, or memory://",
            ));
        }
        let slice = format!("PRAGMA busy_timeout = {}", BUSY_SLICE.as_millis());
        Self::run(&mut connection, &slice, &[]).await?;
        if self.switch_to_wal {
            crate::sql::use_wal(&mut connection).await.map_err(explain)?;
        }
        Self::run(&mut connection, include_str!("session.sql"), &[]).await?;
        Ok(connection)
    }

    async fn run(
        connection: &mut SqliteConnection,
        sql: &str,
        args: &[Arg<'_>],
    ) -> Result<Vec<SqliteRow>> {
        let is_exchange = args.iter().any(|arg| matches!(arg, Arg::Ops(_)));
        let deadline = Instant::now() + if is_exchange { EXCHANGE_PATIENCE } else { PATIENCE };
        let sql: Arc<str> = sql.replace("$now", NOW).into();
        loop {
            let query = sqlx::query(AssertSqlSafe(sql.clone()));
            let query = args.iter().fold(query, |query, arg| match *arg {
                Arg::Integer(integer) => query.bind(integer),
                Arg::Bytes(bytes) => query.bind(bytes),
                Arg::Namespace(namespace) => query.bind(namespace.as_str()),
                Arg::Ops(ops) => query.bind(ops_json(ops)),
            });
            let error = match connection.fetch_all(query).await {
                Ok(rows) => return Ok(rows),
                Err(error) => Error::from(error),
            };
            // This fails, harmlessly, if the script stopped outside its transaction.
            drop(connection.execute("ROLLBACK").await);
            if error.kind() != ErrorKind::Busy || Instant::now() >= deadline {
                return Err(explain(error));
            }
        }
    }

    async fn install(connection: &mut SqliteConnection) -> Result<()> {
        let script = format!("BEGIN IMMEDIATE; {} COMMIT", schema::SQLITE);
        Self::run(connection, &script, &[]).await.map(drop)
    }

    fn fault(error: &dyn DatabaseError) -> Option<Fault> {
        // It has no code of its own.
        error.message().starts_with("no such table").then_some(Fault::Missing)
    }
}

fn explain(error: Error) -> Error {
    if error.kind() == ErrorKind::Busy { error.context(LOCKED) } else { error }
}
