//! The task that serves one queue: lock, claim, a turn of batches, release, and again.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lock_core::Name;

use super::{Handler, Job, Outcome, Shared};
use crate::retry::{Effects, Written, diagnose, interrupts};
use crate::{Claim, Database, Error, ErrorKind, Held};

/// How long a batch whose lock is lost may go on before its own process overtakes it. Most such
/// batches are merely slow, and can still commit if no one else has claimed.
const OVERTAKE_AFTER: Duration = Duration::from_millis(100);

type Jobs<DB, H, E> = Vec<Job<<H as Handler<DB, E>>::Request, <H as Handler<DB, E>>::Reply, E>>;

/// Why a batch failed, and the handler's own error for that, if it gave one.
type Failure<E> = (Error, Option<E>);

impl<DB: Database, H: Handler<DB, E>, E: From<Error> + Send + 'static> Shared<DB, H, E> {
    pub(super) async fn serve(self: Arc<Self>, names: Arc<[Name]>) {
        let Self { fenced, queues, settings, .. } = &*self;
        let runtime = &fenced.store().runtime;
        while !queues.close_if_empty(&names) {
            let held = tokio::select! {
                biased;
                () = queues.deserted(&names) => continue,
                held = fenced.lock_all(names.to_vec()) => held,
            };
            let held = match held {
                Ok(held) => held,
                Err(error) => {
                    // Locking and claiming have ridden out what they could, so only this is worth
                    // a retry.
                    let again = error.kind() == ErrorKind::Stale;
                    fail(queues.take(&names, usize::MAX), &error, again);
                    continue;
                }
            };
            // Taken last, so that those who came while the lock was awaited are in it.
            let jobs = queues.take(&names, settings.max_batch);
            let lost = held.lost();
            let mut turn = Box::pin(self.clone().turn(names.clone(), held, jobs));
            let stuck = async {
                lost.await;
                runtime.sleep(OVERTAKE_AFTER).await;
            };
            tokio::select! {
                biased;
                () = &mut turn => {}
                // A stuck batch must not block its successors here, any more than in another process.
                () = stuck => runtime.spawn(turn),
            }
        }
    }

    async fn turn(
        self: Arc<Self>,
        names: Arc<[Name]>,
        mut held: Held<DB>,
        mut jobs: Jobs<DB, H, E>,
    ) {
        let Self { fenced, queues, settings, .. } = &*self;
        let runtime = &fenced.store().runtime;
        let end = runtime.now().saturating_add(settings.turn);
        while !jobs.is_empty() {
            let undisturbed = self.batch(&mut held, jobs).await;
            if !undisturbed || runtime.now() >= end || !held.is_held() {
                return;
            }
            jobs = queues.take(&names, settings.max_batch);
        }
    }

    /// Runs and answers `jobs`. Returns whether the claim is still worth using.
    async fn batch(&self, claim: &mut Claim<DB>, jobs: Jobs<DB, H, E>) -> bool {
        metrics::histogram!("fenced_batch_size").record(jobs.len() as f64);
        let runtime = &self.fenced.store().runtime;
        let deadline = runtime.now().saturating_add(self.settings.timeout);
        let mut parts = vec![jobs];
        while let Some(jobs) = parts.pop() {
            let (requests, callers): (Vec<_>, Vec<_>) =
                jobs.into_iter().map(|job| (job.request, (job.reply, job._room))).unzip();
            let effects = Effects::default();
            let (cause, own) = match effects.of(self.commit(claim, &requests)).await {
                Ok(replies) => {
                    for ((caller, _), reply) in callers.into_iter().zip(replies) {
                        drop(caller.send(Outcome::Committed(reply)));
                    }
                    continue;
                }
                Err(failure) => failure,
            };
            let cause = match effects.written() {
                None => cause,
                Some(Written::Perhaps(unknown)) => unknown,
                Some(Written::Surely) => cause.recast(
                    ErrorKind::OutcomeUnknown,
                    "the batch failed after its handler had committed a part by itself",
                ),
            };
            let rejoin = |(request, (reply, _room))| Job { request, reply, _room };
            let mut jobs: Vec<_> = requests.into_iter().zip(callers).map(rejoin).collect();
            // A lock timeout in the handler may be one request's too, but each try is slow.
            let stays_busy = cause.kind() == ErrorKind::Busy
                && (claim.journal.was_shut_out() || runtime.now() >= deadline);
            if interrupts(&cause) || stays_busy {
                // The parts that have not run wrote nothing, whatever became of this one.
                let skipped =
                    cause.recast(ErrorKind::Unavailable, "an earlier part of the batch failed");
                fail(jobs, &cause, !stays_busy);
                parts.into_iter().for_each(|jobs| fail(jobs, &skipped, true));
                return false;
            } else if jobs.len() > 1 {
                let later = jobs.split_off(jobs.len() / 2);
                parts.extend([later, jobs]);
            } else if let Some(Job { reply, .. }) = jobs.pop() {
                drop(reply.send(Outcome::Failed(own.unwrap_or_else(|| cause.into()))));
            }
        }
        true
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

fn fail<Request, Reply, E: From<Error>>(
    jobs: Vec<Job<Request, Reply, E>>,
    error: &Error,
    again: bool,
) {
    for Job { request, reply, .. } in jobs {
        drop(reply.send(match again {
            true => Outcome::Interrupted(error.clone(), request),
            false => Outcome::Failed(error.clone().into()),
        }));
    }
}
