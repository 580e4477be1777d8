//! Many requests per grant.

mod builder;
mod queues;
mod runner;

use std::fmt;
use std::sync::Arc;

use lock_core::Name;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

pub use self::builder::BatcherBuilder;
use self::builder::Settings;
use self::queues::Queues;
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

/// Serves a hot name at the pace of the database rather than of lock hand-offs.
///
/// Requests for the same names that arrive while a batch runs form the next batch, which takes one
/// grant, one claim and one commit. There is no timer, so a lone request goes at once. While
/// requests keep coming the grant is kept for a short [turn](BatcherBuilder::turn), and then other
/// processes get theirs. Clones share their queues.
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
    queues: Queues<Job<H::Request, H::Reply, E>>,
    /// Finds what is behind the handler's error.
    in_chain: fn(&E) -> Option<Error>,
}

struct Job<Request, Reply, E> {
    request: Request,
    reply: oneshot::Sender<Outcome<Request, Reply, E>>,
    /// Held until the job is done with, even if its caller has left.
    _room: Arc<OwnedSemaphorePermit>,
}

enum Outcome<Request, Reply, E> {
    Committed(Reply),
    /// Another attempt could succeed, so the request comes back.
    Interrupted(Error, Request),
    Failed(E),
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
        async move { self.attempts(names?.into(), request).await }
    }

    async fn attempts(&self, names: Arc<[Name]>, mut request: H::Request) -> Result<H::Reply, E> {
        let Shared { fenced, settings, room, queues, .. } = &*self.0;
        let full = |_| Error::new(ErrorKind::Busy, "too many requests are queued");
        let room = Arc::new(room.clone().try_acquire_owned().map_err(full)?);
        let (arrival, mut attempts) = (queues.arrival(), Attempts::new(settings.retry));
        loop {
            let error;
            (error, request) = match self.attempt(&names, arrival, request, room.clone()).await {
                Outcome::Committed(reply) => return Ok(reply),
                Outcome::Interrupted(error, request) => (error, request),
                Outcome::Failed(error) => return Err(attempts.give_up(error)),
            };
            if !attempts.again(&error, &*fenced.store().runtime).await {
                return Err(attempts.give_up(error.into()));
            }
        }
    }

    async fn attempt(
        &self,
        names: &Arc<[Name]>,
        arrival: u64,
        request: H::Request,
        room: Arc<OwnedSemaphorePermit>,
    ) -> Outcome<H::Request, H::Reply, E> {
        let Shared { fenced, settings, queues, .. } = &*self.0;
        let runtime = &fenced.store().runtime;
        let (reply, mut receiver) = oneshot::channel();
        let (place, new_queue) = queues.join(names, arrival, Job { request, reply, _room: room });
        if new_queue {
            runtime.spawn(Box::pin(self.0.clone().serve(names.clone())));
        }
        let queued = Commit::start();
        let outcome = match runtime.timeout(settings.wait, &mut receiver).await {
            Some(outcome) => outcome,
            None if place.leave() => {
                let message = format!("the lock was not granted within {:?}", settings.wait);
                queued.withdraw();
                return Outcome::Failed(Error::new(ErrorKind::Busy, message).into());
            }
            None => receiver.await,
        };
        let Ok(outcome) = outcome else {
            let error = Error::new(ErrorKind::OutcomeUnknown, "the batch was cut short");
            queued.end(Some(&error));
            return Outcome::Failed(error.into());
        };
        match &outcome {
            Outcome::Committed(_) => queued.end(None),
            Outcome::Interrupted(error, _) => queued.end(Some(error)),
            Outcome::Failed(_) => queued.withdraw(),
        }
        outcome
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
