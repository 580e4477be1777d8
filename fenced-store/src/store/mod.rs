mod coalescer;
mod policy;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use lock_core::runtime::{self, Runtime};
use lock_core::{Finding, Name, Namespace};
use tracing::Instrument;

use self::coalescer::Coalescer;
pub(crate) use self::policy::Rejection;
use crate::storage::{Move, Storage};
use crate::{Claim, Database, Error, Fence, Result, Source, Token};

/// The longest that one step may take, the wait for a pooled connection included.
pub(crate) const STEP_TIMEOUT: Duration = Duration::from_secs(30);

/// The guard on one database. Clones are cheap, and share their round trips.
pub struct Store<DB: Database> {
    pub(crate) storage: Arc<dyn Storage<DB>>,
    pub(crate) runtime: Arc<dyn Runtime>,
    coalescer: Arc<Coalescer<DB>>,
    evict_after: Duration,
}

impl<DB: Database> Store<DB> {
    /// Puts the guard on your sqlx pool, or on a [`MemoryDb`](crate::MemoryDb).
    ///
    /// Its tables and routines are created if they are missing, and upgraded if they are older.
    /// Where they are current, privileges on their data are enough. A server on which the guard
    /// cannot work is refused. Cancel-safe.
    pub async fn new(source: impl Source<Database = DB>) -> Result<Self> {
        Self::with_runtime(source, runtime::tokio()).await
    }

    /// Like [`new`](Self::new), but it never runs DDL: it fails unless the tables and routines are
    /// there and current. Cancel-safe.
    pub async fn open(source: impl Source<Database = DB>) -> Result<Self> {
        Self::new(within(&*runtime::tokio(), source.into_existing_storage()).await?).await
    }

    /// Like [`new`](Self::new), on another clock and spawner, for simulation.
    pub async fn with_runtime(
        source: impl Source<Database = DB>,
        runtime: Arc<dyn Runtime>,
    ) -> Result<Self> {
        let storage = within(&*runtime, source.into_storage()).await?;
        let coalescer = Coalescer::new(storage.clone(), runtime.clone());
        Ok(Self { storage, runtime, coalescer, evict_after: Duration::from_secs(1) })
    }

    /// How long a claim lets an earlier holder's open transaction run on before ending it: 1 s by
    /// default. The claim fails as [`Busy`](crate::ErrorKind::Busy) if it is still blocked 4 s later.
    #[must_use]
    pub fn evict_after(mut self, grace: Duration) -> Self {
        self.evict_after = grace;
        self
    }

    /// Moves the fences to one token or several, which shuts out every earlier holder. Do it
    /// before reading anything that a write will depend on.
    ///
    /// Fails as [`Stale`](crate::ErrorKind::Stale) if a later holder got there first. Claiming the
    /// current token again succeeds. A call that fails or is cancelled may still have moved some
    /// fences, which harms only holders that were stale already.
    pub async fn claim(&self, tokens: impl AsRef<[Token]>) -> Result<Claim<DB>> {
        Ok(self.try_claim(tokens.as_ref()).await??)
    }

    pub(crate) async fn try_claim(&self, tokens: &[Token]) -> Result<Result<Claim<DB>, Rejection>> {
        let claim = Claim::new(self.clone(), tokens)?;
        let started = self.runtime.now();
        let moves = claim.moves();
        let fences = try_join_all(moves.iter().map(|step| self.settle(claim.namespace(), step)));
        let fences = fences.instrument(tracing::debug_span!("fence.claim")).await?;
        metrics::histogram!("fenced_claim_seconds")
            .record(self.runtime.now().saturating_sub(started));
        Ok(self.judge(&claim, &fences, "claim").await.map_or(Ok(claim), Err))
    }

    /// Picks up a claim that these tokens made earlier, perhaps in another process. It moves no
    /// fence, and fails as [`Stale`](crate::ErrorKind::Stale) unless each is the current claim.
    ///
    /// This is for a write that arrives apart from the read that it depends on. Cancel-safe.
    pub async fn resume(&self, tokens: impl AsRef<[Token]>) -> Result<Claim<DB>> {
        let claim = Claim::new(self.clone(), tokens.as_ref())?;
        let rejection = within(&*self.runtime, self.rejection(&claim, "resume")).await?;
        rejection.map_or(Ok(claim), |rejection| Err(rejection.into()))
    }

    /// Shuts out `token` and all before it, with no successor needed. An open transaction of
    /// theirs is evicted. A later holder is untouched. If cancelled, it may still take effect.
    pub async fn revoke(&self, token: &Token) -> Result<()> {
        self.revoke_up_to(token.namespace(), token.name(), token.number()).await
    }

    pub(crate) async fn revoke_up_to(
        &self,
        namespace: &Namespace,
        name: &Name,
        number: i64,
    ) -> Result<()> {
        let step = Move { name: name.clone(), to: Fence { number, grant: None } };
        self.settle(namespace, &step).await.map(drop)
    }

    /// The fence of one name, as last committed. Cancel-safe.
    pub async fn fence(&self, namespace: &Namespace, name: impl AsRef<str>) -> Result<Fence> {
        let names = [Name::new(name.as_ref())?];
        only(within(&*self.runtime, self.storage.fences(namespace, &names)).await?)
    }

    /// Checks the database's settings and this role's privileges. Cancel-safe.
    pub async fn check(&self) -> Result<Vec<Finding>> {
        within(&*self.runtime, self.storage.check()).await
    }

    /// Deletes a namespace's fences and floor. Its old tokens could then claim again, so it is for
    /// a namespace that is retired for good. If cancelled, call it again.
    pub async fn erase_namespace(&self, namespace: &Namespace) -> Result<()> {
        self.storage.erase(namespace).await
    }
}

impl<DB: Database> Clone for Store<DB> {
    fn clone(&self) -> Self {
        Self {
            storage: self.storage.clone(),
            runtime: self.runtime.clone(),
            coalescer: self.coalescer.clone(),
            evict_after: self.evict_after,
        }
    }
}

impl<DB: Database> fmt::Debug for Store<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("evict_after", &self.evict_after).finish_non_exhaustive()
    }
}

/// Bounds one step.
pub(crate) async fn within<T>(
    runtime: &dyn Runtime,
    step: impl Future<Output = Result<T>>,
) -> Result<T> {
    runtime.timeout(STEP_TIMEOUT, step).await.unwrap_or_else(|| Err(silent()))
}

fn silent() -> Error {
    Error::unavailable(format!("the store did not answer within {STEP_TIMEOUT:?}"))
}

fn only(fences: Vec<Fence>) -> Result<Fence> {
    fences.into_iter().next().ok_or_else(unanswered)
}

fn unanswered() -> Error {
    Error::unavailable("the store left a fence unanswered")
}
