//! What a lock back end implements.
//!
//! A back end keeps one queue of *entries* per name. Each entry belongs to a [`Lease`] and ends
//! with it. The oldest live entry holds the lock. Everything else is written once, above these
//! traits: waiting, renewal, retries, timeouts, re-entry, cancellation, and gathering concurrent
//! calls into one request.
//!
//! Any future here may be dropped at any point, usually because it took too long. The next call
//! must then work, so do not reuse a connection that may be dead or mid-reply.
//!
//! The types here can gain fields and variants, and the traits methods with a default. Answer an
//! [`Action`] that you do not know with [`Reply::Failed`], and a [`Scope`] by [`Scope::covers`].
//!
//! To use a back end of your own, implement [`Source`](crate::Source) for it. The
//! `fenced-conformance` crate checks it against the promises.

#[cfg(feature = "etcd")]
pub(crate) mod etcd;
pub(crate) mod memory;
mod notifier;
mod outcome;
#[cfg(any(feature = "etcd", feature = "redis", feature = "zookeeper"))]
mod pem;
#[allow(dead_code, reason = "each back end uses a part, and any may be left out of a build")]
mod poll;
mod progress;
mod protocol;
#[cfg(feature = "redis")]
pub(crate) mod redis;
#[allow(dead_code, reason = "the back ends that use it may be left out of a build")]
mod retry;
#[cfg(any(feature = "etcd", feature = "redis"))]
mod silence;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
pub(crate) mod sql;
mod tasks;
#[cfg(feature = "zookeeper")]
pub(crate) mod zookeeper;

use std::time::Duration;

use async_trait::async_trait;

pub use self::notifier::Notifier;
pub(crate) use self::notifier::Recipient;
pub use self::outcome::{LeaseError, LeaseResult};
pub use self::progress::note_progress;
pub(crate) use self::progress::until_silent;
pub use self::protocol::{Action, Entry, Holder, Limits, Op, Reply, Scope, Terms};
pub use self::tasks::Tasks;
use crate::{Finding, GrantId, Name, Result};

/// Another name for [`Action`].
#[deprecated = "use `Action`"]
pub type Step = Action;

/// Another name for [`Entry`].
#[deprecated = "use `Entry`"]
pub type Record = Entry;

/// One namespace on one lock service.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Starts a lease, reconnecting if need be. A client has one lease at a time.
    async fn open(&self, terms: Terms) -> Result<Box<dyn Lease>>;

    /// The live entries in `scope`, those of one name in queue order. The read must be current:
    /// it is how a rejected holder learns whether it still has the lock. Read a large scope by
    /// pages, and [`note_progress`] after each.
    async fn inspect(&self, scope: Scope<'_>) -> Result<Vec<Entry>>;

    /// Removes this entry and no other, whoever owns it, and lets the next waiter proceed.
    /// Returns whether it was there.
    async fn remove(&self, name: &Name, grant: GrantId) -> Result<bool>;

    /// How far the issuer has come: a number at or above every token granted so far.
    ///
    /// Pruning relies on the converse: an entry that a later [`inspect`](Self::inspect) does not
    /// report with a number must never be granted one at or below the watermark.
    async fn watermark(&self) -> Result<i64>;

    /// Makes every later grant, to any client, carry a number above `floor`, which is at most
    /// 2^62. It never lowers the issuer, and is safe to repeat and to run under load.
    async fn raise(&self, floor: i64) -> Result<()>;

    /// Deletes whatever the namespace keeps on the server when no client is using it.
    async fn erase(&self) -> Result<()>;

    /// Where the issuer stands, for a report. A back end whose [`watermark`](Self::watermark) has
    /// to write answers here without, and then promises nothing of later grants.
    async fn position(&self) -> Result<i64> {
        self.watermark().await
    }

    /// Calls `changed` once it is listening, and then whenever an entry in `scope` may have come or
    /// gone. It needs no lease, and fails when it can no longer tell.
    ///
    /// The default returns at once, which makes the client poll.
    async fn watch(&self, _scope: Scope<'_>, _changed: &(dyn Fn() + Sync)) -> Result<()> {
        Ok(())
    }

    /// Fails if [`inspect`](Self::inspect) could leave out an entry's own [label](Op::label).
    async fn require_labels(&self) -> Result<()> {
        Ok(())
    }

    /// Reports on the server settings and privileges that the locks depend on. The default
    /// has nothing to report.
    async fn check(&self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }
}

/// One client's lease, and the entries that hang on it.
///
/// An expired or closed lease must never come back or gain an entry, however late a request
/// arrives. Any method may report that with [`LeaseError::Gone`], and `renew` must.
/// Start its background work with [`Terms::tasks`].
#[async_trait]
pub trait Lease: Send + Sync + 'static {
    /// The TTL that the server really granted, which may differ from the one asked for.
    fn ttl(&self) -> Duration;

    /// How much [`exchange`](Self::exchange) can take. The default is one op at a time.
    fn limits(&self) -> Limits {
        Limits::new(1, 1)
    }

    /// Makes the lease last at least [`ttl`](Self::ttl) from the moment of the call. Its round
    /// trips do not grow with the entries, and it does not queue behind `exchange`.
    async fn renew(&self) -> LeaseResult<()>;

    /// Carries out `ops`, in as few round trips as it can, and answers each in order.
    ///
    /// Among the calls in flight on one lease a name occurs at most once, so one request's grants
    /// may share a number. `Err` leaves the outcome of every op unknown.
    async fn exchange(&self, ops: &[Op]) -> LeaseResult<Vec<Reply>>;

    /// Every entry that the server has on this lease. The client compares them with its own once
    /// per renewal period, to notice removed entries and to release those that landed late.
    async fn entries(&self) -> LeaseResult<Vec<(Name, GrantId)>>;

    /// Those of `held`, which are this lease's grants, that have a live entry waiting behind them.
    /// It writes nothing, and its round trips do not grow with `held`, which can be thousands.
    ///
    /// The client asks about the grants whose holders await [`Guard::wanted`](crate::Guard::wanted),
    /// every 10 to 250 ms. The default, `None`, makes it [inspect](Backend::inspect) each name.
    async fn wanted(&self, _held: &[(Name, GrantId)]) -> LeaseResult<Option<Vec<GrantId>>> {
        Ok(None)
    }

    /// Ends the lease, removes its entries, and lets their successors proceed.
    async fn close(&self) -> LeaseResult<()>;
}
