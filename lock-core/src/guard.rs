use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_all};

use crate::client::Grant;
use crate::{Result, Token};

/// One held lock. Dropping the guard releases it in the background.
#[must_use = "the lock is released when its guard is dropped"]
#[derive(Debug)]
pub struct Guard(pub(crate) GuardSet);

impl Guard {
    /// The grant's fencing token.
    pub fn token(&self) -> &Token {
        &self.0.tokens[0]
    }

    /// Whether the lock was held an instant ago, as far as this client can tell.
    ///
    /// It is advice, good for stopping early: a pause can begin just after it returns `true`.
    /// Only a store that checks the token makes a write safe.
    pub fn is_held(&self) -> bool {
        self.0.is_held()
    }

    /// Completes when the grant is over, be it expired, broken, past `max_hold` or released.
    ///
    /// If the server is silent, that is shortly before the lease can have run out there. Like
    /// [`is_held`](Self::is_held) it is advice. The future does not borrow the guard or keep the
    /// lock, and is cancel-safe.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.lost()
    }

    /// Completes when someone else is waiting for the lock, in this process or another. Use it to
    /// keep a lock for as long as that costs no one anything.
    ///
    /// While the future is awaited the server is asked every 10 ms at first, and up to 250 ms apart
    /// as time passes or with thousands of locks. A `try_lock` goes unnoticed. It never completes
    /// once the grant is over, so await [`lost`](Self::lost) beside it. The future does not borrow
    /// the guard or keep the lock, and is cancel-safe.
    pub fn wanted(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.grants[0].wanted()
    }

    /// How long after it was granted the lock ends by itself, if it does: its `max_hold`, or with
    /// no watchdog its TTL.
    pub fn max_hold(&self) -> Option<Duration> {
        self.0.grants[0].max_hold()
    }

    /// Releases the lock and waits until the server has confirmed it. A lock that was already lost
    /// releases without error.
    ///
    /// If this fails or is cancelled, the release is still retried in the background.
    pub async fn release(self) -> Result<()> {
        self.0.release().await
    }
}

/// Several locks that were taken together. Dropping the set releases them in the background.
#[must_use = "the locks are released when their guard is dropped"]
pub struct GuardSet {
    tokens: Vec<Token>,
    grants: Vec<Arc<Grant>>,
}

impl GuardSet {
    pub(crate) fn new(grants: Vec<Arc<Grant>>) -> Self {
        Self { tokens: grants.iter().map(|grant| grant.token.clone()).collect(), grants }
    }

    /// One token per name, in byte order of the names.
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// Whether every lock is held; see [`Guard::is_held`].
    pub fn is_held(&self) -> bool {
        self.grants.iter().all(|grant| grant.is_held())
    }

    /// Completes when any of the grants is over; see [`Guard::lost`].
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        let ends = select_all(self.grants.iter().map(|grant| Box::pin(grant.ended())));
        async { drop(ends.await) }
    }

    /// Completes when someone is waiting for any of the locks; see [`Guard::wanted`].
    pub fn wanted(&self) -> impl Future<Output = ()> + Send + use<> {
        let wants = select_all(self.grants.iter().map(|grant| Box::pin(grant.wanted())));
        async { drop(wants.await) }
    }

    /// Releases every lock; see [`Guard::release`].
    pub async fn release(mut self) -> Result<()> {
        let given_up = Grant::give_up(std::mem::take(&mut self.grants));
        join_all(given_up.into_iter().map(Grant::release)).await.into_iter().collect()
    }
}

impl Drop for GuardSet {
    fn drop(&mut self) {
        Grant::give_up(std::mem::take(&mut self.grants));
    }
}

impl From<Guard> for GuardSet {
    fn from(guard: Guard) -> Self {
        guard.0
    }
}

impl fmt::Debug for GuardSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuardSet").field("tokens", &self.tokens).finish_non_exhaustive()
    }
}
