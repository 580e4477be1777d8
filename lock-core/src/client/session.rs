use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::entry::report_loss;
use super::table::Table;
use super::{Settings, pump, watchdog, within};
use crate::backend::{Backend, Lease, LeaseError, LeaseResult, Notifier, Recipient, Tasks, Terms};
use crate::runtime::Runtime;
use crate::timeouts::{self, MAX_BACK_OFF, REQUEST_TIMEOUT};
use crate::{Error, GrantId, Result};

/// One lease, from the client's side. Once over, it never comes back.
pub(crate) struct Session {
    pub(super) runtime: Arc<dyn Runtime>,
    pub(super) table: Mutex<Table>,
    /// The table may have ops to send.
    pub(super) work: Notify,
    /// The table may differ from the server's entries.
    pub(super) needs_reconcile: Notify,
    /// The server has said that the lease is gone.
    pub(super) revoked: Notify,
    term: Mutex<Term>,
    /// Also ends the back end's tasks.
    finished: CancellationToken,
}

/// The time for which the lease is known to be good.
#[derive(Clone, Copy, Default)]
pub(super) struct Term {
    /// When the request that last extended it was *sent*: the server can only have counted later.
    pub start: Duration,
    pub ttl: Duration,
}

impl Term {
    pub fn end(self) -> Duration {
        self.start.saturating_add(self.ttl - timeouts::margin(self.ttl))
    }
}

impl Session {
    pub(super) async fn open(
        backend: &dyn Backend,
        runtime: Arc<dyn Runtime>,
        Settings { ttl, holder, .. }: Settings,
    ) -> Result<(Arc<Self>, Box<dyn Lease>)> {
        let session = Arc::new(Self {
            runtime: runtime.clone(),
            table: Mutex::default(),
            work: Notify::new(),
            needs_reconcile: Notify::new(),
            revoked: Notify::new(),
            term: Mutex::default(),
            finished: CancellationToken::new(),
        });
        let notifier = Notifier::new(Arc::downgrade(&session));
        let unless_opened = session.finished.clone().drop_guard();
        let tasks = Tasks::new(runtime.clone(), session.finished.clone());
        let terms = Terms { id: runtime.random(), ttl, holder, notifier, tasks };
        let mut start = runtime.now();
        let lease = within(&*runtime, REQUEST_TIMEOUT, backend.open(terms)).await?;
        // Connecting may have used up much of a short lease.
        if runtime.now().saturating_sub(start) > timeouts::renewal_period(lease.ttl()) {
            start = runtime.now();
            session.ask(REQUEST_TIMEOUT, lease.renew()).await.map_err(|error| match error {
                LeaseError::Gone(_) => too_short(lease.ttl()),
                LeaseError::Failed(error) => error,
            })?;
        }
        *session.term.lock() = Term { start, ttl: lease.ttl() };
        if !session.is_live() {
            return Err(too_short(lease.ttl()));
        }
        unless_opened.disarm();
        Ok((session, lease))
    }

    /// Serves the lease until it is lost or the client closes, and then clears it off the server.
    pub(super) async fn run(self: Arc<Self>, lease: Box<dyn Lease>, closed: CancellationToken) {
        let _finished = self.finished.clone().drop_guard();
        let mut ending = Ending { session: &self, loss: Some("aborted") };
        ending.loss = tokio::select! {
            biased;
            () = closed.cancelled() => None,
            () = self.revoked.notified() => Some("revoked"),
            () = watchdog::expire(&self) => Some("expired"),
            () = watchdog::renew(&self, &*lease) => Some("revoked"),
            () = watchdog::reconcile(&self, &*lease) => Some("revoked"),
            () = pump::run(&self, &*lease) => Some("revoked"),
        };
        // Holders hear of the loss before their successors can be granted.
        drop(ending);
        if let Err(error) = within(&*self.runtime, REQUEST_TIMEOUT, self.close(&*lease)).await {
            tracing::warn!(%error, "could not end the lease, which is left to expire");
        }
    }

    async fn close(&self, lease: &dyn Lease) -> Result<()> {
        let mut failures = 0;
        loop {
            match lease.close().await {
                Ok(()) | Err(LeaseError::Gone(_)) => return Ok(()),
                Err(LeaseError::Failed(error)) if error.kind().is_transient() && failures < 5 => {
                    failures += 1
                }
                Err(LeaseError::Failed(error)) => return Err(error),
            }
            self.runtime.back_off(failures, MAX_BACK_OFF).await;
        }
    }

    /// Bounds one call on the lease.
    pub(super) async fn ask<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = LeaseResult<T>>,
    ) -> LeaseResult<T> {
        let answer = self.runtime.timeout(limit, call).await;
        answer.unwrap_or_else(|| Err(super::silent(limit).into()))
    }

    pub(super) async fn finished(&self) {
        self.finished.cancelled().await;
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Table)) {
        change(&mut self.table.lock());
        self.work.notify_one();
    }

    pub(super) fn term(&self) -> Term {
        *self.term.lock()
    }

    /// Starts a new term, unless the old one has run out: guards may have reported the loss.
    pub(super) fn extend(&self, next: Term) {
        let mut term = self.term.lock();
        if self.runtime.now() < term.end() {
            *term = next;
        }
    }

    pub(super) fn ttl(&self) -> Duration {
        self.term().ttl
    }

    pub(super) fn is_live(&self) -> bool {
        let term = self.term.lock();
        self.runtime.now() < term.end()
    }
}

impl Recipient for Session {
    fn wake(&self, grant: GrantId) {
        self.update(|table| table.check(grant));
    }

    fn granted(&self, grant: GrantId, number: i64) {
        self.table.lock().grant(grant, number);
    }

    fn resync(&self) {
        self.update(Table::check_oldest_waiters);
        self.needs_reconcile.notify_one();
    }

    fn lease_lost(&self) {
        self.revoked.notify_one();
    }
}

/// Ends the session when dropped, so that a panic in a back end cannot strand a waiter.
struct Ending<'a> {
    session: &'a Session,
    loss: Option<&'static str>,
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        *self.session.term.lock() = Term::default();
        let held = self.session.table.lock().end();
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
