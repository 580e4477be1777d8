//! Whether a step starts now, or with more requests in a moment.
//!
//! A step costs nearly as much for one request as for thirty. So it waits for a step that is already
//! on its way, here or in the process whose turn it is. With none on its way, every gate is open.

use std::time::Duration;

use super::Scheduler;
use super::pace::OVERLAP_AFTER;
use super::queue::Queued;
use super::slots::SlotId;
use crate::batcher::Handler;
use crate::{Database, Error};

/// So many blocked requests mean that a set of names is about to be handed over.
const CROWD: usize = 8;

/// How far a request has come, which is as far as the slowest of its names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// This name has been blocked for longer than the request keeps its others.
    Stalled(SlotId),
    /// A name has been blocked since then. Later requests may pass it.
    Blocked(Duration),
    /// A name is yet to be asked for.
    Unlocked,
    Locking,
    Claiming,
    /// A name is in the batch before.
    Next,
    Ready,
}

pub struct Gates {
    pub lock: bool,
    pub claim: bool,
    pub run: bool,
}

/// How many requests stand where.
#[derive(Default)]
struct Census {
    /// Those for several names that were lately blocked, and have joined all their queues.
    waiting: usize,
    unlocked: usize,
    locking: usize,
    claiming: usize,
    claimed: usize,
}

impl<DB: Database, H: Handler<DB, E>, E: From<Error> + Send + 'static> Scheduler<DB, H, E> {
    pub(super) fn gates<'a, J: 'a>(
        &mut self,
        queue: impl Iterator<Item = (&'a Queued<J>, &'a Standing)>,
    ) -> Gates {
        let is_claiming = self.claiming.is_some_and(|since| self.is_recent(since));
        // A join has to follow the release of its name, which would split the wave.
        let is_releasing = self.releasing.is_some_and(|since| self.is_recent(since));
        if !H::MIXED {
            return Gates { lock: !is_releasing, claim: !is_claiming, run: true };
        }

        let Census { waiting, unlocked, locking, claiming, claimed } = self.census(queue);
        let plenty = self.shared.settings.max_batch.div_ceil(4);

        // Processes that take turns at a set have to take it whole. A batch of the few requests that
        // need little of it would put their callers out of step, and their next joins would cross
        // with those of others.
        if waiting >= CROWD {
            self.crowded = Some(self.now);
        }
        let takes_turns = self.crowded.is_some_and(|since| self.is_recent(since));
        let awaits_set = takes_turns && waiting > 0 && !self.is_in_the_way;

        let is_preparing = locking > 0 || is_claiming;
        let claim_is_late = self.claiming.is_some() && !is_claiming;
        let following = locking + if claim_is_late { 0 } else { claiming };
        let is_running = self.running.iter().any(|since| self.age(*since) < OVERLAP_AFTER);
        Gates {
            lock: !is_releasing && (!is_preparing || unlocked >= plenty),
            claim: !is_claiming && !awaits_set,
            run: !awaits_set && (claimed >= plenty || !is_running && claimed >= following),
        }
    }

    fn census<'a, J: 'a>(
        &self,
        queue: impl Iterator<Item = (&'a Queued<J>, &'a Standing)>,
    ) -> Census {
        let is_free = |id: &SlotId| self.slots[*id].is_free();
        let mut census = Census::default();
        for (Queued { slots, since, .. }, standing) in queue {
            match *standing {
                Standing::Stalled(_) => {}
                Standing::Blocked(_) if slots.iter().any(is_free) => census.unlocked += 1,
                Standing::Blocked(since) => {
                    census.waiting += usize::from(slots.len() > 1 && self.is_recent(since));
                }
                Standing::Unlocked => census.unlocked += 1,
                Standing::Locking => census.locking += usize::from(self.is_recent(*since)),
                Standing::Claiming => census.claiming += 1,
                Standing::Next | Standing::Ready => census.claimed += 1,
            }
        }
        census
    }

    /// What takes far longer than usual holds up nothing else.
    fn is_recent(&self, since: Duration) -> bool {
        self.age(since) < self.pace.grace()
    }
}
