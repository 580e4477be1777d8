//! SQLite. A guarded transaction holds the file's one write lock, so no fence can move under it
//! and no one can evict it.
//!
//! Some errors, and `INSERT OR ROLLBACK`, end a transaction, after which each statement would
//! commit by itself, unguarded. So while one is open, a commit hook vetoes every commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lock_core::{Finding, Namespace, Url};
use sqlx::sqlite::{SqliteConnectOptions, SqliteTransactionManager};
use sqlx::{SqlSafeStr, Sqlite, SqliteConnection};
use sqlx_core::transaction::TransactionManager;

use super::dialect::{
    Check, Dialect, ENDED_EARLY, grant_of, list, read_fences, run_text, unknown_outcome,
};
use super::storage::fences_of;
use crate::storage::Move;
use crate::{Database, Error, ErrorKind, Fence, Isolation, Result, Token};

impl Database for Sqlite {
    type Connection = SqliteConnection;
}

impl Dialect for Sqlite {
    const SCHEMA: &'static str = include_str!("schema.sql");
    const INSTALLED: &'static str =
        "SELECT count(*) FROM sqlite_master WHERE name = 'fenced_store_version'";
    const SINGLE_WRITER: bool = true;

    /// Whether the transaction has been rolled back underneath its owner.
    type Guard = Arc<AtomicBool>;

    run_text!();

    fn options(url: &Url) -> Result<SqliteConnectOptions> {
        lock_core::sql::sqlite_options(url)
    }

    async fn prepare(connection: &mut SqliteConnection) -> Result<()> {
        lock_core::sql::use_wal(connection).await
    }

    fn advance(namespace: &Namespace, moves: &[Move], _: bool) -> String {
        let row = |step: &Move| {
            format!(
                "({}, {}, {})",
                Self::bytes(step.name.as_bytes()),
                step.to.number,
                grant_of::<Self>(step)
            )
        };
        let advance = format!(
            include_str!("advance.sql"),
            namespace = namespace,
            moves = list(moves, ", ", row)
        );
        format!(
            "{advance}; {}",
            read_fences::<Self>(namespace, moves.iter().map(|step| &step.name))
        )
    }

    async fn evict(_: &mut SqliteConnection, _: &Namespace, _: &Move) -> Result<bool> {
        Ok(false)
    }

    fn delete(condition: &str) -> String {
        format!("DELETE FROM fenced_fences WHERE {condition}")
    }

    fn checks() -> Vec<Check> {
        vec![Check {
            condition: "(SELECT synchronous >= 2 FROM pragma_synchronous)",
            holds: "commits are flushed to disk",
            fails: Finding::problem(
                "durability",
                "a power cut can lose acknowledged commits",
                "open the file with PRAGMA synchronous = FULL",
            ),
        }]
    }

    fn guard(_: &[Token]) -> Self::Guard {
        Arc::default()
    }

    async fn enter(
        connection: &mut SqliteConnection,
        ended: &Self::Guard,
        tokens: &[Token],
        _: Option<Isolation>,
    ) -> Result<bool> {
        let Some(namespace) = tokens.first().map(Token::namespace) else { return Ok(false) };
        // A transaction that began as a reader would not wait for the write lock.
        SqliteTransactionManager::begin(connection, Some("BEGIN IMMEDIATE".into_sql_str())).await?;
        {
            let mut handle = connection.lock_handle().await?;
            let ended = ended.clone();
            handle.set_rollback_hook(move || ended.store(true, Ordering::SeqCst));
            handle.set_commit_hook(|| false);
        }
        let names = || tokens.iter().map(Token::name);
        let (rows, _) = Self::run(connection, read_fences::<Self>(namespace, names())).await?;
        Ok(fences_of(rows, names())?.into_iter().eq(tokens.iter().map(Fence::of)))
    }

    async fn commit(connection: &mut SqliteConnection, ended: &Self::Guard) -> Result<()> {
        // This waits for any statement that the caller abandoned, and then lifts the veto.
        Self::leave(connection, ended).await?;
        if ended.load(Ordering::SeqCst)
            || SqliteTransactionManager::get_transaction_depth(connection) != 1
        {
            return Err(Error::new(ErrorKind::Other, ENDED_EARLY));
        }
        SqliteTransactionManager::commit(connection).await.map_err(|error| {
            match Error::from(error) {
                error if error.kind() == ErrorKind::Unavailable => unknown_outcome(error),
                error => error,
            }
        })
    }

    async fn leave(connection: &mut SqliteConnection, _: &Self::Guard) -> Result<()> {
        let mut handle = connection.lock_handle().await?;
        handle.remove_commit_hook();
        handle.remove_rollback_hook();
        Ok(())
    }
}
