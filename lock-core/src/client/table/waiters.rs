//! Which of the client's waiters polls. For each name only the oldest does, so that a crowd costs
//! the server no more than one waiter.

use std::collections::BTreeMap;
use std::time::Duration;

use super::map::Map;
use crate::{GrantId, Name};

#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub grant: GrantId,
    /// The polling interval that the back end asked for.
    pub recheck: Duration,
}

/// By name, and then by arrival.
#[derive(Default)]
pub(super) struct Waiters(Map<Name, BTreeMap<u64, Waiter>>);

impl Waiters {
    pub fn none_older(&self, name: &Name, arrival: u64) -> bool {
        self.0.get(name).and_then(|waiters| waiters.keys().next()).is_none_or(|at| *at >= arrival)
    }

    pub fn insert(&mut self, name: &Name, arrival: u64, waiter: Waiter) {
        self.0.entry(name.clone()).or_default().insert(arrival, waiter);
    }

    /// Returns the waiter that takes over the polling, if the one removed was the oldest.
    pub fn remove(&mut self, name: &Name, arrival: u64) -> Option<Waiter> {
        let waiters = self.0.get_mut(name)?;
        waiters.remove(&arrival)?;
        let Some((oldest, waiter)) = waiters.first_key_value() else {
            self.0.remove(name);
            return None;
        };
        (*oldest > arrival).then_some(*waiter)
    }

    /// One for each name.
    pub fn oldest(&self) -> Vec<GrantId> {
        let oldest = self.0.values().filter_map(|waiters| waiters.values().next());
        oldest.map(|waiter| waiter.grant).collect()
    }
}
