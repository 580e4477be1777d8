use std::fmt;
use std::time::Duration;

use lock_core::{Finding, GuardSet, Locks, Name};

use crate::store::{Rejection, within};
use crate::{Claim, Database, Error, ErrorKind, Result, Store, Token};

/// A lock service and a store, used together. Clones are cheap.
///
/// With both halves in hand it can tell a stale holder from a lock service whose tokens went
/// backwards, and repair the latter.
pub struct Fenced<DB: Database> {
    locks: Locks,
    store: Store<DB>,
    pub(crate) wait: Option<Duration>,
}

/// What [`Fenced::recover`] found.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Recovery {
    /// How far the issuer had come.
    pub issuer: i64,
    /// The highest fence in the store. Every token from now on is above it.
    pub fence: i64,
}

impl<DB: Database> Fenced<DB> {
    /// Pairs the two.
    pub fn new(locks: Locks, store: Store<DB>) -> Self {
        Self { locks, store, wait: None }
    }

    /// Makes [`run`](Self::run) fail as [`Busy`](ErrorKind::Busy) if it has waited this long for
    /// its lock. By default it waits without limit.
    #[must_use]
    pub fn wait_at_most(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// The lock client.
    pub fn locks(&self) -> &Locks {
        &self.locks
    }

    /// The store.
    pub fn store(&self) -> &Store<DB> {
        &self.store
    }

    /// Locks `name`, claims it, runs `work` once, and releases the lock.
    ///
    /// `work` may use any error type that Fenced's errors convert into. It is not stopped when the
    /// lock is lost: its next transaction fails as [`Stale`](ErrorKind::Stale) if a successor has
    /// claimed. Dropping the future drops `work`, rolls back and releases.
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
        let names = Name::sorted(names);
        async move {
            let (guards, mut claim) = self.hold(&names?).await?;
            let outcome = work(&mut claim).await;
            // The work may have committed, so a failed release must not become its result.
            if let Err(error) = guards.release().await {
                tracing::warn!(%error, "the release goes on in the background");
            }
            outcome
        }
    }

    pub(crate) async fn hold(&self, names: &[Name]) -> Result<(GuardSet, Claim<DB>)> {
        let guards = match self.wait {
            Some(wait) => self.locks.lock_all_timeout(names.to_vec(), wait).await?,
            None => self.locks.lock_all(names.to_vec()).await?,
        };
        let claim = self.claim(guards.tokens()).await?;
        Ok((guards, claim))
    }

    /// Like [`Store::claim`], but fails as [`Regressed`](ErrorKind::Regressed) if the store rejects
    /// a token that still holds its lock.
    pub async fn claim(&self, tokens: impl AsRef<[Token]>) -> Result<Claim<DB>> {
        match self.store.try_claim(tokens.as_ref()).await? {
            Ok(claim) => Ok(claim),
            Err(rejection) => Err(self.diagnose(rejection).await),
        }
    }

    /// A token that holds its lock *after* the rejection has had no successor. Whoever set the
    /// fence came before it, and should have had a lower number.
    async fn diagnose(&self, rejection: Rejection) -> Error {
        let Rejection { token, fence } = &rejection;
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
        Error::new(ErrorKind::Regressed, message)
    }

    /// Raises the lock service's tokens above every fence of its namespace in this store.
    ///
    /// It is safe to repeat, to cancel and to run under load, and running clients need no restart.
    /// It refuses a fence above 2^62, which only a forged token could have set.
    pub async fn recover(&self) -> Result<Recovery> {
        let (name, fence) = self.highest().await?;
        let issuer = self.locks.watermark().await?;
        self.locks.raise_above(fence).await.map_err(|error| match &name {
            Some(name) => error.context(format_args!("cannot pass the fence of {name:?}")),
            None => error.context("cannot pass the prune floor"),
        })?;
        Ok(Recovery { issuer, fence })
    }

    /// Removes the fences of idle names, and returns how many. A floor takes their place, so no
    /// pruned token can claim again. It stays below every live holder and waiter, so a lock that
    /// is held for long keeps younger fences from being pruned. Safe to cancel.
    pub async fn prune(&self) -> Result<u64> {
        let horizon = self.locks.horizon().await?;
        self.store.storage.prune(self.locks.namespace(), horizon).await
    }

    /// Ends the current grant of `name`, and makes sure that no holder so far can write once this
    /// returns. That includes one whose lease has lapsed with no successor, whether or not it has
    /// claimed. Returns the current grant's token, or `None` if the lock was free.
    ///
    /// If it fails or is cancelled, the grant may have ended without being revoked: call it again.
    pub async fn break_lock(&self, name: impl AsRef<str>) -> Result<Option<Token>> {
        let (namespace, name) = (self.locks.namespace(), Name::new(name.as_ref())?);
        // Both are read first, so that neither can be of a later grant than the one that is ended.
        let fence = self.store.fence(namespace, &name).await?;
        let issued = self.locks.watermark().await?;
        let token = self.locks.break_lock(&name).await?;
        // The fence is 5. A is granted 7, freezes before its claim, and its lease lapses. Now no
        // one knows of 7, except that the issuer has come at least that far.
        let number = token.as_ref().map_or(issued, Token::number).max(fence.number);
        if number > 0 {
            let revoked = self.store.revoke_up_to(namespace, &name, number).await;
            revoked.map_err(|error| error.context("the grant is over, but is not revoked"))?;
        }
        Ok(token)
    }

    /// Checks that the issuer is not behind the fences. Cancel-safe.
    pub async fn check_tokens(&self) -> Result<Finding> {
        // In this order: the issuer only rises, so load cannot make it look behind.
        let (_, fence) = self.highest().await?;
        let issuer = self.locks.watermark().await?;
        let detail = format!("the issuer is at {issuer} and the highest fence at {fence}");
        Ok(match issuer >= fence {
            true => Finding::ok("tokens", detail),
            false => Finding::problem("tokens", detail, "run `fencectl recover`"),
        })
    }

    async fn highest(&self) -> Result<(Option<Name>, i64)> {
        within(&*self.store.runtime, self.store.storage.highest(self.locks.namespace())).await
    }
}

impl<DB: Database> Clone for Fenced<DB> {
    fn clone(&self) -> Self {
        Self { locks: self.locks.clone(), store: self.store.clone(), wait: self.wait }
    }
}

impl<DB: Database> fmt::Debug for Fenced<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fenced").field("locks", &self.locks).field("store", &self.store).finish()
    }
}
