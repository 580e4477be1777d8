//! The life of one lease: opening it, serving it, and clearing it off the server.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::entry::report_loss;
use super::request::within;
use super::session::{Session, Validity};
use super::settings::Settings;
use super::{inquiries, pump, watchdog};
use crate::backend::{Backend, Lease, LeaseError, Notifier, Tasks, Terms};
use crate::runtime::Runtime;
use crate::timeouts::{self, MAX_BACK_OFF, REQUEST_TIMEOUT};
use crate::{Error, Result};

const CLOSE_RETRIES: u32 = 5;

pub(super) async fn open(
    backend: &dyn Backend,
    runtime: Arc<dyn Runtime>,
    Settings { ttl, holder, .. }: Settings,
    limit: Duration,
) -> Result<(Arc<Session>, Box<dyn Lease>)> {
    let session = Session::new(runtime.clone());
    let notifier = Notifier::new(Arc::downgrade(&session));
    let unless_opened = session.finished.clone().drop_guard();
    let tasks = Tasks::new(runtime.clone(), session.finished.clone());
    let terms = Terms { id: runtime.random(), ttl, holder, notifier, tasks };
    let mut start = runtime.now();
    let lease = within(&*runtime, limit, backend.open(terms)).await?;
    // Connecting may have used up much of a short lease.
    if runtime.now().saturating_sub(start) > timeouts::renewal_period(lease.ttl()) {
        start = runtime.now();
        session.ask(REQUEST_TIMEOUT, lease.renew()).await.map_err(|error| match error {
            LeaseError::Gone(_) => too_short(lease.ttl()),
            LeaseError::Failed(error) => error,
        })?;
    }
    session.begin(Validity { start, ttl: lease.ttl() });
    if !session.is_live() {
        return Err(too_short(lease.ttl()));
    }
    unless_opened.disarm();
    Ok((session, lease))
}

/// Serves the lease until it is lost or the client closes, and then clears it off the server.
pub(super) async fn run(
    session: &Session,
    backend: &dyn Backend,
    lease: Box<dyn Lease>,
    closed: CancellationToken,
) {
    let _finished = session.finished.clone().drop_guard();
    let mut ending = Ending { session, loss: Some("aborted") };
    ending.loss = tokio::select! {
        biased;
        () = closed.cancelled() => None,
        () = session.revoked.notified() => Some("revoked"),
        () = watchdog::expire(session) => Some("expired"),
        () = watchdog::renew(session, &*lease) => Some("revoked"),
        () = watchdog::reconcile(session, &*lease) => Some("revoked"),
        () = pump::run(session, &*lease) => Some("revoked"),
        () = inquiries::run(session, backend, &*lease) => Some("revoked"),
    };
    // Before the close. Otherwise: the close lets B be granted, and A's guard still says "held".
    drop(ending);
    if let Err(error) = within(&*session.runtime, REQUEST_TIMEOUT, close(session, &*lease)).await {
        tracing::warn!(%error, "could not end the lease, which is left to expire");
    }
}

async fn close(session: &Session, lease: &dyn Lease) -> Result<()> {
    let mut failures = 0;
    loop {
        match lease.close().await {
            Ok(()) | Err(LeaseError::Gone(_)) => return Ok(()),
            Err(LeaseError::Failed(error))
                if error.kind().is_transient() && failures < CLOSE_RETRIES =>
            {
                failures += 1
            }
            Err(LeaseError::Failed(error)) => return Err(error),
        }
        session.runtime.back_off(failures, MAX_BACK_OFF).await;
    }
}

/// Ends the session when dropped, so that a panic in a back end cannot strand a waiter.
struct Ending<'a> {
    session: &'a Session,
    loss: Option<&'static str>,
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        let held = self.session.end();
        if let Some(reason) = self.loss {
            metrics::counter!("fenced_leases_lost_total", "reason" => reason).increment(1);
            held.iter().for_each(|name| report_loss(name, reason));
        }
    }
}

fn too_short(ttl: Duration) -> Error {
    Error::unavailable(format!(
        "the lease ran out before the server had answered: a TTL of {ttl:?} is too short"
    ))
}
