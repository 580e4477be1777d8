//! The life of a guarded SQL transaction, and its clean-up from any state.

use std::time::Duration;

use async_trait::async_trait;
use sqlx_core::transaction::TransactionManager;
use tokio::runtime::Handle;
use tokio::sync::OwnedMutexGuard;

use super::borrowed::Borrowed;
use super::dialect::{Conn, Dialect};
use crate::storage::Open;
use crate::{Isolation, Result, Token};

/// How long a rollback in the background may take before its connection is closed instead.
const ROLLBACK_TIMEOUT: Duration = Duration::from_secs(5);

/// A guarded transaction, from before its first byte is sent. Dropping it rolls it back.
///
/// It keeps sqlx's count of open transactions itself, so that the caller's `connection.begin()`
/// makes a savepoint while `BEGIN` and `COMMIT` can share their round trips with the guard's checks.
pub(super) struct SqlTransaction<DB: Dialect>(Option<Active<DB>>);

struct Active<DB: Dialect> {
    connection: Borrowed<DB>,
    guard: DB::Guard,
    runtime: Handle,
    _writer: Option<OwnedMutexGuard<()>>,
}

impl<DB: Dialect> SqlTransaction<DB> {
    pub async fn begin(
        connection: Borrowed<DB>,
        writer: Option<OwnedMutexGuard<()>>,
        tokens: &[Token],
        isolation: Option<Isolation>,
    ) -> Result<Option<Box<dyn Open<DB>>>> {
        let (guard, runtime) = (DB::guard(tokens), Handle::current());
        let mut tx = Box::new(Self(Some(Active { connection, guard, runtime, _writer: writer })));
        let Active { connection, guard, .. } = tx.active();
        if DB::enter(connection.get_mut(), guard, tokens, isolation).await? {
            return Ok(Some(tx));
        }
        tx.rollback().await.map(|()| None)
    }

    fn active(&mut self) -> &mut Active<DB> {
        self.0.as_mut().expect("the transaction is active until `self` is consumed")
    }

    fn finish(&mut self) {
        if let Some(active) = self.0.take() {
            active.connection.give_back();
        }
    }
}

impl<DB: Dialect> Active<DB> {
    async fn rollback(&mut self) -> Result<()> {
        let connection = self.connection.get_mut();
        DB::leave(connection, &self.guard).await?;
        while DB::TransactionManager::get_transaction_depth(connection) > 0 {
            DB::TransactionManager::rollback(connection).await?;
        }
        // After a cancelled commit, sqlx's SQLite driver skips the next rollback on drop. Let that
        // be this one, which has nothing to do, and not the next borrower's.
        DB::TransactionManager::start_rollback(connection);
        Ok(())
    }
}

#[async_trait]
impl<DB: Dialect> Open<DB> for SqlTransaction<DB> {
    fn connection(&self) -> &Conn<DB> {
        self.0
            .as_ref()
            .expect("the transaction is active until `self` is consumed")
            .connection
            .get()
    }

    fn connection_mut(&mut self) -> &mut Conn<DB> {
        let connection = self.active().connection.get_mut();
        // When a savepoint fails to begin or is cancelled, sqlx rolls back one level too many.
        if DB::TransactionManager::get_transaction_depth(connection) == 0 {
            DB::seal(connection);
        }
        connection
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        let Active { connection, guard, .. } = self.active();
        DB::commit(connection.get_mut(), guard).await?;
        // If the dialect committed in its own words, sqlx still counts a transaction. This queues
        // a ROLLBACK with nothing to undo, which goes out with the pool's own ping.
        DB::TransactionManager::start_rollback(connection.get_mut());
        self.finish();
        Ok(())
    }

    async fn rollback(mut self: Box<Self>) -> Result<()> {
        self.active().rollback().await?;
        self.finish();
        Ok(())
    }
}

impl<DB: Dialect> Drop for SqlTransaction<DB> {
    fn drop(&mut self) {
        let Some(mut active) = self.0.take() else { return };
        active.runtime.clone().spawn(async move {
            if let Ok(Ok(())) = tokio::time::timeout(ROLLBACK_TIMEOUT, active.rollback()).await {
                active.connection.give_back();
            }
        });
    }
}
