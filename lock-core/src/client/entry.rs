//! One attempt on one name, shared by its caller and the lease's task.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::state::{Event, Next, State};
use crate::{Error, GrantId, Name};

/// The caller only watches it. The table alone changes it, under the table's lock.
pub(super) struct Entry {
    pub name: Name,
    pub grant: GrantId,
    pub label: Option<Arc<str>>,
    state: Mutex<State>,
    failure: OnceLock<Error>,
    changed: Notify,
}

#[derive(Clone, Copy)]
pub(super) struct Transition {
    pub before: State,
    pub after: State,
    pub next: Next,
}

impl Entry {
    pub fn new(name: Name, grant: GrantId, label: Option<Arc<str>>, state: State) -> Arc<Self> {
        let (state, failure, changed) = (Mutex::new(state), OnceLock::new(), Notify::new());
        Arc::new(Self { name, grant, label, state, failure, changed })
    }

    pub fn state(&self) -> State {
        *self.state.lock()
    }

    /// The error that ended it, if one did.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// If `event` ends the entry, the caller finds `cause` as its [`failure`](Self::failure).
    pub fn advance(&self, event: Event, cause: Option<&Error>) -> Transition {
        let mut state = self.state.lock();
        let before = *state;
        let (after, next) = before.on(event);
        if let Some(cause) = cause.filter(|_| after.is_over() && !before.is_over()) {
            self.failure.get_or_init(|| cause.clone());
        }
        *state = after;
        drop(state);
        if after.is_news(before, event) {
            self.changed.notify_waiters();
        }
        Transition { before, after, next }
    }

    /// The state, and a future that completes at the next news after it.
    pub fn watch(&self) -> (State, impl Future<Output = ()>) {
        // In this order. Otherwise: the caller reads `Waiting`, the grant comes and wakes no one,
        // and only then does the caller begin to listen.
        let changed = self.changed.notified();
        (self.state(), changed)
    }

    pub async fn until(&self, reached: impl Fn(State) -> bool) {
        loop {
            let (state, changed) = self.watch();
            if reached(state) {
                return;
            }
            changed.await;
        }
    }
}

pub(super) fn report_loss(name: &Name, reason: &'static str) {
    metrics::counter!("fenced_locks_lost_total", "reason" => reason).increment(1);
    tracing::warn!(?name, reason, "lock lost");
}
