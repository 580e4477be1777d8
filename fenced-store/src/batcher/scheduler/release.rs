//! When a grant goes.
//!
//! Names are not taken in order, so A can have "a" and wait for "b" while B has "b" and waits for
//! "a". That ends because a blocked request keeps a name that others want in two cases alone:
//!
//! - The grant is new. The rest of its set is probably on its way.
//! - The name comes before all that the request lacks, which is the order of `lock_all`. So B lets
//!   go and A goes on. It is also how a request for several busy names comes to have them all.
//!
//! Neither lasts: a grant is new for a moment, and a request that stays blocked is parked.

use std::time::Duration;

use super::Scheduler;
use super::pace::{IDLE, SWEEP};
use super::slots::{Grant, Mark, SlotId, Stage, State};
use crate::batcher::Handler;
use crate::{Database, Error};

enum Verdict {
    Release,
    /// Keep it, and look again at the next news.
    Await,
    /// The same, and find out whether it is wanted.
    Listen,
    /// Keep it until it is wanted, or a sweep finds it unused.
    Rest,
}

impl<DB: Database, H: Handler<DB, E>, E: From<Error> + Send + 'static> Scheduler<DB, H, E> {
    /// Finds what no event announces: the passing of time. Returns whether any slot still has a use
    /// for the clock.
    pub(super) fn sweep_slots(&mut self) -> bool {
        let mut timed = false;
        for id in self.slots.ids() {
            let slot = &self.slots[id];
            match &slot.state {
                State::Held(Grant { stage: Stage::Busy, since, .. }) => {
                    match self.age(*since) >= SWEEP {
                        true => self.watch_for_loss(id),
                        false => timed = true,
                    }
                    continue;
                }
                State::Held(Grant { stage: Stage::Unclaimed | Stage::Ready, .. }) => {
                    self.to_review.push(id);
                }
                _ if slot.demand > 0 => continue,
                State::Held(_) | State::Locking { .. } => self.free(id),
                // It is remembered for a while, to see whether its name is a busy one.
                State::Free if !self.shared.is_closed() && slot.was_used_lately(self.now) => {}
                State::Free => self.slots.remove(id),
            }
            timed = true;
        }
        timed
    }

    pub(super) fn review(&mut self) {
        if self.to_review.is_empty() {
            return;
        }
        let walk = self.mark_claims_of_requests();
        let mut ids = std::mem::take(&mut self.to_review);
        ids.sort_unstable();
        ids.dedup();
        ids.retain(|&id| {
            let Some(verdict) = self.judge(id, walk) else { return false };
            match verdict {
                Verdict::Release => self.free(id),
                Verdict::Await => {}
                Verdict::Listen | Verdict::Rest => self.listen(id),
            }
            matches!(verdict, Verdict::Await | Verdict::Listen)
        });
        self.to_review = ids;
    }

    /// Marks each slot with the most that any request asks of it.
    fn mark_claims_of_requests(&mut self) -> u64 {
        self.walks += 1;
        let (now, grace) = (self.now, self.pace.grace());
        for queued in &self.queue.active {
            let is_coming = queued.slots.iter().all(|&id| {
                let slot = &self.slots[id];
                slot.blocked(now, grace).is_none()
                    && slot.grant().is_none_or(|grant| self.serves(grant, queued.arrival))
            });
            let mut is_owed = queued.blocked_since.is_some_and(|at| self.age(at) >= grace);
            for &id in &queued.slots {
                let slot = &mut self.slots[id];
                is_owed &= slot.grant().is_some();
                let mark = if is_coming { Mark::Needed } else { Mark::Named };
                slot.raise_mark(self.walks, if is_owed { Mark::Reserved } else { mark });
            }
        }
        self.walks
    }

    /// Whether a grant will still be there for this request. One of a shared name serves those that
    /// were waiting when its first batch began.
    fn serves(&self, grant: &Grant, arrival: u64) -> bool {
        grant.first_use.is_none_or(|later| {
            !grant.wanted && !self.is_old(grant) && (!grant.shared || arrival < later)
        })
    }

    /// `None` for a slot that has no grant, or one that is being claimed or used.
    fn judge(&mut self, id: SlotId, walk: u64) -> Option<Verdict> {
        let slot = self.slots.get(id)?;
        let grant =
            slot.grant().filter(|it| matches!(it.stage, Stage::Unclaimed | Stage::Ready))?;
        let mark = slot.mark(walk);
        if grant.first_use.is_none() {
            return Some(match mark {
                _ if slot.demand == 0 => Verdict::Release,
                Mark::Needed | Mark::Reserved => Verdict::Await,
                _ if self.age(grant.granted) < self.pace.grace() => Verdict::Await,
                Mark::Named if !grant.shared && !grant.wanted => Verdict::Listen,
                _ => Verdict::Release,
            });
        }
        Some(match mark {
            _ if self.is_old(grant) => Verdict::Release,
            Mark::Reserved => Verdict::Listen,
            _ if grant.wanted => Verdict::Release,
            Mark::Needed => Verdict::Listen,
            _ if grant.shared => Verdict::Release,
            Mark::Named => Verdict::Listen,
            _ if self.shared.is_closed() => Verdict::Release,
            _ if self.age(grant.since) >= IDLE => {
                self.keeping.left_unused();
                Verdict::Release
            }
            _ if grant.popular || grant.listening.is_some() || self.keeping.pays_well() => {
                Verdict::Rest
            }
            _ => Verdict::Release,
        })
    }

    /// Whether a grant's turn is over. Most of a `max_hold` is left to its last batch.
    fn is_old(&self, grant: &Grant) -> bool {
        let limit = grant.guard.max_hold().map_or(Duration::MAX, |max_hold| max_hold / 16);
        self.age(grant.granted) >= self.shared.settings.turn.min(limit)
    }

    pub(super) fn age(&self, since: Duration) -> Duration {
        self.now.saturating_sub(since)
    }
}
