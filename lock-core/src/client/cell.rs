use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Error, GrantId, Name};

/// What the client knows of one entry.
#[derive(Clone, Debug)]
pub(super) enum State {
    /// The server has not answered yet.
    Pending,
    /// In the queue. It has a `recheck` if it is the waiter that polls for this name.
    Waiting {
        recheck: Option<Duration>,
    },
    Held(i64),
    /// Its creation failed, with an unknown outcome.
    Failed(Error),
    /// The grant is over, and the server is yet to hear of it.
    Releasing,
    /// Refused, released, removed, or ended with its lease.
    Gone,
}

/// The one piece of an entry that its caller and the session's task share.
pub(super) struct Cell {
    pub name: Name,
    pub grant: GrantId,
    state: Mutex<State>,
    changed: Notify,
}

impl Cell {
    pub fn new(name: Name, grant: GrantId) -> Arc<Self> {
        Arc::new(Self { name, grant, state: Mutex::new(State::Pending), changed: Notify::new() })
    }

    pub fn state(&self) -> State {
        self.state.lock().clone()
    }

    pub fn is_held(&self) -> bool {
        matches!(*self.state.lock(), State::Held(_))
    }

    pub fn set(&self, state: State) {
        *self.state.lock() = state;
        self.changed.notify_waiters();
    }

    /// The state, and a future that completes at the next change after it.
    pub fn watch(&self) -> (State, impl Future<Output = ()>) {
        let changed = self.changed.notified();
        (self.state(), changed)
    }

    pub async fn until(&self, reached: impl Fn(&State) -> bool) {
        loop {
            let (state, changed) = self.watch();
            if reached(&state) {
                return;
            }
            changed.await;
        }
    }
}
