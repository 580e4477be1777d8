//! Sends the table's ops. Whatever gathers while one request is out goes in the next, so
//! concurrent callers share round trips and a lone caller never waits for company.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::session::Session;
use crate::backend::{Lease, LeaseError, Op, Reply};
use crate::timeouts::{self, MAX_BACK_OFF};
use crate::{Error, ErrorKind, Name};

/// Returns when the server says that the lease is gone.
pub(super) async fn run(session: &Session, lease: &dyn Lease) {
    let limits = lease.limits();
    let mut flights = FuturesUnordered::new();
    let mut rests = FuturesUnordered::new();
    let mut setbacks = 0_u32;
    loop {
        while flights.len() < limits.parallel.max(1) {
            let ops = session.table.lock().take(limits.batch.max(1));
            if ops.is_empty() {
                break;
            }
            flights.push(exchange(session, lease, ops));
        }
        tokio::select! {
            biased;
            Some(answered) = flights.next() => {
                let Some((ops, replies)) = answered else { return };
                let resting = apply(session, &ops, replies);
                if resting.is_empty() {
                    setbacks = 0;
                } else {
                    let pause = session.runtime.back_off(setbacks, MAX_BACK_OFF);
                    setbacks = setbacks.saturating_add(1);
                    rests.push(async { pause.await; resting });
                }
                if limits.gather && ops.len() > 1 {
                    // The callers just woken tend to come straight back. Let them all board.
                    tokio::task::yield_now().await;
                }
            }
            Some(names) = rests.next() => {
                let mut table = session.table.lock();
                names.iter().for_each(|name| table.resume(name));
            }
            () = session.work.notified() => {}
        }
    }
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
    tracing::debug!(%error, "a request to the lock service failed");
    let replies = vec![Reply::Failed(error); ops.len()];
    Some((ops, replies))
}

/// Returns the names that should rest before their next op.
fn apply(session: &Session, ops: &[Op], replies: Vec<Reply>) -> Vec<Name> {
    let mut table = session.table.lock();
    let mut resting = Vec::new();
    for (op, reply) in ops.iter().zip(replies) {
        let rests = matches!(reply, Reply::Failed(_) | Reply::Again);
        table.apply(op, reply);
        if rests {
            resting.push(op.name.clone());
        } else {
            table.resume(&op.name);
        }
    }
    resting
}
