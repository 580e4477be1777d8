//! The client's copy of the queues that it watches, which tells when a waiter's turn has come and
//! whether anyone waits behind a holder. No I/O.
//!
//! A watch shows each key that is born after it began, so a deletion needs no `prev_kv`. Older
//! keys are unknown, and a queue grants nothing until they are accounted for: either a join's
//! count shows that there are none, or one check lists them.

mod queue;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use self::queue::Queue;
use crate::{GrantId, Name};

/// What one watch is over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Queue(Name),
    Namespace,
}

impl Reach {
    fn covers(&self, name: &[u8]) -> bool {
        match self {
            Self::Queue(only) => only.as_bytes() == name,
            Self::Namespace => true,
        }
    }
}

/// A key as one revision left it.
pub(super) struct Change<'a> {
    pub name: &'a [u8],
    pub suffix: &'a [u8],
    pub revision: i64,
    /// `None` if it was deleted.
    pub created: Option<i64>,
}

/// One queue, and the issuer's offset, at one revision.
pub(super) struct Listing<'a> {
    pub as_of: i64,
    pub offset: i64,
    pub keys: Vec<Change<'a>>,
}

/// An entry that its join did not grant.
pub(super) struct Waiter {
    pub name: Name,
    pub grant: GrantId,
    pub suffix: Box<[u8]>,
    pub created: i64,
    /// How many keys the queue had before it.
    pub joined_behind: usize,
    /// The offset that it joined with, unless the issuer's was higher at `as_of`.
    pub offset: Option<i64>,
    pub as_of: i64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Granted {
        name: Name,
        grant: GrantId,
        created: i64,
        number: i64,
    },
    /// Only the server can tell.
    Unsure(GrantId),
}

/// A watch has shown each change after `since`, up to and including `until`.
#[derive(Clone, Copy)]
struct Span {
    since: i64,
    until: i64,
}

struct Watch {
    id: i64,
    reach: Reach,
    /// `None` until the server has created it.
    span: Option<Span>,
}

#[derive(Default)]
pub(super) struct Mirror {
    /// No two overlap.
    watches: Vec<Watch>,
    last_id: i64,
    /// By name. None is empty.
    queues: HashMap<Box<[u8]>, Queue>,
}

impl Mirror {
    /// Ends the watches that are not in `reaches`, and returns their ids.
    pub fn close_all_but(&mut self, reaches: &[Reach]) -> Vec<i64> {
        let closed: Vec<_> = self.watches.extract_if(.., |w| !reaches.contains(&w.reach)).collect();
        if !closed.is_empty() {
            self.queues.retain(|name, queue| {
                if closed.iter().any(|watch| watch.reach.covers(name)) {
                    queue.forget();
                }
                !queue.is_empty()
            });
        }
        closed.iter().map(|watch| watch.id).collect()
    }

    /// Returns the id for a new watch, unless there is one. Close those that it overlaps first.
    pub fn open(&mut self, reach: &Reach) -> Option<i64> {
        if self.watches.iter().any(|watch| watch.reach == *reach) {
            return None;
        }
        self.last_id += 1;
        self.watches.push(Watch { id: self.last_id, reach: reach.clone(), span: None });
        Some(self.last_id)
    }

    pub fn is_open(&self, id: i64) -> bool {
        self.watches.iter().any(|watch| watch.id == id)
    }

    /// The watch will report all that follows `since`.
    pub fn begin(&mut self, id: i64, since: i64) -> Vec<Turn> {
        let Some(watch) = self.watches.iter_mut().find(|watch| watch.id == id) else {
            return Vec::new();
        };
        let span = *watch.span.insert(Span { since, until: since });
        let covered = self.queues.iter_mut().filter(|(name, _)| watch.reach.covers(name));
        covered.filter_map(|(_, queue)| queue.turn(span)).collect()
    }

    /// Takes in one message of a watch, which never ends in the middle of a revision.
    /// Returns `None` if the watch has skipped a change.
    pub fn observe<'a>(
        &mut self,
        id: i64,
        changes: impl IntoIterator<Item = Change<'a>>,
    ) -> Option<Vec<Turn>> {
        let watch = self.watches.iter_mut().find(|watch| watch.id == id);
        let Some(span) = watch.and_then(|watch| watch.span.as_mut()) else {
            return Some(Vec::new());
        };
        // A deletion that came twice would remove the key's next life.
        let seen = span.until;
        let mut awaited = Vec::new();
        for change in changes.into_iter().filter(|change| change.revision > seen) {
            span.until = change.revision;
            let queue = match self.queues.get_mut(change.name) {
                Some(queue) => queue,
                None if change.created.is_none() => continue,
                None => self.queues.entry(change.name.into()).or_default(),
            };
            queue.apply(&change).then_some(())?;
            if queue.oldest().is_some() {
                awaited.push(change.name);
            } else if queue.is_empty() {
                self.queues.remove(change.name);
            }
        }
        // Only now, since a waiter can be deleted in the same revision as those before it.
        let turn = |name| self.queues.get_mut(name)?.turn(*span);
        Some(awaited.into_iter().filter_map(turn).collect())
    }

    pub fn add(&mut self, waiter: Waiter) {
        match self.queues.get_mut(waiter.name.as_bytes()) {
            Some(queue) => queue.add(waiter),
            None => self.queues.entry(waiter.name.as_bytes().into()).or_default().add(waiter),
        }
    }

    /// The entry waits no more.
    pub fn remove(&mut self, name: &Name, grant: GrantId) {
        let Some(queue) = self.queues.get_mut(name.as_bytes()) else { return };
        queue.remove(grant);
        if queue.is_empty() {
            self.queues.remove(name.as_bytes());
        }
    }

    /// The entry is about to be checked, and gets no news until it is resumed.
    pub fn ask(&mut self, name: &Name, grant: GrantId) {
        if let Some(queue) = self.queues.get_mut(name.as_bytes()) {
            queue.ask(grant);
        }
    }

    /// Takes in what the check has read. The entry is resumed if it `waits` on.
    pub fn checked(&mut self, name: &Name, grant: GrantId, listing: &Listing<'_>, waits: bool) {
        let span = self.span(name);
        let Some(queue) = self.queues.get_mut(name.as_bytes()) else { return };
        queue.learn(grant, listing, span);
        if waits {
            queue.resume(grant);
        }
    }

    pub fn turn(&mut self, name: &Name) -> Option<Turn> {
        let span = self.span(name)?;
        self.queues.get_mut(name.as_bytes())?.turn(span)
    }

    /// Whether the queue has a key that was born after `revision`, if a watch would have seen it.
    pub fn has_key_born_after(&self, name: &Name, revision: i64) -> Option<bool> {
        self.span(name).filter(|span| span.since <= revision)?;
        Some(self.queues.get(name.as_bytes()).is_some_and(|q| q.has_key_born_after(revision)))
    }

    /// The names that have a waiter.
    pub fn awaited(&self) -> impl Iterator<Item = &Name> {
        self.queues.values().filter_map(|queue| Some(&queue.oldest()?.name))
    }

    fn span(&self, name: &Name) -> Option<Span> {
        self.watches.iter().find(|watch| watch.reach.covers(name.as_bytes()))?.span
    }
}
