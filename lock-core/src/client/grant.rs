use std::sync::Arc;
use std::time::Duration;

use super::cell::{Cell, State};
use super::session::Session;
use super::{Client, REQUEST_TIMEOUT, silent};
use crate::backend::Action;
use crate::{Name, Result, Token};

/// A caller's hold on one entry, from before it is sent. Dropping it gives the entry up.
pub(super) struct Ticket {
    pub session: Arc<Session>,
    pub cell: Arc<Cell>,
}

impl Ticket {
    pub fn new(session: &Arc<Session>, name: &Name, action: Action) -> Self {
        let cell = Cell::new(name.clone(), session.runtime.random().into());
        session.update(|table| table.add(cell.clone(), action));
        Self { session: session.clone(), cell }
    }

    pub fn is_held(&self) -> bool {
        self.cell.is_held() && self.session.is_live()
    }

    fn abandon(&self) {
        self.session.update(|table| table.abandon(self.cell.grant));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !matches!(self.cell.state(), State::Gone) {
            self.abandon();
        }
    }
}

/// One name, granted. The guards of a re-entrant owner share it.
pub(crate) struct Grant {
    pub token: Token,
    ticket: Ticket,
    since: Duration,
    max_hold: Duration,
    /// The lease must outlive the last `Locks` handle.
    _client: Arc<Client>,
    _holding: tracing::Span,
}

impl Grant {
    pub(super) fn new(
        client: &Arc<Client>,
        ticket: Ticket,
        number: i64,
        max_hold: Option<Duration>,
    ) -> Result<Arc<Self>> {
        let Cell { name, grant, .. } = &*ticket.cell;
        let settings = &client.settings;
        let token = Token::new(settings.namespace.clone(), name.clone(), number, *grant)?;
        let unrenewed = (!settings.watchdog).then(|| ticket.session.ttl());
        let max_hold = max_hold.into_iter().chain(unrenewed).min();
        metrics::gauge!("fenced_locks_held").increment(1);
        let grant = Self {
            _holding: tracing::debug_span!("lock.hold", ?name, number),
            token,
            ticket,
            since: client.runtime.now(),
            max_hold: max_hold.unwrap_or(Duration::MAX),
            _client: client.clone(),
        };
        if let Some(max_hold) = max_hold {
            grant.end_after(max_hold);
        }
        Ok(Arc::new(grant))
    }

    fn end_after(&self, max_hold: Duration) {
        let (session, cell) = (self.ticket.session.clone(), self.ticket.cell.clone());
        let (due, ended) = (session.runtime.sleep(max_hold), self.ended());
        self.ticket.session.runtime.spawn(Box::pin(async move {
            tokio::select! {
                biased;
                () = ended => {}
                () = due => {
                    report_loss(&cell.name, "max_hold");
                    session.update(|table| table.abandon(cell.grant));
                }
            }
        }));
    }

    fn age(&self) -> Duration {
        self.ticket.session.runtime.now().saturating_sub(self.since)
    }

    /// Reads the clock, so it is right just after a pause, before any timer has fired.
    pub fn is_held(&self) -> bool {
        self.ticket.is_held() && self.age() < self.max_hold
    }

    pub fn ended(&self) -> impl Future<Output = ()> + Send + use<> {
        let cell = self.ticket.cell.clone();
        async move { cell.until(|state| !matches!(state, State::Held(_))).await }
    }

    pub async fn release(self) -> Result<()> {
        let Ticket { session, cell } = &self.ticket;
        self.ticket.abandon();
        loop {
            let before = session.table.lock().answers_before_release(cell.grant);
            let gone = cell.until(|state| matches!(state, State::Gone | State::Failed(_)));
            if session.runtime.timeout(REQUEST_TIMEOUT, gone).await.is_some() {
                return Ok(());
            }
            // Time spent behind other requests that are being answered is not silence.
            if before.is_none_or(|before| before == session.table.lock().answers()) {
                let what = format!("the release of {:?} is unconfirmed", cell.name);
                return Err(silent(REQUEST_TIMEOUT).context(what));
            }
        }
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        metrics::gauge!("fenced_locks_held").decrement(1);
        metrics::histogram!("fenced_lock_hold_seconds").record(self.age());
    }
}

pub(super) fn report_loss(name: &Name, reason: &'static str) {
    metrics::counter!("fenced_locks_lost_total", "reason" => reason).increment(1);
    tracing::warn!(?name, reason, "lock lost");
}
