//! Whose op is sent next. A name has one op in flight at most, which keeps each entry's in order.

use std::collections::VecDeque;

use super::map::Map;
use crate::backend::Action;
use crate::{GrantId, Name};

/// The most emptied lists that are kept for reuse, and the most room that each keeps.
const MAX_SPARE: usize = 64;

#[derive(Default)]
pub(super) struct Outbox {
    /// For each name that is ready, in flight or backing off, the entries that have an op to send.
    /// It may list some that have since gone or been served.
    pending: Map<Name, VecDeque<GrantId>>,
    /// The names that may send now, oldest first.
    ready: VecDeque<Name>,
    /// Emptied lists, so that an op needs no allocation.
    spare: Vec<VecDeque<GrantId>>,
}

impl Outbox {
    pub fn push(&mut self, name: &Name, grant: GrantId, action: Action) {
        let pending = self.pending_for(name);
        match action {
            Action::Join | Action::Try => pending.push_back(grant),
            // A hand-off must not wait for a crowd of newcomers.
            Action::Release => pending.push_front(grant),
            // Second, not first. A waiter polls every 2 ms and an answer takes 5, so its next check
            // is always due before the last is back, and no one else would ever be sent.
            Action::Check => pending.insert(pending.len().min(1), grant),
        }
    }

    /// Puts an op that must be sent again back at the front.
    pub fn push_again(&mut self, name: &Name, grant: GrantId) {
        self.pending_for(name).push_front(grant);
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    /// The name that has been ready for longest. It is not ready again until it is resumed.
    pub fn pop_name(&mut self) -> Option<Name> {
        self.ready.pop_front()
    }

    pub fn pop_entry(&mut self, name: &Name) -> Option<GrantId> {
        self.pending.get_mut(name)?.pop_front()
    }

    pub fn resume(&mut self, name: &Name) {
        if self.pending.get(name).is_some_and(|pending| !pending.is_empty()) {
            self.ready.push_back(name.clone());
        } else if let Some(mut emptied) = self.pending.remove(name)
            && self.spare.len() < MAX_SPARE
        {
            emptied.shrink_to(MAX_SPARE);
            self.spare.push(emptied);
        }
    }

    pub fn entries(&self, name: &Name) -> Vec<GrantId> {
        self.pending.get(name).into_iter().flatten().copied().collect()
    }

    pub fn retain(&mut self, name: &Name, keep: impl Fn(&GrantId) -> bool) {
        if let Some(pending) = self.pending.get_mut(name) {
            pending.retain(keep);
        }
    }

    fn pending_for(&mut self, name: &Name) -> &mut VecDeque<GrantId> {
        self.pending.entry(name.clone()).or_insert_with(|| {
            self.ready.push_back(name.clone());
            self.spare.pop().unwrap_or_default()
        })
    }
}
