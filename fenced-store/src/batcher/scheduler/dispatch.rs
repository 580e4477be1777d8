//! One walk over the queue, in order of arrival: lock what is free, claim what is granted, and form
//! batches of the requests that have all their names.

use lock_core::Name;

use super::Scheduler;
use super::gates::Standing;
use super::pace::SILENCE;
use super::queue::Queued;
use super::slots::{Grant, Mark, SlotId, Stage, State};
use crate::batcher::Handler;
use crate::batcher::job::JobOf;
use crate::{Database, Error, ErrorKind};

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
        let mut active = std::mem::take(&mut self.queue.active);
        let standings: Vec<_> = active.iter().map(|queued| self.standing(queued)).collect();
        let gates = self.gates(active.iter().zip(&standings));

        let (mut plans, mut unclaimed) = (Vec::new(), Vec::new());
        let mut wave_room = if gates.lock { Name::MAX_PER_CALL } else { 0 };
        let mut fates = Vec::with_capacity(active.len());
        for (queued, standing) in active.iter_mut().zip(standings) {
            let mut fate = Fate::Stay;
            match standing {
                Standing::Stalled(on) => fate = Fate::Park(on),
                Standing::Blocked(_) | Standing::Unlocked if wave_room > 0 => {
                    self.lock_all(queued, &mut wave_room)
                }
                Standing::Claiming if gates.claim => {
                    self.note_unclaimed(&queued.slots, &mut unclaimed)
                }
                Standing::Ready if gates.run && !queued.job.is_withdrawn() => {
                    fate = self.place(&queued.slots, &mut plans).map_or(Fate::Stay, Fate::Run);
                }
                _ => {}
            }
            queued.was_next |= standing == Standing::Next;
            if matches!(standing, Standing::Blocked(_)) {
                queued.was_blocked = true;
            } else if matches!(fate, Fate::Stay) {
                let walk = self.walks;
                queued.slots.iter().for_each(|&id| self.slots[id].raise_mark(walk, Mark::Behind));
            }
            fates.push(fate);
        }
        unclaimed.chunks(Name::MAX_PER_CALL).for_each(|ids| self.claim(ids));

        let mut batches: Vec<_> = plans.into_iter().map(|plan| (plan.slots, Vec::new())).collect();
        self.queue.active.reserve(active.len());
        for (queued, fate) in active.into_iter().zip(fates) {
            match fate {
                Fate::Run(batch) => {
                    batches[batch].1.push(self.dismiss(queued));
                }
                Fate::Park(on) => self.park(on, queued),
                Fate::Stay => self.queue.active.push(queued),
            }
        }
        batches.into_iter().for_each(|(slots, jobs)| self.run_batch(slots, jobs));
    }

    fn standing<J>(&self, queued: &Queued<J>) -> Standing {
        let patience = self.patience.of(&queued.parks, self.pace.patience(), self.now);
        let of_slot = |&id: &SlotId| {
            let slot = &self.slots[id];
            match (slot.blocked(self.now), slot.busy(), &slot.state) {
                (Some(since), ..) | (_, Some(since), _) if self.age(since) >= patience => {
                    Standing::Stalled(id)
                }
                (Some(since), ..) => Standing::Blocked(since),
                (_, Some(_), _) => Standing::Next,
                (.., State::Free) => Standing::Unlocked,
                (.., State::Locking { .. }) => Standing::Locking,
                (.., State::Held(Grant { stage: Stage::Ready, .. })) => Standing::Ready,
                (.., State::Held(_)) => Standing::Claiming,
            }
        };
        queued.slots.iter().map(of_slot).min().unwrap_or(Standing::Ready)
    }

    /// Adds a request to the wave, which is no larger than one batch and one request to the server.
    fn lock_all<J>(&mut self, queued: &Queued<J>, room: &mut usize) {
        let free = queued.slots.iter().filter(|id| self.slots[**id].is_free());
        let Some(left) = room.checked_sub(free.count()) else { return *room = 0 };
        *room = left;
        for &id in &queued.slots {
            if self.slots[id].is_free() {
                self.lock(id);
            }
        }
    }

    fn note_unclaimed(&mut self, ids: &[SlotId], unclaimed: &mut Vec<SlotId>) {
        for &id in ids {
            let grant = self.slots[id].grant_mut();
            if let Some(grant) = grant.filter(|it| matches!(it.stage, Stage::Unclaimed)) {
                grant.enter(Stage::Claiming, self.now);
                unclaimed.push(id);
            }
        }
    }

    /// Adds a request whose names are ready to a batch, if it is its turn and there is room.
    fn place(&mut self, ids: &[SlotId], plans: &mut Vec<Plan>) -> Option<usize> {
        let (walk, most) = (self.walks, self.shared.fenced.store().storage.max_names());
        let batch = match self.slots[*ids.first()?].mark(walk) {
            _ if H::MIXED && most > 1 => 0,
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
        // A request with too many names of its own runs alone, and the store tells it why not.
        if plan.requests >= self.shared.settings.max_batch
            || (plan.requests > 0 && plan.slots.len() + new.len() > most)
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
        if self.queue.parked() < (capacity - capacity.div_ceil(8)).max(1) {
            if queued.was_blocked {
                self.patience.ran_out(&queued.parks, self.pace.patience(), self.now);
            }
            return self.queue.park(on, queued, self.now);
        }
        // A batch that is merely slow takes them all next.
        if self.slots[on].busy().is_some_and(|since| self.age(since) < SILENCE) {
            return self.queue.active.push(queued);
        }
        let message = format!("too many requests are waiting, as for {:?}", self.slots[on].name);
        self.dismiss(queued).fail(&Error::new(ErrorKind::Busy, message));
    }
}
