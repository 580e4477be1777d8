//! An entry that holds its lock: its token, its time limit and its release.

use std::sync::Arc;
use std::time::Duration;

use super::entry::{Entry, report_loss};
use super::owned::OwnedEntry;
use super::request::silent;
use super::shared::Client;
use super::state::State;
use crate::timeouts::REQUEST_TIMEOUT;
use crate::{Result, Token};

/// One name, granted. The guards of a re-entrant owner share it.
pub(crate) struct Grant {
    pub token: Token,
    owned: OwnedEntry,
    since: Duration,
    max_hold: Duration,
    /// The lease must outlive the last `Locks` handle.
    _client: Arc<Client>,
    _holding: tracing::Span,
}

impl Grant {
    pub(super) fn new(
        client: &Arc<Client>,
        owned: OwnedEntry,
        number: i64,
        max_hold: Option<Duration>,
    ) -> Result<Arc<Self>> {
        let Entry { name, grant, .. } = &*owned.entry;
        let settings = &client.settings;
        let token = Token::new(settings.namespace.clone(), name.clone(), number, *grant)?;
        let unrenewed = (!settings.watchdog).then(|| owned.session.ttl());
        let max_hold = max_hold.into_iter().chain(unrenewed).min();
        metrics::gauge!("fenced_locks_held").increment(1);
        let grant = Self {
            _holding: tracing::debug_span!("lock.hold", ?name, number),
            token,
            owned,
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
        let (session, entry) = (self.owned.session.clone(), self.owned.entry.clone());
        let (due, ended) = (session.runtime.sleep(max_hold), self.ended());
        self.owned.session.runtime.spawn(Box::pin(async move {
            tokio::select! {
                biased;
                () = ended => {}
                () = due => {
                    report_loss(&entry.name, "max_hold");
                    session.update(|table| table.abandon(entry.grant));
                }
            }
        }));
    }

    fn age(&self) -> Duration {
        self.owned.session.runtime.now().saturating_sub(self.since)
    }

    /// Reads the clock, so it is right just after a pause, before any timer has fired.
    pub fn is_held(&self) -> bool {
        self.owned.is_held() && self.age() < self.max_hold
    }

    pub fn ended(&self) -> impl Future<Output = ()> + Send + use<> {
        let entry = self.owned.entry.clone();
        async move { entry.until(|state| !state.holds()).await }
    }

    pub fn wanted(&self) -> impl Future<Output = ()> + Send + use<> {
        let (session, entry) = (self.owned.session.clone(), self.owned.entry.clone());
        async move { session.inquiries.ask(entry, session.runtime.now()).await }
    }

    pub fn max_hold(&self) -> Option<Duration> {
        Some(self.max_hold).filter(|max_hold| *max_hold != Duration::MAX)
    }

    /// Gives up those of `grants` that no other guard shares, all in one exchange, and returns them.
    pub fn give_up(grants: Vec<Arc<Self>>) -> Vec<Self> {
        let unshared: Vec<_> = grants.into_iter().filter_map(Arc::into_inner).collect();
        if let [first, _, ..] = &unshared[..] {
            let abandon = || unshared.iter().for_each(|grant| grant.owned.abandon());
            first.owned.session.together(unshared.len(), abandon);
        }
        unshared
    }

    pub async fn release(self) -> Result<()> {
        let OwnedEntry { session, entry } = &self.owned;
        self.owned.abandon();
        loop {
            let before = session.table.lock().answers();
            let unsent = entry.state() == State::Abandoned;
            let gone = entry.until(|state| state == State::Gone);
            if session.runtime.timeout(REQUEST_TIMEOUT, gone).await.is_some() {
                return Ok(());
            }
            // A release that is still unsent, behind ops that are being answered, is not silence.
            if !unsent || before == session.table.lock().answers() {
                let what = format!("the release of {:?} is unconfirmed", entry.name);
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
