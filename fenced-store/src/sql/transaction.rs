//! The life of a guarded SQL transaction or read, and its clean-up from any state.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures_util::FutureExt;
use lock_core::GrantId;
use parking_lot::Mutex;
use sqlx::Connection;
use sqlx_core::transaction::TransactionManager;
use tokio::runtime::Handle;
use tokio::sync::{OwnedMutexGuard, oneshot};
use tokio::time::Instant;

use super::dialect::{Conn, Dialect, Ending};
use super::errors::{is_not_primary, unguarded};
use super::jobs;
use super::pool::{Borrowed, Tag, Work};
use super::rows::number_in;
use crate::storage::{Access, Open, Watch};
use crate::timeouts::TIDY_TIMEOUT;
use crate::{Error, ErrorKind, Job, Result};

/// A guarded transaction, from before its first byte is sent. Dropping it rolls it back.
///
/// It keeps sqlx's count of open transactions itself, so that the caller's `connection.begin()`
/// makes a savepoint while `BEGIN` and `COMMIT` can share their round trips with the guard's checks.
pub(super) struct SqlTransaction<DB: Dialect>(Option<Active<DB>>);

struct Active<DB: Dialect> {
    connection: Borrowed<DB>,
    guard: DB::Guard,
    site: DB::Site,
    /// Whether it was sqlx that ended it, which sends a plain `ROLLBACK` and nothing more.
    ended_by_driver: bool,
    runtime: Handle,
    /// Who to tell what a rollback in the background has found.
    watcher: Option<oneshot::Sender<Error>>,
    /// Where a read that is dropped offers its connection, and the first of its grants.
    offer: Option<(Arc<DroppedRead<DB>>, GrantId)>,
    _writer: Option<OwnedMutexGuard<()>>,
}

/// The read that was dropped last, until the task that is to roll it back has started.
///
/// A transaction mostly follows its read at once. On that connection it saves a round trip and a
/// turn in the pool's queue. It assumes nothing of the read, and checks the server and fences anew.
pub(super) struct DroppedRead<DB: Dialect>(Mutex<Weak<Mutex<Option<Active<DB>>>>>);

impl<DB: Dialect> DroppedRead<DB> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::default()))
    }

    /// Its connection, unless that is still in a statement or a savepoint.
    ///
    /// It has to be the same holder's, since the pool's hooks may have set it up for that one. And a
    /// read gets none, or a loop of them would never give the connection back.
    pub fn take_for(&self, access: Access<'_>) -> Option<Borrowed<DB>> {
        let grant = access.tokens.first().filter(|_| !access.read_only)?.grant();
        let will_do = |read: &mut Active<DB>| {
            read.offer.as_ref().is_some_and(|offer| offer.1 == grant)
                && DB::TransactionManager::get_transaction_depth(read.connection.get()) == 1
                && matches!(read.connection.get_mut().flush().now_or_never(), Some(Ok(())))
        };
        let dropped = self.0.lock().upgrade()?;
        let mut connection = dropped.lock().take_if(will_do)?.connection;
        connection.abandoned = None;
        Some(connection)
    }
}

impl<DB: Dialect> SqlTransaction<DB> {
    pub async fn begin(
        mut connection: Borrowed<DB>,
        writer: Option<OwnedMutexGuard<()>>,
        site: &DB::Site,
        access: Access<'_>,
        dropped_read: &Arc<DroppedRead<DB>>,
    ) -> Result<Option<Box<dyn Open<DB>>>> {
        let tag = Tag::random();
        connection.work = Work::Uncommitted(tag);
        let (guard, runtime) = (DB::guard(site, access, tag), Handle::current());
        let mut tx = Box::new(Self(Some(Active {
            connection,
            guard,
            site: site.clone(),
            runtime,
            ended_by_driver: false,
            watcher: None,
            offer: None,
            _writer: writer,
        })));
        let Active { connection, guard, .. } = tx.active();
        match DB::enter(connection.get_mut(), guard, access).await {
            Ok(true) => {
                let first =
                    access.tokens.first().filter(|_| access.read_only && DB::ENTERS_FROM_READ);
                tx.active().offer = first.map(|token| (dropped_read.clone(), token.grant()));
                Ok(Some(tx))
            }
            Ok(false) => tx.end().await.map(|_| None),
            Err(error) => {
                // Closed, so that the pool replaces it with a connection to wherever the URL leads.
                tx.0.take_if(|_| is_not_primary(&error));
                Err(error)
            }
        }
    }

    fn active(&mut self) -> &mut Active<DB> {
        self.0.as_mut().expect("the transaction is active until `self` is consumed")
    }

    /// Rolls back. Returns whether that has certainly undone everything.
    async fn end(&mut self) -> Result<bool> {
        let undone = self.active().rollback().await?;
        self.0.take().into_iter().for_each(Active::finish);
        Ok(undone)
    }
}

impl<DB: Dialect> Active<DB> {
    /// When a savepoint fails to begin or is cancelled, sqlx rolls back one level too many.
    fn is_uncounted(&mut self) -> bool {
        let uncounted = DB::TransactionManager::get_transaction_depth(self.connection.get()) == 0;
        self.ended_by_driver |= uncounted;
        uncounted
    }

    async fn rollback(&mut self) -> Result<bool> {
        self.is_uncounted();
        Ok(match DB::rollback(self.connection.get_mut(), &self.guard).await? {
            Ending::Intact => true,
            // A script may have gone on to ask for READ WRITE.
            Ending::Early => self.ended_by_driver,
            Ending::Unguarded => false,
        })
    }

    fn finish(self) {
        // With a savepoint that was leaked, one rollback would not square sqlx's count.
        if DB::TransactionManager::get_transaction_depth(self.connection.get()) <= 1 {
            self.connection.give_back();
        }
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
        let active = self.active();
        if active.is_uncounted() {
            DB::seal(active.connection.get_mut());
        }
        active.connection.get_mut()
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        let Active { connection, guard, .. } = self.active();
        if let Work::Uncommitted(tag) = connection.work {
            connection.work = Work::Patient(Some(tag));
        }
        DB::commit(connection.get_mut(), guard).await?;
        self.0.take().into_iter().for_each(Active::finish);
        Ok(())
    }

    async fn rollback(mut self: Box<Self>) -> Result<()> {
        if self.end().await? { Ok(()) } else { Err(unguarded()) }
    }

    fn watch(&mut self) -> Option<Watch> {
        let (watcher, news) = oneshot::channel();
        self.active().watcher = Some(watcher);
        Some(Box::pin(async { news.await.ok() }))
    }

    async fn has_job(&mut self, job: &Job) -> Result<bool> {
        let count = jobs::count::<DB>(&self.active().site, job);
        Ok(number_in(DB::run(self.connection_mut(), count).await?.0) > 0)
    }

    async fn add_job(&mut self, job: &Job, number: i64) -> Result<()> {
        let insert = jobs::insert::<DB>(&self.active().site, job, number);
        DB::run(self.connection_mut(), insert).await.map(drop)
    }
}

impl<DB: Dialect> Drop for SqlTransaction<DB> {
    fn drop(&mut self) {
        let Some(mut active) = self.0.take() else { return };
        active.connection.abandoned = Some(Instant::now());
        let (runtime, offer) = (active.runtime.clone(), active.offer.clone());
        let dropped = Arc::new(Mutex::new(Some(active)));
        if let Some((latest, _)) = offer {
            *latest.0.lock() = Arc::downgrade(&dropped);
        }
        runtime.spawn(async move {
            let Some(mut active) = dropped.lock().take() else { return };
            let watcher = active.watcher.take();
            let rollback = async {
                // It costs no round trip, and shows a connection that was lost under a read.
                active.connection.get_mut().flush().await?;
                active.rollback().await
            };
            let news = match tokio::time::timeout(TIDY_TIMEOUT, rollback).await {
                Ok(Ok(undone)) => {
                    active.finish();
                    (!undone).then(unguarded)
                }
                Ok(Err(error)) => Some(error).filter(|it| it.kind() == ErrorKind::Unavailable),
                Err(_) => None,
            };
            watcher.zip(news).map(|(watcher, news)| watcher.send(news));
        });
    }
}
