use std::fmt;
use std::time::Duration;

use lock_core::{Changes, Leader};

use crate::retry::{diagnose, in_chain};
use crate::{Database, ErrorKind, Fenced, Held, Result, WorkError};

/// The longest pause between a setback and the next campaign.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Picks one leader, and tells everyone who that is. [`Fenced::election`] makes one.
///
/// A term is claimed before it starts, so from then on no earlier leader can commit. See
/// [`lock_core::Election`] for the rest.
///
/// Dropping the future of a call withdraws the candidate, and holds nothing.
pub struct Election<DB: Database> {
    pub(super) fenced: Fenced<DB>,
    pub(super) election: lock_core::Election,
}

impl<DB: Database> Election<DB> {
    /// Waits to lead, and claims the term, which is the token's number. Others see `value`, which
    /// is at most 256 bytes, such as an address.
    pub async fn campaign(&self, value: impl AsRef<str>) -> Result<Held<DB>> {
        match self.fenced.wait {
            Some(wait) => self.campaign_timeout(value, wait).await,
            None => self.fenced.claim_locked(self.election.campaign(value).await?.into()).await,
        }
    }

    /// Like [`campaign`](Self::campaign), but waits at most `timeout`.
    pub async fn campaign_timeout(
        &self,
        value: impl AsRef<str>,
        timeout: Duration,
    ) -> Result<Held<DB>> {
        let term = self.election.campaign_timeout(value, timeout).await?;
        self.fenced.claim_locked(term.into()).await
    }

    /// Runs a clone of `work` in each term that this candidate wins, until one succeeds or fails
    /// for a reason of its own. Then it resigns.
    ///
    /// When a term is lost, its work is dropped and the candidate stands again. It also does so
    /// when the work fails on a stale claim, a conflict, a server that is out of reach or a commit
    /// of unknown outcome. So each term's work has to start from what is stored.
    pub async fn lead<T, E: WorkError<Via>, Via>(
        &self,
        value: impl AsRef<str>,
        work: impl AsyncFnOnce(&mut Held<DB>) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let runtime = self.fenced.locks().runtime();
        let mut setbacks = 0_u32;
        loop {
            let cause = match self.campaign_timeout(value.as_ref(), Duration::MAX).await {
                Err(error) if !error.kind().is_transient() || self.fenced.locks().is_closed() => {
                    return Err(error.into());
                }
                Err(error) => error,
                Ok(mut term) => {
                    let (started, attempt) = (runtime.now(), work.clone());
                    let outcome = tokio::select! {
                        biased;
                        () = term.lost() => continue,
                        outcome = async { attempt(&mut term).await } => outcome,
                    };
                    let cause = match outcome.as_ref().err().map(|it| in_chain(it.as_error())) {
                        Some(in_chain) => Some(diagnose(&term, in_chain).await),
                        None => None,
                    };
                    term.finish().await;
                    if runtime.now().saturating_sub(started) > LONGEST_PAUSE {
                        setbacks = 0;
                    }
                    match cause.filter(|cause| may_pass(cause.kind())) {
                        Some(cause) => cause,
                        None => return outcome,
                    }
                }
            };
            tracing::warn!(error = %cause, "standing for election again");
            runtime.back_off(setbacks, LONGEST_PAUSE).await;
            setbacks = setbacks.saturating_add(1);
        }
    }

    /// Who leads now, if anyone. It needs no lease.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        self.election.leader().await
    }

    /// Who leads now, and then each change; see [`lock_core::Election::observe`].
    pub fn observe(&self) -> Changes<Option<Leader>> {
        self.election.observe()
    }
}

fn may_pass(kind: ErrorKind) -> bool {
    kind.is_transient() || kind == ErrorKind::OutcomeUnknown
}

impl<DB: Database> Clone for Election<DB> {
    fn clone(&self) -> Self {
        Self { fenced: self.fenced.clone(), election: self.election.clone() }
    }
}

impl<DB: Database> fmt::Debug for Election<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.election.fmt(f)
    }
}
