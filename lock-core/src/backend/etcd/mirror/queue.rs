//! One name's keys as far as a watch has shown them, and the client's waiters among them.

use std::collections::{BTreeSet, HashSet, VecDeque};

use super::{Change, Listing, Span, Turn, Waiter};
use crate::GrantId;

struct Key {
    suffix: Box<[u8]>,
    created: i64,
    /// The issuer may have been raised while the key was there.
    rewritten: bool,
    /// How many known keys it was born behind, if the watch saw its birth.
    born_behind: Option<usize>,
}

#[derive(Default)]
pub(super) struct Queue {
    /// Oldest first, as are the keys.
    waiters: VecDeque<Waiter>,
    /// The waiter whose check is in flight. The watch must not grant it one number while the
    /// check settles on another.
    asking: Option<GrantId>,
    keys: VecDeque<Key>,
    /// No key from before the watch is missing from `keys`. Until then no one is granted.
    complete: bool,
    /// Until then, the keys that have left and that a listing in flight may still have.
    gone: BTreeSet<Box<[u8]>>,
    /// The last revision at which a key left that may have been rewritten.
    doubt: i64,
}

impl Queue {
    pub fn add(&mut self, waiter: Waiter) {
        let place = self.waiters.partition_point(|other| other.created < waiter.created);
        self.waiters.insert(place, waiter);
    }

    pub fn remove(&mut self, grant: GrantId) {
        self.waiters.retain(|waiter| waiter.grant != grant);
        self.asking.take_if(|asking| *asking == grant);
    }

    pub fn ask(&mut self, grant: GrantId) {
        if self.waiters.iter().any(|waiter| waiter.grant == grant) {
            self.asking = Some(grant);
        }
    }

    /// Ends the check of a waiter that is still in the queue.
    pub fn resume(&mut self, grant: GrantId) {
        self.asking.take_if(|asking| *asking == grant);
    }

    pub fn oldest(&self) -> Option<&Waiter> {
        self.waiters.front()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.waiters.is_empty()
    }

    pub fn has_key_born_after(&self, revision: i64) -> bool {
        self.keys.back().is_some_and(|key| key.created > revision)
    }

    /// Drops all that a watch has shown.
    pub fn forget(&mut self) {
        let waiters = std::mem::take(&mut self.waiters);
        *self = Self { waiters, asking: self.asking, ..Self::default() };
    }

    /// Returns `false` if the change shows that the watch has skipped an earlier one.
    pub fn apply(&mut self, change: &Change<'_>) -> bool {
        let place = self.keys.iter().position(|key| *key.suffix == *change.suffix);
        let Some(created) = change.created else {
            // An unknown key may have been rewritten before the watch began.
            if place.and_then(|place| self.keys.remove(place)).is_none_or(|key| key.rewritten) {
                self.doubt = change.revision;
            }
            if !self.complete && self.asking.is_some() {
                self.gone.insert(change.suffix.into());
            }
            return true;
        };
        let rewritten = created != change.revision;
        if let Some(key) = place.and_then(|place| self.keys.get_mut(place)) {
            key.rewritten |= rewritten;
            return key.created == created;
        }
        let place = self.keys.partition_point(|key| key.created <= created);
        let born_behind = (!rewritten).then_some(place);
        let key = Key { suffix: change.suffix.into(), created, rewritten, born_behind };
        self.keys.insert(place, key);
        true
    }

    /// Takes in what the check of `grant` has read, which serves all the waiters.
    pub fn learn(&mut self, grant: GrantId, listing: &Listing<'_>, span: Option<Span>) {
        // Otherwise `gone` has not been kept since the check was sent.
        if self.asking != Some(grant) {
            return;
        }
        for waiter in &mut self.waiters {
            waiter.as_of = waiter.as_of.max(listing.as_of);
            waiter.offset = waiter.offset.filter(|offset| *offset >= listing.offset);
        }
        let Some(Span { since, .. }) = span.filter(|span| span.since <= listing.as_of) else {
            return;
        };
        // A compaction can hide a deletion from a watch that lags. That key would stay for good.
        let listed: HashSet<_> = listing.keys.iter().filter_map(|key| key.created).collect();
        self.keys.retain(|key| key.created > listing.as_of || listed.contains(&key.created));
        if std::mem::replace(&mut self.complete, true) {
            return;
        }
        let mut accounted_for = std::mem::take(&mut self.gone);
        accounted_for.extend(self.keys.iter().map(|key| key.suffix.clone()));
        for &Change { suffix, created, revision, .. } in &listing.keys {
            if let Some(created) = created.filter(|created| *created <= since)
                && !accounted_for.contains(suffix)
            {
                let (suffix, rewritten) = (suffix.into(), created != revision);
                self.keys.push_back(Key { suffix, created, rewritten, born_behind: None });
            }
        }
        self.keys.make_contiguous().sort_by_key(|key| key.created);
    }

    /// The news for the oldest waiter. The others cannot be granted before it has left.
    pub fn turn(&mut self, Span { since, until }: Span) -> Option<Turn> {
        let oldest = self.waiters.front().filter(|oldest| Some(oldest.grant) != self.asking)?;
        let unsure = Turn::Unsure(oldest.grant);
        let place = self.keys.partition_point(|key| key.created < oldest.created);
        let own = self.keys.get(place).filter(|key| key.created == oldest.created);
        let Some(own) = own.filter(|key| *key.suffix == *oldest.suffix) else {
            // Its key was removed, or is older than the watch. Or else the watch has yet to see it.
            let missed = oldest.as_of < until || (!self.complete && oldest.created <= until);
            return missed.then_some(unsure);
        };
        // The join counted every key. If the watch knew as many, it knew them all.
        self.complete |= own.born_behind == Some(oldest.joined_behind);
        if !self.complete {
            return Some(unsure);
        }
        if place > 0 {
            return None;
        }
        let Some(offset) = oldest.offset.filter(|_| oldest.as_of >= self.doubt.max(since)) else {
            return Some(unsure);
        };
        let Waiter { name, grant, created, .. } = self.waiters.pop_front()?;
        Some(Turn::Granted { name, grant, created, number: created.saturating_add(offset) })
    }
}
