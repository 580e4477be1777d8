//! What a lease remembers of its entries, to spare the server questions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio_util::sync::DropGuard;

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
