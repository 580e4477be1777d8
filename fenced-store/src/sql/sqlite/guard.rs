//! Beginning and ending a guarded transaction or read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sqlx::sqlite::SqliteTransactionManager;
use sqlx::{SqlSafeStr, Sqlite, SqliteConnection};
use sqlx_core::transaction::TransactionManager;

use super::flush_commits;
use super::site::Site;
use crate::sql::dialect::Dialect;
use crate::sql::errors::{ENDED_EARLY, unknown_outcome};
use crate::sql::rows::{fences_of, number, read_fences};
use crate::storage::Access;
use crate::{Error, ErrorKind, Fence, Result, Token};

pub struct Guard {
    site: Site,
    read_only: bool,
    /// Whether the transaction has been rolled back underneath its owner.
    ended: Arc<AtomicBool>,
    /// The statement that puts the connection's settings back.
    restore: String,
}

impl Guard {
    pub(super) fn new(site: &Site, Access { read_only, .. }: Access<'_>) -> Self {
        Self { site: site.clone(), read_only, ended: Arc::default(), restore: String::new() }
    }

    pub(super) async fn enter(
        &mut self,
        connection: &mut SqliteConnection,
        tokens: &[Token],
    ) -> Result<bool> {
        let Some(namespace) = tokens.first().map(Token::namespace) else { return Ok(false) };
        self.site.is_in_place()?;
        if self.read_only {
            self.restore = "PRAGMA query_only = OFF".into();
            Sqlite::run(connection, "PRAGMA query_only = ON".into()).await?;
            // In any other mode, a snapshot would keep a successor from claiming.
            let wal = "SELECT journal_mode = 'wal' FROM pragma_journal_mode";
            if number::<Sqlite>(connection, wal).await? == 1 {
                SqliteTransactionManager::begin(connection, None).await?;
            }
        } else {
            self.restore = flush_commits(connection).await?;
            // A transaction that began as a reader would not wait for the write lock.
            let begin = Some("BEGIN IMMEDIATE".into_sql_str());
            SqliteTransactionManager::begin(connection, begin).await?;
            let (mut handle, ended) = (connection.lock_handle().await?, self.ended.clone());
            handle.set_rollback_hook(move || ended.store(true, Ordering::SeqCst));
            handle.set_commit_hook(|| false);
        }
        let names = || tokens.iter().map(Token::name);
        let read = read_fences::<Sqlite>(&self.site, namespace, names());
        let (rows, _) = Sqlite::run(connection, read).await?;
        Ok(fences_of(rows, names())?.into_iter().eq(tokens.iter().map(Fence::of)))
    }

    pub(super) async fn commit(&self, connection: &mut SqliteConnection) -> Result<()> {
        lift_veto(connection).await?;
        if self.ended.load(Ordering::SeqCst)
            || SqliteTransactionManager::get_transaction_depth(connection) != 1
        {
            return Err(Error::new(ErrorKind::Other, ENDED_EARLY));
        }
        SqliteTransactionManager::commit(connection).await.map_err(|error| {
            match Error::from(error) {
                error if error.kind() == ErrorKind::Unavailable => unknown_outcome(error),
                error => error,
            }
        })?;
        // If this fails, the connection merely goes on flushing.
        drop(Sqlite::run(connection, self.restore.clone()).await);
        self.site.is_in_place().map_err(unknown_outcome)
    }

    pub(super) async fn rollback(&self, connection: &mut SqliteConnection) -> Result<()> {
        match self.read_only {
            // This waits for a `BEGIN` that was cancelled, so that the count below is right.
            true => drop(connection.lock_handle().await?),
            false => lift_veto(connection).await?,
        }
        while SqliteTransactionManager::get_transaction_depth(connection) > 0 {
            SqliteTransactionManager::rollback(connection).await?;
        }
        Sqlite::run(connection, self.restore.clone()).await.map(drop)
    }
}

/// It waits for any statement that the caller abandoned first.
async fn lift_veto(connection: &mut SqliteConnection) -> Result<()> {
    let mut handle = connection.lock_handle().await?;
    handle.remove_commit_hook();
    handle.remove_rollback_hook();
    Ok(())
}
