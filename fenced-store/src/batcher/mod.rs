//! Many requests per grant, claim and commit.

mod batch;
mod builder;
mod inbox;
mod job;
mod scheduler;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use lock_core::Name;
use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use tokio::sync::{Semaphore, oneshot};

pub use self::builder::BatcherBuilder;
use self::builder::Settings;
use self::inbox::Inbox;
use self::job::{Caller, Job, JobOf, Outcome};
use crate::retry::{Attempts, Commit};
use crate::{Claim, Database, Error, ErrorKind, Fenced, Result, Transaction, WorkError};

/// The work that a [`Batcher`] runs.
///
/// `E` may be your own [error type](WorkError), as in `impl Handler<Postgres, ShopError> for Shop`.
pub trait Handler<DB: Database, E = Error>: Send + Sync + 'static {
    /// What callers submit.
    type Request: Send + Sync + 'static;

    /// What each gets back. A refusal, such as "out of stock", is a reply and not an error.
    type Reply: Send + 'static;

    /// Whether a batch may have requests for different names, which is what makes baskets and
    /// transfers fast. Its claim then covers all their names, and maybe more, so each request has to
    /// say which it means. Otherwise a batch's requests all have exactly the names of its claim.
    ///
    /// A mixed batch that meets a [`Conflict`](ErrorKind::Conflict) is split like one that fails.
    /// If a name in it goes stale, the requests that do not have that name are handled again.
    const MIXED: bool = false;

    /// Decides `requests` in order, writes their effects in one transaction, and returns it
    /// uncommitted with one reply per request. The batcher commits it and only then replies.
    ///
    /// A request can be handled more than once: a batch that panics, or fails with an error of its
    /// own or as [`Invalid`](ErrorKind::Invalid),
    /// [`Other`](ErrorKind::Other) or [`Busy`](ErrorKind::Busy), is split and run again until the
    /// request at fault fails alone. So commit nothing here: if a batch fails after a commit of the
    /// handler's own, all its requests end as [`OutcomeUnknown`](ErrorKind::OutcomeUnknown).
    fn handle<'c>(
        &self,
        claim: &'c mut Claim<DB>,
        requests: &[Self::Request],
    ) -> impl Future<Output = Result<(Transaction<'c, DB>, Vec<Self::Reply>), E>> + Send;
}

/// Serves busy names at the pace of the database rather than of lock hand-offs.
///
/// Requests that arrive while a batch runs form the next batch, which locks its names together,
/// claims them together and commits once. There is no timer, so a lone request goes at once. A
/// handler that declares itself [`MIXED`](Handler::MIXED) gets requests for different names in one
/// batch. Clones share their queue.
///
/// - Requests that share a name are decided in order of arrival, unless the earlier one is blocked
///   on another name.
/// - A name that is held elsewhere, or by a frozen process, holds up just the requests that have it.
/// - A busy name's grant is [kept](BatcherBuilder::turn) from batch to batch while no one else waits
///   for it.
///
/// ```
/// use fenced_store::{Batcher, Claim, Fenced, Handler, MemoryDb, Result, Store, Transaction};
///
/// struct Tickets;
///
/// impl Handler<MemoryDb> for Tickets {
///     type Request = ();
///     type Reply = i64;
///
///     async fn handle<'c>(
///         &self,
///         claim: &'c mut Claim<MemoryDb>,
///         requests: &[()],
///     ) -> Result<(Transaction<'c, MemoryDb>, Vec<i64>)> {
///         let mut tx = claim.begin().await?;
///         let first = tx.get("next").unwrap_or(1);
///         let next = first + requests.len() as i64;
///         tx.set("next", next);
///         Ok((tx, (first..next).collect()))
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<()> {
/// # let locks = fenced_store::Locks::connect("memory://").await?;
/// let fenced = Fenced::new(locks, Store::new(MemoryDb::new()).await?);
/// let tickets = Batcher::new(fenced, Tickets);
/// assert_eq!(tickets.submit(["tickets"], ()).await?, 1);
/// # Ok(()) }
/// ```
pub struct Batcher<DB: Database, H: Handler<DB, E>, E = Error>(Arc<Shared<DB, H, E>>);

struct Shared<DB: Database, H: Handler<DB, E>, E> {
    fenced: Fenced<DB>,
    handler: H,
    settings: Settings,
    room: Arc<Semaphore>,
    inbox: Inbox<JobOf<DB, H, E>>,
    closed: AtomicBool,
    /// What one scheduler leaves to the next.
    pace: Mutex<scheduler::Pace>,
    /// Finds what is behind the handler's error.
    in_chain: fn(&E) -> Option<Error>,
}

impl<DB: Database, H: Handler<DB, E>, E> Shared<DB, H, E> {
    fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }
}

impl<DB: Database, H: Handler<DB, E>, E: From<Error> + Send + 'static> Batcher<DB, H, E> {
    /// A batcher with the default settings; see [`BatcherBuilder`] for others.
    pub fn new<Via>(fenced: Fenced<DB>, handler: H) -> Self
    where
        E: WorkError<Via>,
    {
        BatcherBuilder::new().build(fenced, handler)
    }

    /// Runs `request` under the locks `names`, and returns its reply once that is committed.
    ///
    /// Fails as [`Busy`](ErrorKind::Busy) at once if the queue is full, or when the request has
    /// waited too long. Any error but [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) means that it
    /// had no effect. Dropping the future withdraws the request unless its batch has begun, and
    /// never disturbs the batch.
    pub fn submit(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        request: H::Request,
    ) -> impl Future<Output = Result<H::Reply, E>> + Send {
        let names = Name::sorted(names);
        async move { self.carry_out(names?, request).await }
    }

    /// Refuses new requests as [`Unavailable`](ErrorKind::Unavailable), waits until all earlier ones
    /// have their answer, and lets go of the grants that it has kept.
    ///
    /// Before the process exits, call this and then [`Locks::close`](crate::Locks::close), which
    /// waits for the releases. If the future is dropped, the batcher stays closed and goes on
    /// answering.
    pub async fn close(&self) {
        let Shared { settings, room, inbox, closed, .. } = &*self.0;
        closed.store(true, SeqCst);
        let _all = room.acquire_many(settings.capacity.try_into().unwrap_or(u32::MAX)).await;
        inbox.desert();
        inbox.stopped().await;
    }

    async fn carry_out(&self, names: Vec<Name>, request: H::Request) -> Result<H::Reply, E> {
        let Shared { settings, room, inbox, .. } = &*self.0;
        let room = room.clone().try_acquire_owned();
        // In this order, so that `close` either waits for this request or refuses it.
        if self.0.is_closed() {
            return Err(Error::unavailable("the batcher is closed").into());
        }
        let room = room.map_err(|_| Error::new(ErrorKind::Busy, "too many requests are queued"))?;

        // Made first, and so dropped after the receiver that the scheduler goes by.
        let unless_answered = scopeguard::guard((), |()| inbox.desert());
        let (reply, receiver) = oneshot::channel();
        let (arrival, attempts) = (inbox.arrival(), Attempts::new(settings.retry));
        if inbox.post(Job { request, caller: Caller { names, arrival, attempts, reply, room } }) {
            scheduler::start(self.0.clone());
        }
        let queued = Commit::start();
        let cut_short = |_| Error::new(ErrorKind::OutcomeUnknown, "the batch was cut short");
        let outcome = receiver.await.map_err(cut_short).unwrap_or_else(Outcome::Unknown);
        ScopeGuard::into_inner(unless_answered);
        match outcome {
            Outcome::Committed(reply) => {
                queued.end(None);
                Ok(reply)
            }
            Outcome::Failed(error) => {
                queued.withdraw();
                Err(error)
            }
            Outcome::Unknown(error) => {
                queued.end(Some(&error));
                Err(error.into())
            }
        }
    }
}

impl<DB: Database, H: Handler<DB, E>, E> Clone for Batcher<DB, H, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<DB: Database, H: Handler<DB, E>, E> fmt::Debug for Batcher<DB, H, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").field("settings", &self.0.settings).finish_non_exhaustive()
    }
}
