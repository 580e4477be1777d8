//! Runs one batch under its claim, and finds out whose fault a failure is.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use super::job::{Job, JobOf};
use super::{Handler, Shared};
use crate::retry::{Effects, Written, diagnose, interrupts};
use crate::{Claim, Database, Error, ErrorKind};

/// What a batch leaves to the scheduler.
pub(super) struct Report<J> {
    /// How many transactions each token has committed, if the grants may serve another batch.
    pub commits: Option<Vec<u64>>,
    /// The jobs that go back to their places in the queue.
    pub again: Vec<J>,
}

/// Why a batch failed, and the handler's own error for that, if it gave one.
type Failure<E> = (Error, Option<E>);

impl<DB: Database, H: Handler<DB, E>, E: From<Error> + Send + 'static> Shared<DB, H, E> {
    /// Runs and answers `jobs`. `kept` says whether any token has served an earlier batch.
    pub(super) async fn batch(
        &self,
        mut claim: Claim<DB>,
        kept: bool,
        jobs: Vec<JobOf<DB, H, E>>,
    ) -> Report<JobOf<DB, H, E>> {
        metrics::histogram!("fenced_batch_size").record(jobs.len() as f64);
        let runtime = &self.fenced.store().runtime;
        let deadline = runtime.now().saturating_add(self.settings.timeout);
        let mut parts = vec![jobs];
        while let Some(jobs) = parts.pop() {
            let (requests, callers): (Vec<_>, Vec<_>) =
                jobs.into_iter().map(|job| (job.request, job.caller)).unzip();
            let (cause, own) = match self.attempt(&mut claim, &requests).await {
                Ok(replies) => {
                    let answers = callers.into_iter().zip(replies);
                    answers.for_each(|(caller, reply)| caller.answer(Ok(reply)));
                    continue;
                }
                Err(failure) => failure,
            };
            let rejoin = |(request, caller)| Job { request, caller };
            let mut jobs: Vec<_> = requests.into_iter().zip(callers).map(rejoin).collect();
            let late = runtime.now() >= deadline;
            // A lock timeout in the handler may be one request's too, but each try is slow.
            let stays_busy =
                cause.kind() == ErrorKind::Busy && (claim.journal.was_shut_out() || late);
            // Among different names, a conflict is over the rows of just a few requests.
            let narrow = H::MIXED && cause.kind() == ErrorKind::Conflict && !late;
            if jobs.len() > 1 && !stays_busy && (narrow || !interrupts(&cause)) {
                let later = jobs.split_off(jobs.len() / 2);
                parts.extend([later, jobs]);
            } else if narrow {
                if let Some(job) = jobs.pop().and_then(|job| job.retry_after(&cause)) {
                    job.caller.attempts.pause(&**runtime).await;
                    parts.push(vec![job]);
                }
            } else if stays_busy || interrupts(&cause) {
                let mut again = self.blame(&claim, kept, jobs, &cause).await;
                // The names stay in this batch meanwhile, so that no later request goes first.
                if let Some(job) = again.first().filter(|_| cause.kind() != ErrorKind::Stale) {
                    job.caller.attempts.pause(&**runtime).await;
                }
                again.extend(parts.into_iter().flatten());
                return Report { commits: None, again };
            } else if let Some(job) = jobs.pop() {
                job.caller.answer(Err(own.unwrap_or_else(|| cause.into())));
            }
        }
        let commits = claim.journal.is_sound().then_some(claim.commits);
        Report { commits, again: Vec::new() }
    }

    /// Counts an attempt against the jobs that `cause` concerns. Returns those that run again.
    async fn blame(
        &self,
        claim: &Claim<DB>,
        kept: bool,
        jobs: Vec<JobOf<DB, H, E>>,
        cause: &Error,
    ) -> Vec<JobOf<DB, H, E>> {
        // Not `cause` itself, which could be about a claim of the handler's own.
        let mut stale =
            claim.journal.unless_stale().err().filter(|it| !it.stale_names().is_empty());
        match cause.kind() {
            ErrorKind::Stale | ErrorKind::Unavailable if H::MIXED && stale.is_none() => {
                stale = claim.overtaken().await;
            }
            ErrorKind::Stale => {}
            _ => stale = None,
        }
        let names = stale.as_ref().map(Error::stale_names).unwrap_or_default();
        // A grant that went stale while it was kept is no one's trouble: a new one would have served.
        let spoilt_by_keeping = kept && !claim.journal.has_entered();
        let again = |job: JobOf<DB, H, E>| {
            let named = job.caller.names.iter().any(|name| names.binary_search(name).is_ok());
            let is_bystander = !names.is_empty() && (spoilt_by_keeping || !named);
            if is_bystander { Some(job) } else { job.retry_after(cause) }
        };
        jobs.into_iter().filter_map(again).collect()
    }

    /// Like [`commit`](Self::commit), but it fails as unknown if anything may have been written.
    async fn attempt(
        &self,
        claim: &mut Claim<DB>,
        requests: &[H::Request],
    ) -> Result<Vec<H::Reply>, Failure<E>> {
        let effects = Effects::default();
        effects.of(self.commit(claim, requests)).await.map_err(|(cause, own)| {
            let partly = "the batch failed after its handler had committed a part by itself";
            match effects.written() {
                None => (cause, own),
                Some(Written::Perhaps(unknown)) => (unknown, None),
                Some(Written::Surely) => (cause.recast(ErrorKind::OutcomeUnknown, partly), None),
            }
        })
    }

    async fn commit(
        &self,
        claim: &mut Claim<DB>,
        requests: &[H::Request],
    ) -> Result<Vec<H::Reply>, Failure<E>> {
        let Self { fenced, handler, settings, in_chain, .. } = self;
        let failed = |kind, message: &str| Err((Error::new(kind, message), None));
        let handling = async { handler.handle(claim, requests).await };
        let handling = AssertUnwindSafe(handling).catch_unwind();
        let own = match fenced.store().runtime.timeout(settings.timeout, handling).await {
            Some(Ok(Ok((_, replies)))) if replies.len() != requests.len() => {
                return failed(ErrorKind::Other, "the handler did not give one reply per request");
            }
            Some(Ok(Ok((tx, replies)))) => {
                return tx.commit().await.map(|()| replies).map_err(|error| (error, None));
            }
            Some(Ok(Err(own))) => own,
            Some(Err(_)) => return failed(ErrorKind::Other, "the handler panicked"),
            None => {
                let message = format!("the handler took more than {:?}", settings.timeout);
                return failed(ErrorKind::Busy, &message);
            }
        };
        let in_chain = in_chain(&own);
        Err((diagnose(claim, in_chain).await, Some(own)))
    }
}
