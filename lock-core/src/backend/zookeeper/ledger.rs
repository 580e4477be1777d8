//! What a lease remembers of its entries, to spare the server questions.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use tokio_util::sync::DropGuard;

use super::handoff::Prospect;
use super::layout::Node;
use super::session::Session;
use crate::{GrantId, Name};

const MAX_CONTENDED: usize = 1024;

#[derive(Default)]
pub(super) struct Ledger {
    /// From before an entry's creation is sent until its removal is confirmed.
    pub entries: HashMap<GrantId, OwnEntry>,
    /// Names that others were lately seen to want. A wrong guess costs one round trip.
    contended: HashSet<Name>,
}

impl Ledger {
    pub fn is_contended(&self, name: &Name) -> bool {
        self.contended.contains(name)
    }

    pub fn set_contended(&mut self, name: &Name, contended: bool) {
        if !contended {
            self.contended.remove(name);
        } else if self.contended.insert(name.clone()) && self.contended.len() > MAX_CONTENDED {
            self.contended.clear();
        }
    }
}

pub(super) struct OwnEntry {
    pub session: Arc<Session>,
    /// Its share of the session's load.
    pub weight: usize,
    pub progress: Progress,
    /// Ends the watch on the entry ahead.
    pub watch: Option<DropGuard>,
}

impl Drop for OwnEntry {
    fn drop(&mut self) {
        self.session.load.fetch_sub(self.weight, Ordering::Relaxed);
    }
}

#[derive(Clone, Default)]
pub(super) struct Progress {
    /// Unknown until the creation is answered.
    pub sequence: Option<i32>,
    /// Set once granted.
    pub number: Option<i64>,
    pub ahead: Option<Arc<Ahead>>,
}

impl Progress {
    /// Takes in a grant that the watch has made, or else rules one out. Otherwise: a check is sent,
    /// the watch grants one number, the offset is raised, and the check stores another.
    pub fn settle(&mut self) -> Self {
        let handed = self.ahead.as_ref().and_then(|ahead| *ahead.handed.get_or_init(|| None));
        self.number = self.number.or(handed);
        self.clone()
    }
}

/// The entry that a waiter watches.
pub(super) struct Ahead {
    pub node: Node,
    /// Whether it is known to have been first in the queue. If so, the waiter is first once it goes.
    pub leads: AtomicBool,
    /// Kept past the grant, as ending its watch early would cost a request.
    pub prospect: Option<Prospect>,
    /// The number that its leaving has granted the waiter, or `None` if an op came first.
    pub handed: OnceLock<Option<i64>>,
}

impl Ahead {
    pub fn new(node: Node, leads: bool, prospect: Option<Prospect>) -> Arc<Self> {
        Arc::new(Self { node, leads: leads.into(), prospect, handed: OnceLock::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::super::layout::Stem;
    use super::*;

    #[test]
    fn the_first_of_a_watch_and_an_op_decides_the_number() {
        let node = Node { stem: Stem { grant: 7.into(), lease: 9 }, sequence: 0 };
        let [early, late] = [(); 2].map(|()| Ahead::new(node, true, None));
        let op =
            |ahead: &Arc<Ahead>| Progress { ahead: Some(ahead.clone()), ..<_>::default() }.settle();
        early.handed.set(Some(5)).unwrap();
        assert_eq!((op(&early).number, op(&late).number), (Some(5), None));
        assert!(late.handed.set(Some(5)).is_err());
    }
}
