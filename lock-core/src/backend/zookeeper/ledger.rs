//! What a lease remembers of its entries, to spare the server questions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio_util::sync::DropGuard;

use super::layout::Node;
use super::session::Session;
use crate::{GrantId, Name};

const MAX_CROWDED: usize = 1024;

#[derive(Default)]
pub(super) struct Ledger {
    /// From before an entry's creation is sent until its removal is confirmed.
    pub entries: HashMap<GrantId, Entry>,
    /// Names that others were lately seen to want. A wrong guess costs one round trip.
    crowded: HashSet<Name>,
}

impl Ledger {
    pub fn is_crowded(&self, name: &Name) -> bool {
        self.crowded.contains(name)
    }

    pub fn set_crowded(&mut self, name: &Name, crowded: bool) {
        if !crowded {
            self.crowded.remove(name);
        } else if self.crowded.insert(name.clone()) && self.crowded.len() > MAX_CROWDED {
            self.crowded.clear();
        }
    }
}

pub(super) struct Entry {
    pub session: Arc<Session>,
    /// Its share of the session's load.
    pub weight: usize,
    pub progress: Progress,
    /// Ends the watch on the entry ahead.
    pub watch: Option<DropGuard>,
}

impl Drop for Entry {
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

/// The entry that a waiter watches.
pub(super) struct Ahead {
    pub node: Node,
    /// Whether it is known to have been first in the queue. If so, the waiter is first once it goes.
    pub leads: AtomicBool,
}

impl Ahead {
    pub fn new(node: Node, leads: bool) -> Arc<Self> {
        Arc::new(Self { node, leads: leads.into() })
    }
}
