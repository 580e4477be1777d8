//! The task that serves one lane: lock, claim, a turn of batches, release, and again.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lock_core::{GuardSet, Name};

use super::{Handler, Job, Outcome, Shared};
use crate::{Claim, Database, Error, ErrorKind, Result};

/// How long a batch whose lock is lost may go on before its own process overtakes it. Most such
/// batches are merely slow, and can still commit if no one else has claimed.
const OVERTAKE_AFTER: Duration = Duration::from_millis(100);

type Jobs<DB, H> = Vec<Job<<H as Handler<DB>>::Request, <H as Handler<DB>>::Reply>>;

pub(super) async fn run<DB: Database, H: Handler<DB>>(
    shared: Arc<Shared<DB, H>>,
    names: Arc<[Name]>,
) {
    let Shared { fenced, lanes, settings, .. } = &*shared;
    let runtime = &fenced.store().runtime;
    while !lanes.close_if_empty(&names) {
        let held = tokio::select! {
            biased;
            () = lanes.deserted(&names) => continue,
            held = fenced.hold(&names) => held,
        };
        let (guards, claim) = match held {
            Ok(held) => held,
            Err(error) => {
                // Locking and claiming have ridden out what they could, so only this is worth a retry.
                let again = error.kind() == ErrorKind::Stale;
                fail(lanes.take(&names, usize::MAX), &error, again);
                continue;
            }
        };
        // Taken last, so that those who came while the lock was awaited are in it.
        let jobs = lanes.take(&names, settings.max_batch);
        let lost = guards.lost();
        let mut turn = Box::pin(turn(shared.clone(), names.clone(), guards, claim, jobs));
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

async fn turn<DB: Database, H: Handler<DB>>(
    shared: Arc<Shared<DB, H>>,
    names: Arc<[Name]>,
    guards: GuardSet,
    mut claim: Claim<DB>,
    mut jobs: Jobs<DB, H>,
) {
    let Shared { fenced, lanes, settings, .. } = &*shared;
    let runtime = &fenced.store().runtime;
    let end = runtime.now().saturating_add(settings.turn);
    while !jobs.is_empty() {
        let undisturbed = batch(&shared, &mut claim, jobs).await;
        if !undisturbed || runtime.now() >= end || !guards.is_held() {
            return;
        }
        jobs = lanes.take(&names, settings.max_batch);
    }
}

/// Runs and answers `jobs`. Returns whether the claim is still worth using.
async fn batch<DB: Database, H: Handler<DB>>(
    shared: &Shared<DB, H>,
    claim: &mut Claim<DB>,
    jobs: Jobs<DB, H>,
) -> bool {
    metrics::histogram!("fenced_batch_size").record(jobs.len() as f64);
    let runtime = &shared.fenced.store().runtime;
    let deadline = runtime.now().saturating_add(shared.settings.timeout);
    let mut parts = vec![jobs];
    while let Some(jobs) = parts.pop() {
        let (requests, callers): (Vec<_>, Vec<_>) =
            jobs.into_iter().map(|job| (job.request, (job.reply, job._room))).unzip();
        let error = match commit(shared, claim, &requests).await {
            Ok(replies) => {
                for ((caller, _), reply) in callers.into_iter().zip(replies) {
                    drop(caller.send(Outcome::Committed(reply)));
                }
                continue;
            }
            Err(error) => error,
        };
        let rejoin = |(request, (reply, _room))| Job { request, reply, _room };
        let mut jobs: Vec<_> = requests.into_iter().zip(callers).map(rejoin).collect();
        // A lock timeout in the handler may be one request's too, but each try is slow.
        let timed_out = error.kind() == ErrorKind::Busy && !claim.shut_out;
        let interrupted = error.kind().is_transient() || error.kind() == ErrorKind::OutcomeUnknown;
        if interrupted && !(timed_out && runtime.now() < deadline) {
            // The parts that have not run are in no doubt, whatever became of this one.
            let skipped =
                error.recast(ErrorKind::Unavailable, "an earlier part of the batch failed");
            fail(jobs, &error, true);
            parts.into_iter().for_each(|jobs| fail(jobs, &skipped, true));
            return false;
        } else if jobs.len() == 1 {
            fail(jobs, &error, false);
        } else {
            let later = jobs.split_off(jobs.len() / 2);
            parts.extend([later, jobs]);
        }
    }
    true
}

async fn commit<DB: Database, H: Handler<DB>>(
    Shared { fenced, handler, settings, .. }: &Shared<DB, H>,
    claim: &mut Claim<DB>,
    requests: &[H::Request],
) -> Result<Vec<H::Reply>> {
    let handling = AssertUnwindSafe(async { handler.handle(claim, requests).await }).catch_unwind();
    let (tx, replies) = match fenced.store().runtime.timeout(settings.timeout, handling).await {
        Some(Ok(handled)) => handled?,
        Some(Err(_)) => return Err(Error::new(ErrorKind::Other, "the handler panicked")),
        None => {
            let message = format!("the handler took more than {:?}", settings.timeout);
            return Err(Error::new(ErrorKind::Busy, message));
        }
    };
    if replies.len() != requests.len() {
        return Err(Error::new(ErrorKind::Other, "the handler did not give one reply per request"));
    }
    tx.commit().await?;
    Ok(replies)
}

fn fail<Request, Reply>(jobs: Vec<Job<Request, Reply>>, error: &Error, again: bool) {
    for Job { request, reply, .. } in jobs {
        drop(reply.send(match again && error.kind() != ErrorKind::Busy {
            true => Outcome::Interrupted(error.clone(), request),
            false => Outcome::Failed(error.clone()),
        }));
    }
}
