//! Sends the table's ops. Whatever gathers while one exchange is in flight goes in the next, so
//! concurrent callers share round trips and a lone caller is never delayed.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{Fuse, FusedFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::session::Session;
use crate::backend::{Lease, LeaseError, Op, Reply};
use crate::timeouts::{self, MAX_BACK_OFF};
use crate::{Error, ErrorKind, Name};

/// Behind an exchange of this many ops, the next waits for the answer. Otherwise a crowd of callers
/// stays split in two, and each half pays for its own round trips and flushes.
const CROWD: usize = 16;

/// It waits no longer than this, since the server may be far away or the connection dead.
const BEHIND_CROWD: Duration = Duration::from_millis(5);

/// Returns when the server says that the lease is gone.
pub(super) async fn run(session: &Session, lease: &dyn Lease) {
    let limits = lease.limits();
    let mut exchanges = Vec::new();
    let mut back_offs = FuturesUnordered::new();
    let mut failures = 0_u32;
    let mut behind_crowd = Fuse::terminated();
    loop {
        while exchanges.len() < limits.parallel.max(1) && behind_crowd.is_terminated() {
            let ops = session.table.lock().take(limits.batch.max(1));
            if ops.is_empty() {
                break;
            }
            if (CROWD..limits.batch).contains(&ops.len()) {
                behind_crowd = session.runtime.sleep(BEHIND_CROWD).fuse();
            }
            exchanges.push(Box::pin(exchange(session, lease, ops)));
        }
        tokio::select! {
            biased;
            answered = first(&mut exchanges) => {
                let Some((ops, replies)) = answered else { return };
                behind_crowd = Fuse::terminated();
                let delayed = apply(session, &ops, replies);
                if delayed.is_empty() {
                    failures = 0;
                } else {
                    let pause = session.runtime.back_off(failures, MAX_BACK_OFF);
                    failures = failures.saturating_add(1);
                    back_offs.push(async { pause.await; delayed });
                }
                if limits.gather && ops.len() > 1 {
                    // These replies wake 50 callers, and each soon adds an op. Without the yield
                    // the next exchange leaves before most have, and they wait out a whole flush.
                    tokio::task::yield_now().await;
                }
            }
            () = &mut behind_crowd => {}
            Some(names) = back_offs.next() => {
                let mut table = session.table.lock();
                names.iter().for_each(|name| table.resume(name));
            }
            () = session.work.notified() => {
                // Callers that were woken together get to add their ops before the first leaves.
                tokio::task::yield_now().await;
            }
        }
    }
}

/// Takes out the first of `futures` to complete. A `FuturesUnordered` would wake its own task after
/// polling them all, and tokio would then wake a second thread for each exchange.
async fn first<F: Future + Unpin>(futures: &mut Vec<F>) -> F::Output {
    poll_fn(|context| {
        for at in 0..futures.len() {
            if let Poll::Ready(output) = futures[at].poll_unpin(context) {
                futures.remove(at);
                return Poll::Ready(output);
            }
        }
        Poll::Pending
    })
    .await
}

/// Returns `None` if the lease is gone.
async fn exchange(
    session: &Session,
    lease: &dyn Lease,
    ops: Vec<Op>,
) -> Option<(Vec<Op>, Vec<Reply>)> {
    let limit = timeouts::exchange_timeout(lease.ttl());
    let error = match session.ask(limit, lease.exchange(&ops)).await {
        Ok(replies) if replies.len() == ops.len() => return Some((ops, replies)),
        Ok(_) => Error::new(ErrorKind::Other, "the back end did not answer every op"),
        Err(LeaseError::Failed(error)) => error,
        Err(LeaseError::Gone(_)) => return None,
    };
    tracing::debug!(%error, "an exchange with the lock service failed");
    let replies = vec![Reply::Failed(error); ops.len()];
    Some((ops, replies))
}

/// Returns the names that should back off before their next op.
fn apply(session: &Session, ops: &[Op], replies: Vec<Reply>) -> Vec<Name> {
    let mut table = session.table.lock();
    let mut delayed = Vec::new();
    for (op, reply) in ops.iter().zip(replies) {
        let backs_off = matches!(reply, Reply::Failed(_) | Reply::Again);
        table.apply(op, reply);
        if backs_off {
            delayed.push(op.name.clone());
        } else {
            table.resume(&op.name);
        }
    }
    delayed
}
