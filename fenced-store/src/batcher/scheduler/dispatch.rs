//! One walk over the queue, in order of arrival: lock what is free, claim what is granted, and form
//! batches of the requests that have all their names.

use lock_core::Name;

use super::queue::Queued;
use super::slots::{Mark, SlotId, Stage, State};
use super::{Scheduler, knob};
use crate::batcher::Handler;
use crate::batcher::job::JobOf;
use crate::{Database, Error, ErrorKind};

/// How far a request has come, which is as far as the slowest of its names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    /// Later requests may pass it.
    Blocked,
    Locking,
    Claiming,
    /// A name is in the batch before.
    Next,
    Ready,
}

/// What becomes of a request after the walk.
#[derive(Clone, Copy)]
enum Fate {
    Stay,
    Park(SlotId),
    Run(usize),
}

/// A batch that is being formed.
#[derive(Default)]
struct Plan {
    slots: Vec<SlotId>,
    requests: usize,
}

impl<DB: Database, H: Handler<DB, E>, E: From<Error> + Send + 'static> Scheduler<DB, H, E> {
    pub(super) fn dispatch(&mut self) {
        self.walks += 1;
        let (mut active, grace) = (std::mem::take(&mut self.queue.active), self.pace.grace());
        let may_claim = self.claiming.is_none_or(|since| self.age(since) >= grace);
        // A batch that takes far longer than the others must not hold up other names.
        let running = self.running.iter().filter(|since| self.age(**since) < grace).count();
        let may_run =
            !H::MIXED || running < knob("LANES", self.shared.settings.parallel as u32) as usize;

        let (mut plans, mut unclaimed, mut almost) = (Vec::new(), Vec::new(), 0);
        let mut fates = Vec::with_capacity(active.len());
        for queued in &mut active {
            let mut fate = self.stalled(queued).map_or(Fate::Stay, Fate::Park);
            let progress = match fate {
                Fate::Park(_) => Progress::Blocked,
                _ => self.advance(queued, may_claim.then_some(&mut unclaimed)),
            };
            almost += usize::from(progress == Progress::Claiming);
            if knob("WAITLOCK", 0) == 1 {
                almost += usize::from(progress == Progress::Locking);
            }
            if knob("WAITNEXT", 0) == 1 {
                almost += usize::from(progress == Progress::Next);
            }
            if progress == Progress::Ready && may_run && !queued.job.is_withdrawn() {
                fate = self.place(&queued.slots, &mut plans).map_or(Fate::Stay, Fate::Run);
            }
            if progress == Progress::Blocked {
                queued.blocked_since.get_or_insert(self.now);
            } else if matches!(fate, Fate::Stay) {
                let walk = self.walks;
                queued.slots.iter().for_each(|&id| self.slots[id].raise_mark(walk, Mark::Behind));
            }
            fates.push(fate);
        }
        unclaimed.chunks(Name::MAX_PER_CALL).for_each(|ids| self.claim(ids));

        // A set is handed over a name at a time. A batch of the first few requests would make all
        // the others, which are one round trip behind, wait for it.
        let is_early = |plan: &Plan| plan.requests < almost.min(self.shared.settings.max_batch);
        let claim_is_near = self.claiming.is_some_and(|since| self.age(since) < grace)
            || knob("WAITLOCK", 0) + knob("WAITNEXT", 0) > 0;
        if H::MIXED && claim_is_near && plans.first().is_some_and(is_early) {
            plans.clear();
        }
        let mut batches: Vec<_> = plans.into_iter().map(|plan| (plan.slots, Vec::new())).collect();
        self.queue.active.reserve(active.len());
        for (queued, fate) in active.into_iter().zip(fates) {
            match fate {
                Fate::Run(batch) if batch < batches.len() => {
                    batches[batch].1.push(self.dismiss(queued));
                }
                Fate::Park(on) => self.park(on, queued),
                Fate::Run(_) | Fate::Stay => self.queue.active.push(queued),
            }
        }
        batches.into_iter().for_each(|(slots, jobs)| self.run_batch(slots, jobs));
    }

    /// The first of a request's names that has been blocked for longer than it will wait.
    fn stalled<J>(&self, queued: &Queued<J>) -> Option<SlotId> {
        let (grace, patience) = (self.pace.grace(), self.pace.patience(queued.times_parked));
        let is_stalled = |id: &SlotId| {
            self.slots[*id].blocked(self.now, grace).is_some_and(|at| self.age(at) >= patience)
        };
        queued.slots.iter().copied().find(is_stalled)
    }

    /// Starts locking the names that a request lacks. Once it has all, it adds those that need a
    /// claim to `unclaimed`.
    fn advance<J>(&mut self, queued: &Queued<J>, unclaimed: Option<&mut Vec<SlotId>>) -> Progress {
        let (mut progress, grace) = (Progress::Ready, self.pace.grace());
        for &id in &queued.slots {
            let slot = &self.slots[id];
            progress = progress.min(match &slot.state {
                _ if slot.blocked(self.now, grace).is_some() => Progress::Blocked,
                State::Locking { .. } => Progress::Locking,
                State::Held(grant) => match grant.stage {
                    Stage::Ready => Progress::Ready,
                    Stage::Busy => Progress::Next,
                    _ => Progress::Claiming,
                },
                State::Free => {
                    self.lock(id);
                    Progress::Locking
                }
            });
        }
        if let Some(unclaimed) = unclaimed.filter(|_| progress == Progress::Claiming) {
            for &id in &queued.slots {
                let grant = self.slots[id].grant_mut();
                if let Some(grant) = grant.filter(|it| matches!(it.stage, Stage::Unclaimed)) {
                    grant.enter(Stage::Claiming, self.now);
                    unclaimed.push(id);
                }
            }
        }
        progress
    }

    /// Adds a request whose names are ready to a batch, if it is its turn and there is room.
    fn place(&mut self, ids: &[SlotId], plans: &mut Vec<Plan>) -> Option<usize> {
        let walk = self.walks;
        let batch = match self.slots[*ids.first()?].mark(walk) {
            _ if H::MIXED => 0,
            Mark::Taken(batch) if plans[batch].slots == ids => batch,
            _ => plans.len(),
        };
        let mut new = Vec::new();
        for &id in ids {
            match self.slots[id].mark(walk) {
                Mark::None => new.push(id),
                mark if mark == Mark::Taken(batch) => {}
                _ => return None,
            }
        }
        // A grant can have run out since it was last looked at, as in a pause of this process.
        let is_lost = |id: &&SlotId| self.slots[**id].grant().is_none_or(|it| !it.guard.is_held());
        let lost: Vec<_> = new.iter().filter(is_lost).copied().collect();
        if !lost.is_empty() {
            lost.into_iter().for_each(|id| self.lock(id));
            return None;
        }
        if batch == plans.len() {
            plans.push(Plan::default());
        }
        let plan = &mut plans[batch];
        if plan.requests >= self.shared.settings.max_batch
            || plan.slots.len() + new.len() > Name::MAX_PER_CALL
        {
            return None;
        }
        new.iter().for_each(|&id| self.slots[id].raise_mark(walk, Mark::Taken(batch)));
        plan.slots.extend(new);
        plan.requests += 1;
        Some(batch)
    }

    /// Some room is never given to parked requests, or one blocked name could fill it all.
    fn park(&mut self, on: SlotId, queued: Queued<JobOf<DB, H, E>>) {
        let capacity = self.shared.settings.capacity;
        if self.queue.parked() < capacity - capacity / 8 {
            return self.queue.park(on, queued);
        }
        let message = format!("too many requests are waiting, as for {:?}", self.slots[on].name);
        self.dismiss(queued).fail(&Error::new(ErrorKind::Busy, message));
    }
}
