//! Works out, from the deletions in one queue, when a waiter's turn has come. No I/O.

use std::collections::{BTreeMap, VecDeque};

use crate::GrantId;

/// How many deletions are kept for waiters whose reply the watch has overtaken.
const RECENT: usize = 256;

/// A key that was deleted.
#[derive(Clone, Copy)]
pub(super) struct Departure {
    pub revision: i64,
    pub created: i64,
    /// The issuer may have been raised while the key was there.
    pub rewritten: bool,
}

/// An entry's place, as a transaction saw it.
pub(super) struct Waiter {
    pub grant: GrantId,
    pub created: i64,
    /// The revision of that transaction.
    pub as_of: i64,
    /// How many entries are before it, or `None` once it has lost count.
    pub ahead: Option<usize>,
    /// Its token number, unless that may be out of date.
    pub number: Option<i64>,
}

impl Waiter {
    fn note(&mut self, gone: Departure) {
        if gone.revision <= self.as_of || gone.created > self.created {
            return;
        }
        let someone_else = gone.created != self.created;
        self.ahead = self.ahead.filter(|_| someone_else).and_then(|ahead| ahead.checked_sub(1));
        self.number = self.number.filter(|_| !gone.rewritten);
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Granted(GrantId, i64),
    /// Only the server can tell.
    Unsure(GrantId),
}

/// One client's waiters for one name.
#[derive(Default)]
pub(super) struct Waiters {
    /// By create revision.
    by_age: BTreeMap<i64, Waiter>,
    /// `recent` has each deletion after this revision. `None` until the name is watched.
    since: Option<i64>,
    recent: VecDeque<Departure>,
    used: bool,
}

impl Waiters {
    pub fn add(&mut self, mut waiter: Waiter) {
        if self.since.is_none_or(|since| waiter.as_of < since) {
            waiter.ahead = None;
        }
        self.recent.iter().for_each(|gone| waiter.note(*gone));
        self.by_age.insert(waiter.created, waiter);
        self.used = true;
    }

    pub fn remove(&mut self, grant: GrantId) {
        self.by_age.retain(|_, waiter| waiter.grant != grant);
    }

    /// Starts over, with a watch that reports all that follows `since`, or with none.
    pub fn restart(&mut self, since: Option<i64>) {
        self.since = since;
        self.recent.clear();
        for waiter in self.by_age.values_mut() {
            waiter.ahead = None;
        }
    }

    /// Takes in one message of the watch, which never ends in the middle of a revision.
    pub fn observe(&mut self, departures: impl IntoIterator<Item = Departure>) {
        // A deletion that was counted twice would grant the lock too early.
        let counted = self.recent.back().map(|gone| gone.revision);
        for gone in departures.into_iter().filter(|gone| Some(gone.revision) > counted) {
            self.by_age.values_mut().for_each(|waiter| waiter.note(gone));
            self.recent.push_back(gone);
            if self.recent.len() > RECENT {
                self.since = self.recent.pop_front().map(|oldest| oldest.revision);
            }
        }
    }

    /// The news for the oldest waiter. The others cannot be granted before it has left.
    pub fn turn(&mut self) -> Option<Turn> {
        self.since?;
        let oldest = self.by_age.first_entry()?;
        match *oldest.get() {
            Waiter { ahead: Some(1..), .. } => None,
            Waiter { ahead: Some(0), number: Some(number), .. } => {
                Some(Turn::Granted(oldest.remove().grant, number))
            }
            Waiter { grant, .. } => Some(Turn::Unsure(grant)),
        }
    }

    /// Whether anyone has waited since the last call.
    pub fn was_used(&mut self) -> bool {
        std::mem::replace(&mut self.used, !self.by_age.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ME: GrantId = GrantId::from_bytes([1; 16]);

    /// Joined at revision 10, behind entries created at 8 and 9.
    fn third() -> Waiter {
        Waiter { grant: ME, created: 10, as_of: 10, ahead: Some(2), number: Some(110) }
    }

    fn gone(created: i64, revision: i64) -> Departure {
        Departure { revision, created, rewritten: false }
    }

    fn watched_since(revision: i64) -> Waiters {
        let mut waiters = Waiters::default();
        waiters.restart(Some(revision));
        waiters
    }

    #[test]
    fn only_older_entries_that_left_after_the_join_count_and_each_once() {
        let mut waiters = watched_since(1);
        waiters.observe([gone(6, 7), gone(8, 11)]);
        waiters.add(third());
        waiters.observe([gone(8, 11), gone(12, 13)]);
        assert_eq!(waiters.turn(), None);
        waiters.observe([gone(9, 14)]);
        assert_eq!(waiters.turn(), Some(Turn::Granted(ME, 110)));
    }

    #[test]
    fn a_waiter_that_was_deleted_with_its_predecessors_is_not_granted() {
        let mut waiters = watched_since(1);
        waiters.add(third());
        waiters.observe([gone(8, 11), gone(9, 11), gone(10, 11)]);
        assert_eq!(waiters.turn(), Some(Turn::Unsure(ME)));
    }

    #[test]
    fn a_rewritten_predecessor_sends_the_waiter_to_the_server() {
        let mut waiters = watched_since(1);
        waiters.add(third());
        waiters.observe([Departure { rewritten: true, ..gone(8, 12) }, gone(9, 13)]);
        assert_eq!(waiters.turn(), Some(Turn::Unsure(ME)));
    }

    #[test]
    fn a_watch_that_began_after_the_join_is_not_trusted() {
        let mut waiters = watched_since(11);
        waiters.add(third());
        assert_eq!(waiters.turn(), Some(Turn::Unsure(ME)));
    }
}
