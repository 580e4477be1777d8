use std::fmt;
use std::time::Duration;

use futures_util::FutureExt;
use lock_core::{GuardSet, Locks, Name};

use crate::store::Rejection;
use crate::{Admin, Claim, Database, Error, Held, Result, Retry, Retrying, Store, Token};

/// A lock service and a store, used together. Clones are cheap.
///
/// With both halves in hand it can tell a stale holder from a lock service whose tokens went
/// backwards, and [repair](Self::admin) the latter.
///
/// # Cancel safety
///
/// Dropping the future of a method that takes a lock withdraws the attempt, and holds nothing.
pub struct Fenced<DB: Database> {
    locks: Locks,
    store: Store<DB>,
    pub(crate) wait: Option<Duration>,
}

impl<DB: Database> Fenced<DB> {
    /// Pairs the two.
    pub fn new(locks: Locks, store: Store<DB>) -> Self {
        Self { locks, store, wait: None }
    }

    /// Makes [`lock`](Self::lock), [`lock_all`](Self::lock_all), [`run`](Self::run) and the calls
    /// of its recipes fail as [`Busy`](crate::ErrorKind::Busy) once they have waited this long for
    /// their locks. By default they wait without limit.
    #[must_use]
    pub fn wait_at_most(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// A clone whose grants end after `max_hold`; see [`Locks::max_hold`].
    #[must_use]
    pub fn max_hold(&self, max_hold: impl Into<Option<Duration>>) -> Self {
        self.with(self.locks.max_hold(max_hold))
    }

    /// A clone whose calls queue, like all others; see [`Locks::fair`].
    #[must_use]
    pub fn fair(&self, fair: bool) -> Self {
        self.with(self.locks.fair(fair))
    }

    /// A clone whose grants and waiters show `label`; see [`Locks::label`].
    #[must_use]
    pub fn label(&self, label: impl AsRef<str>) -> Self {
        self.with(self.locks.label(label))
    }

    fn with(&self, locks: Locks) -> Self {
        Self { locks, store: self.store.clone(), wait: self.wait }
    }

    /// The lock client.
    pub fn locks(&self) -> &Locks {
        &self.locks
    }

    /// The store.
    pub fn store(&self) -> &Store<DB> {
        &self.store
    }

    /// Inspection and repair that take both halves.
    pub fn admin(&self) -> Admin<'_, DB> {
        Admin::new(&self.locks, &self.store)
    }

    /// Waits for `name`, and claims it.
    pub async fn lock(&self, name: impl AsRef<str>) -> Result<Held<DB>> {
        self.lock_all([name]).await
    }

    /// Takes and claims `name` if no one holds it or waits for it, and otherwise fails as
    /// [`Busy`](crate::ErrorKind::Busy).
    pub async fn try_lock(&self, name: impl AsRef<str>) -> Result<Held<DB>> {
        self.lock_timeout(name, Duration::ZERO).await
    }

    /// Waits at most `timeout` for `name`, and claims it.
    pub async fn lock_timeout(&self, name: impl AsRef<str>, timeout: Duration) -> Result<Held<DB>> {
        self.hold(Name::sorted([name]), Some(timeout)).await
    }

    /// Waits for all of `names`, without deadlock, and claims them together.
    pub fn lock_all(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> impl Future<Output = Result<Held<DB>>> + Send {
        self.hold(Name::sorted(names), self.wait)
    }

    async fn hold(&self, names: Result<Vec<Name>>, wait: Option<Duration>) -> Result<Held<DB>> {
        let guards = match wait {
            Some(wait) => self.locks.lock_all_timeout(names?, wait).await?,
            None => self.locks.lock_all(names?).await?,
        };
        self.claim_locked(guards).await
    }

    pub(crate) async fn claim_locked(&self, guards: GuardSet) -> Result<Held<DB>> {
        let mut claim = self.claim(guards.tokens()).await?;
        claim.loss = Some(guards.lost().boxed().shared());
        Ok(Held { guards, claim })
    }

    /// Locks `name`, claims it, runs `work` once, and releases the lock.
    ///
    /// `work` may use any error type that Fenced's errors convert into. It is not stopped when the
    /// lock is lost, but can watch for that with [`Claim::lost`], and its next read or transaction
    /// fails as [`Stale`](crate::ErrorKind::Stale) if a successor has claimed. Dropping the future
    /// drops `work`, rolls back and releases.
    pub async fn run<T, E: From<Error>>(
        &self,
        name: impl AsRef<str>,
        work: impl AsyncFnOnce(&mut Claim<DB>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.run_all([name], work).await
    }

    /// Like [`run`](Self::run), over several names.
    pub fn run_all<T, E: From<Error>>(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        work: impl AsyncFnOnce(&mut Claim<DB>) -> Result<T, E>,
    ) -> impl Future<Output = Result<T, E>> {
        let held = self.hold(Name::sorted(names), self.wait);
        async move {
            let mut held = held.await?;
            let mut outcome = work(&mut held).await;
            if outcome.is_err()
                && let Some(unguarded) = held.dropped_unguarded().await
            {
                outcome = Err(unguarded.into());
            }
            held.finish().await;
            outcome
        }
    }

    /// A [`run`](Retrying::run) that starts again from the lock when that is safe and may help.
    pub fn retrying(&self, policy: Retry) -> Retrying<'_, DB> {
        Retrying { fenced: self, policy }
    }

    /// Like [`Store::claim`], but fails as [`Regressed`](crate::ErrorKind::Regressed) if the store
    /// rejects a token that still holds its lock.
    pub async fn claim(&self, tokens: impl AsRef<[Token]>) -> Result<Claim<DB>> {
        match self.store.try_claim(tokens.as_ref()).await? {
            Ok(claim) => Ok(claim),
            Err(rejection) => Err(self.diagnose(rejection).await),
        }
    }

    /// A token that holds its lock *after* the rejection has had no successor. Whoever set the
    /// fence came before it, and should have had a lower number.
    async fn diagnose(&self, rejection: Rejection) -> Error {
        let Rejection { token, fence, .. } = &rejection;
        if rejection.is_revoked() || !self.locks.confirm(token).await.unwrap_or(false) {
            return rejection.into();
        }
        metrics::counter!("fenced_regressions_total").increment(1);
        let (name, number, fence) = (token.name(), token.number(), fence.number);
        tracing::error!(?name, number, fence, "tokens have regressed");
        let message = format!(
            "tokens have regressed: {name:?} is held with token {number}, but the store has seen \
             {fence}. If the lock service was restored, wiped or replaced, run `fencectl recover`"
        );
        Error::new(crate::ErrorKind::Regressed, message).with_stale_names(rejection.names)
    }
}

impl<DB: Database> Clone for Fenced<DB> {
    fn clone(&self) -> Self {
        self.with(self.locks.clone())
    }
}

impl<DB: Database> fmt::Debug for Fenced<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fenced").field("locks", &self.locks).field("store", &self.store).finish()
    }
}
