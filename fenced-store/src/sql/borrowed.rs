//! Connections from the caller's pool.

use sqlx::Pool;
use sqlx::pool::PoolConnection;
use sqlx_core::transaction::TransactionManager;

use super::dialect::{Conn, Dialect};
use super::errors::is_not_primary;
use crate::Result;
use crate::timeouts::TIDY_TIMEOUT;

/// A pooled connection that is closed when dropped, unless it is known to be clean.
///
/// A request that was cut short can leave a connection dead, mid-reply or holding locks, and the
/// caller's pool must never hand that to anyone else.
pub(super) struct Borrowed<DB: Dialect> {
    connection: Option<PoolConnection<DB>>,
    clean: bool,
}

impl<DB: Dialect> Borrowed<DB> {
    pub async fn from(pool: &Pool<DB>) -> Result<Self> {
        Ok(Self { connection: Some(pool.acquire().await?), clean: false })
    }

    /// For the store's own statements. SQLite's worker thread finishes any that it was given, and
    /// closing its connection could be the end of an in-memory database.
    pub async fn for_statements(pool: &Pool<DB>) -> Result<Self> {
        Ok(Self { connection: Some(pool.acquire().await?), clean: DB::SINGLE_WRITER })
    }

    pub fn get(&self) -> &Conn<DB> {
        self.connection.as_deref().expect("the connection is here until `self` is dropped")
    }

    pub fn get_mut(&mut self) -> &mut Conn<DB> {
        self.connection.as_deref_mut().expect("the connection is here until `self` is dropped")
    }

    /// Returns it in the background. If sqlx still counts a transaction, its `ROLLBACK` goes out
    /// with the pool's own ping.
    pub fn give_back(mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        // After a cancelled commit, sqlx's SQLite driver skips the next rollback on drop. Let that
        // be this one, which has nothing to do, and not the next borrower's.
        DB::TransactionManager::start_rollback(&mut connection);
        // The pool would wait without limit for a statement that the caller has abandoned.
        tokio::spawn(tokio::time::timeout(TIDY_TIMEOUT, connection.return_to_pool()));
    }
}

impl<DB: Dialect> Drop for Borrowed<DB> {
    fn drop(&mut self) {
        if !self.clean {
            drop(self.connection.take().map(PoolConnection::detach));
        }
    }
}

/// Repeats a step while it meets a server that is not the primary. After a failover the pool may be
/// full of connections to the old one. Each try closes one, so at worst the last try has a new one.
pub(super) async fn on_primary<DB: Dialect, T, F: Future<Output = Result<T>>>(
    pool: &Pool<DB>,
    step: impl Fn() -> F,
) -> Result<T> {
    for _ in 0..pool.size() {
        match step().await {
            Err(error) if is_not_primary(&error) => {}
            outcome => return outcome,
        }
    }
    step().await
}
