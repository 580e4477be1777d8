//! What a lease's requests and its watch have in common.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::keys::Keys;
use super::keyspace::{Keyspace, Reading};
use super::turns::{Turn, Waiters};
use crate::Name;
use crate::backend::Terms;

pub(super) struct Shared {
    pub keyspace: Arc<Keyspace>,
    pub id: i64,
    pub ttl: Duration,
    pub terms: Terms,
    pub state: Mutex<State>,
    pub newly_waiting: Notify,
}

pub(super) struct State {
    pub keys: Keys,
    /// The names that are watched, or soon will be.
    pub waiting: HashMap<Name, Waiters>,
    /// As last read. Each exchange checks that it still holds.
    pub issuer: Reading,
    /// The highest that any exchange has seen.
    pub revision: i64,
}

impl Shared {
    /// Tells the client if its oldest waiter for `name` has the lock, or should ask.
    pub fn announce(&self, state: &mut State, name: &Name) {
        match state.waiting.get_mut(name).and_then(Waiters::turn) {
            Some(Turn::Granted(grant, number)) => {
                state.keys.set_granted(name, grant);
                self.terms.notifier.granted(grant, number);
            }
            Some(Turn::Unsure(grant)) => self.terms.notifier.wake(grant),
            None => {}
        }
    }
}
