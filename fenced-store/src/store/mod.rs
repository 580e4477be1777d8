mod coalescer;
mod policy;
mod rejection;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lock_core::runtime::{self, Runtime};
use tokio::sync::Semaphore;
use tracing::Instrument;

use self::coalescer::Coalescer;
#[allow(unused_imports, reason = "the stores that count commits may be left out of a build")]
pub(crate) use self::rejection::{Rejection, lost_commits};
use crate::storage::{Move, Storage};
use crate::timeouts::{EVICT_AFTER, STEP_TIMEOUT};
use crate::{Claim, Database, Error, Fence, Result, Source, StoreAdmin, Token};

/// The guard on one database. Clones are cheap, and share their round trips.
pub struct Store<DB: Database> {
    pub(crate) storage: Arc<dyn Storage<DB>>,
    pub(crate) runtime: Arc<dyn Runtime>,
    coalescer: Arc<Coalescer<DB>>,
    /// One permit, for the claim that may wait for its fence on the server.
    queueing: Arc<Semaphore>,
    pub(crate) evict_after: Duration,
}

impl<DB: Database> Store<DB> {
    /// Puts the guard on your sqlx pool, on a [`MemoryDb`](crate::MemoryDb), or on the database at
    /// a URL.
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
        Ok(Self::assemble(storage, runtime))
    }

    pub(crate) fn assemble(storage: Arc<dyn Storage<DB>>, runtime: Arc<dyn Runtime>) -> Self {
        let coalescer = Coalescer::new(storage.clone(), runtime.clone());
        Self {
            storage,
            runtime,
            coalescer,
            queueing: Arc::new(Semaphore::new(1)),
            evict_after: EVICT_AFTER,
        }
    }

    /// How long a claim lets an earlier holder's open transaction run on, from finding it in its
    /// way, before ending it: 1 s by default.
    /// The claim fails as [`Busy`](crate::ErrorKind::Busy) if it is still blocked 4 s later.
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
        let fences = self.timed(self.settle_all(claim.namespace(), &claim.moves())).await?;
        Ok(self.judge(&claim, &fences, "claim").await.map_or(Ok(claim), Err))
    }

    /// Claims, in one request, those of `tokens` whose fences admit them and are not in use. Returns
    /// whether each is claimed.
    pub(crate) async fn claim_what_is_free(&self, tokens: &[Token]) -> Result<Vec<bool>> {
        let Some(namespace) = tokens.first().map(Token::namespace) else { return Ok(Vec::new()) };
        let moves = tokens.iter().map(Move::claiming).collect();
        let fences = self.timed(self.coalescer.advance(namespace, moves)).await?;
        Ok(tokens.iter().zip(fences).map(|(token, fence)| fence == Fence::of(token)).collect())
    }

    async fn timed<T>(&self, claim: impl Future<Output = Result<T>>) -> Result<T> {
        let started = self.runtime.now();
        let claimed = claim.instrument(tracing::debug_span!("fence.claim")).await?;
        metrics::histogram!("fenced_claim_seconds")
            .record(self.runtime.now().saturating_sub(started));
        Ok(claimed)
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

    /// Inspection and repair.
    pub fn admin(&self) -> StoreAdmin<'_, DB> {
        StoreAdmin(self)
    }
}

impl<DB: Database> Clone for Store<DB> {
    fn clone(&self) -> Self {
        Self {
            storage: self.storage.clone(),
            runtime: self.runtime.clone(),
            coalescer: self.coalescer.clone(),
            queueing: self.queueing.clone(),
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

pub(crate) fn only(fences: Vec<Fence>) -> Result<Fence> {
    fences.into_iter().next().ok_or_else(unanswered)
}

fn unanswered() -> Error {
    Error::unavailable("the store left a fence unanswered")
}
