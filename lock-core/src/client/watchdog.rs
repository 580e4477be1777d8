//! Renews a lease, watches its deadline and compares its entries with the server's.
//! Each loop returns when it finds that the lease is gone.

use std::time::Duration;

use tracing::Instrument;

use super::session::{Session, Validity};
use crate::backend::{Lease, LeaseError};
use crate::timeouts::{self, REQUEST_TIMEOUT};

/// Waits for the client's own deadline, which needs no word from the server.
pub(super) async fn expire(session: &Session) {
    while session.is_live() {
        sleep_until(session, session.validity().end()).await;
    }
}

pub(super) async fn renew(session: &Session, lease: &dyn Lease) {
    let runtime = &*session.runtime;
    let mut failures = 0_u32;
    loop {
        let Validity { start, ttl } = session.validity();
        sleep_until(session, start + timeouts::renewal_period(ttl)).await;

        let limit = timeouts::renewal_timeout(ttl);
        let start = runtime.now();
        let renewal = session.ask(limit, lease.renew());
        let renewed = renewal.instrument(tracing::debug_span!("lease.renew")).await;

        let outcome = match &renewed {
            Ok(()) => "ok",
            Err(LeaseError::Gone(_)) => "stale",
            Err(LeaseError::Failed(error)) => error.kind().as_str(),
        };
        metrics::counter!("fenced_lease_renewals_total", "outcome" => outcome).increment(1);
        match renewed {
            Ok(()) => {
                failures = 0;
                session.extend(Validity { start, ttl: lease.ttl() });
                if !session.is_live() {
                    return;
                }
            }
            Err(LeaseError::Gone(_)) => return,
            Err(error) => {
                if failures == 0 {
                    tracing::warn!(%error, "could not renew the lease; retrying");
                }
                runtime.back_off(failures, timeouts::renewal_back_off(ttl)).await;
                failures = failures.saturating_add(1);
            }
        }
    }
}

/// Compares the server's entries with the client's, once per renewal period. It never stops, since
/// a request that timed out may land at any later time.
pub(super) async fn reconcile(session: &Session, lease: &dyn Lease) {
    let runtime = &*session.runtime;
    loop {
        let period = timeouts::renewal_period(lease.ttl());
        runtime.timeout(period, session.needs_reconcile.notified()).await;
        session.table.lock().expect_list();
        let listed = session.ask(REQUEST_TIMEOUT, lease.entries()).await;
        match &listed {
            Ok(_) => {}
            Err(LeaseError::Gone(_)) => return,
            Err(error) => tracing::debug!(%error, "could not list the lease's entries"),
        }
        session.update(|table| table.reconcile(listed.ok()));
    }
}

async fn sleep_until(session: &Session, time: Duration) {
    session.runtime.sleep(time.saturating_sub(session.runtime.now())).await;
}
