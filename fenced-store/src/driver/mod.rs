//! The guard on the connections of another Postgres driver, such as tokio-postgres, Diesel, SeaORM
//! or another release of sqlx.
//!
//! Open the [`Store`](crate::Store) on the same database, and implement [`Driver`]. Claims and
//! evictions then run on the store's pool, and [`Claim::read_on`] and [`Claim::write_on`] on yours.

mod transaction;

use std::error::Error as StdError;

pub use async_trait::async_trait;

use self::transaction::{Guarded, Refusal};
use crate::store::within;
use crate::{Claim, Database, Result};

/// Any error, so that `?` works on your driver's calls.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// How to use your driver. Implement it for a type of your own that wraps a connection or a pool.
#[async_trait]
pub trait Driver: Send {
    /// The driver's own transaction, which your work gets. Dropping it should roll it back.
    type Transaction: Send;

    /// Begins a transaction, at any isolation level, and runs nothing in it. A `SET LOCAL` here
    /// would be lost: it belongs in the work.
    async fn begin(self) -> Result<Self::Transaction, BoxError>;

    /// Sends `sql`, which may be several statements, once and unprepared. Waits for all of them.
    async fn execute(tx: &mut Self::Transaction, sql: &str) -> Result<(), BoxError>;

    /// Rolls back, and waits for the server's answer.
    async fn rollback(tx: Self::Transaction) -> Result<(), BoxError>;

    /// The SQLSTATE, if `error` is the server's. It is asked of an error and then of each of its
    /// sources, so look for the innermost type, which no wrapper hides.
    ///
    /// Safety does not depend on it. Without a code, a conflict is an
    /// [`Other`](crate::ErrorKind::Other), and a refused commit an unknown outcome.
    fn sqlstate(error: &(dyn StdError + 'static)) -> Option<String>;
}

/// An async closure whose future is `Send`. There is no need to implement it.
///
/// The compiler cannot work that out for itself under `tokio::spawn`, where the driver's
/// transaction has a lifetime.
pub trait Work<Tx, T>: Send {
    /// Calls the closure.
    fn start(self, tx: Tx) -> impl Future<Output = Result<T, BoxError>> + Send;
}

impl<W, F, Tx, T> Work<Tx, T> for W
where
    W: FnOnce(Tx) -> F + Send,
    F: Future<Output = Result<T, BoxError>> + Send,
{
    fn start(self, tx: Tx) -> impl Future<Output = Result<T, BoxError>> + Send {
        self(tx)
    }
}

#[allow(clippy::manual_async_fn, reason = "callers need the `Send` to be declared")]
impl<DB: Database> Claim<DB> {
    /// Like [`read`](Self::read), on another driver's connection: runs `work` in a read-only
    /// transaction that has shown that it is on the primary, and that the fences are this claim's.
    ///
    /// An error from `work` comes back with its kind, and [`get_ref`](crate::Error::get_ref) gives
    /// the original. Dropping the future drops the driver's transaction.
    pub fn read_on<D: Driver, T: Send, W>(
        &mut self,
        driver: D,
        work: W,
    ) -> impl Future<Output = Result<T>> + Send
    where
        W: AsyncFnOnce(&mut D::Transaction) -> Result<T, BoxError>
            + for<'t> Work<&'t mut D::Transaction, T>,
    {
        async move {
            self.wait_until_settled().await?;
            let (guarded, output) = self.work_on(driver, true, work).await?;
            self.tidy(guarded).await;
            Ok(output)
        }
    }

    /// Like [`begin`](Self::begin), on another driver's connection: runs `work` in a guarded
    /// transaction, and commits if it returns `Ok`.
    ///
    /// `Ok` means committed, [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) that it may be,
    /// and any other error that nothing was written. An error from `work` comes back as in
    /// [`read_on`](Self::read_on). Dropping the future drops the driver's transaction, and once
    /// `work` has returned leaves the outcome unknown.
    pub fn write_on<D: Driver, T: Send, W>(
        &mut self,
        driver: D,
        work: W,
    ) -> impl Future<Output = Result<T>> + Send
    where
        W: AsyncFnOnce(&mut D::Transaction) -> Result<T, BoxError>
            + for<'t> Work<&'t mut D::Transaction, T>,
    {
        async move {
            let (guarded, output) = self.work_on(driver, false, work).await?;
            let spent = self.commit(guarded.commit()).await?;
            self.tidy(spent).await;
            Ok(output)
        }
    }

    async fn work_on<D: Driver, T>(
        &mut self,
        driver: D,
        read_only: bool,
        work: impl for<'t> Work<&'t mut D::Transaction, T>,
    ) -> Result<(Guarded<D>, T)> {
        let entered = self.enter_on(driver, read_only).await;
        self.journal.entered(entered.as_ref().map(|_| None), read_only);
        let mut guarded = entered?;
        let cause = match work.start(&mut guarded.0).await {
            Ok(output) => return Ok((guarded, output)),
            Err(cause) => cause,
        };
        let abandon = async { Ok(guarded.abandon(cause).await) };
        let (Ok(error) | Err(error)) = within(&*self.store.runtime, abandon).await;
        self.journal.failed(&error);
        Err(error)
    }

    async fn enter_on<D: Driver>(&mut self, driver: D, read_only: bool) -> Result<Guarded<D>> {
        let admission = self.store.storage.admission(self.access(read_only, None)?)?;
        let begin = async { Ok(Guarded::begin(driver, read_only, &admission).await) };
        let error = match within(&*self.store.runtime, begin).await? {
            Ok(guarded) => return Ok(guarded),
            Err(Refusal::Failed(error)) => return Err(error),
            Err(Refusal::MaybeStale(error)) => error,
        };
        // The store's own connection has the say. This one may lead to another database, or to a
        // former primary, and a claim that is once called stale stays so.
        drop(self.enter(true, None).await?);
        Err(error)
    }

    /// Ends a transaction that has done its work, whose result a failure here must not become.
    async fn tidy<D: Driver>(&self, guarded: Guarded<D>) {
        if let Err(error) = within(&*self.store.runtime, guarded.end()).await {
            tracing::debug!(%error, "the driver could not end a transaction that was done with");
        }
    }
}
