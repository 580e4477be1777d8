//! What the batcher has of each name.
//!
//! ```text
//! Free --> Locking --> Held: Unclaimed --> Claiming --> Ready <--> Busy
//!                                             '--> Settling --^
//! ```
//!
//! Any state can go back to `Free`, which gives up the grant or the place in the queue.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use lock_core::{Guard, Name};

use super::pace::{IDLE, SILENCE};
use super::tasks::Task;

pub type SlotId = usize;

/// Names one attempt on a slot's lock, so that news of an earlier one is ignored.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub slot: SlotId,
    attempt: u64,
}

pub struct Slot {
    pub name: Name,
    pub state: State,
    /// The walk in which it was last joined. Those of one walk are a wave.
    pub wave: u64,
    /// How many queued requests name it, parked ones included.
    pub demand: u32,
    /// When its latest batch ended, under any grant.
    pub last_use: Option<Duration>,
    /// What one walk over the queue has found, and which walk that was.
    pub mark: (u64, Mark),
    attempt: u64,
}

/// A note on a slot that lasts for one walk over the queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    None,
    /// A request that is not parked names it.
    Named,
    /// A request that is about to run names it.
    Needed,
    /// A blocked request may keep it.
    Reserved,
    /// It is in this one of the batches that are being formed.
    Taken(usize),
    /// An earlier request has to go first.
    Behind,
}

pub enum State {
    Free,
    Locking { since: Duration, queued: bool, _task: Task },
    Held(Grant),
}

pub struct Grant {
    pub guard: Arc<Guard>,
    pub granted: Duration,
    /// After this it serves no further batch.
    pub turn_ends: Duration,
    pub stage: Stage,
    /// When it reached that stage.
    pub since: Duration,
    pub commits: u64,
    /// Whether other processes are thought to use the name.
    pub shared: bool,
    /// Whether someone is known to be waiting for it.
    pub wanted: bool,
    /// Whether its name has been in two batches in quick succession.
    pub popular: bool,
    /// Once a batch has used it: the first arrival that was not yet queued at that time.
    pub first_use: Option<u64>,
    /// Waits to hear that it is wanted.
    pub listening: Option<Task>,
    /// Waits for its loss under a slow batch.
    pub watching: Option<Task>,
}

pub enum Stage {
    Unclaimed,
    /// It is in a claim with others, which waits for no fence.
    Claiming,
    /// That did not move its fence, so it is being claimed alone.
    Settling {
        _task: Task,
    },
    Ready,
    Busy,
}

impl Slot {
    pub fn is_free(&self) -> bool {
        matches!(self.state, State::Free)
    }

    pub fn grant(&self) -> Option<&Grant> {
        if let State::Held(grant) = &self.state { Some(grant) } else { None }
    }

    pub fn grant_mut(&mut self) -> Option<&mut Grant> {
        if let State::Held(grant) = &mut self.state { Some(grant) } else { None }
    }

    /// Since when it has been waiting for others, or for a server that is silent.
    pub fn blocked(&self, now: Duration) -> Option<Duration> {
        match self.state {
            State::Locking { since, queued: true, .. }
            | State::Held(Grant { since, stage: Stage::Settling { .. }, .. }) => Some(since),
            State::Locking { since, .. }
            | State::Held(Grant { since, stage: Stage::Claiming, .. }) => {
                (now.saturating_sub(since) >= SILENCE).then_some(since)
            }
            State::Free | State::Held(_) => None,
        }
    }

    /// Since when it has been in a batch.
    pub fn busy(&self) -> Option<Duration> {
        self.grant().filter(|grant| matches!(grant.stage, Stage::Busy)).map(|grant| grant.since)
    }

    pub fn was_used_lately(&self, now: Duration) -> bool {
        self.last_use.is_some_and(|at| now.saturating_sub(at) < IDLE)
    }

    pub fn mark(&self, walk: u64) -> Mark {
        if self.mark.0 == walk { self.mark.1 } else { Mark::None }
    }

    pub fn raise_mark(&mut self, walk: u64, mark: Mark) {
        self.mark = (walk, self.mark(walk).max(mark));
    }
}

impl Grant {
    pub fn new(guard: Guard, shared: bool, now: Duration, turn: Duration) -> Self {
        // Most of a `max_hold` is left to the last batch.
        let turn = guard.max_hold().map_or(turn, |max_hold| turn.min(max_hold / 16));
        Self {
            guard: Arc::new(guard),
            granted: now,
            turn_ends: now.saturating_add(turn),
            stage: Stage::Unclaimed,
            since: now,
            commits: 0,
            shared,
            wanted: false,
            popular: false,
            first_use: None,
            listening: None,
            watching: None,
        }
    }

    /// Whether it is neither being claimed nor in a batch.
    pub fn is_idle(&self) -> bool {
        matches!(self.stage, Stage::Unclaimed | Stage::Ready)
    }

    /// Whether this request came before the grant's first batch.
    pub fn was_awaited_by(&self, arrival: u64) -> bool {
        self.first_use.is_none_or(|later| arrival < later)
    }

    pub fn enter(&mut self, stage: Stage, now: Duration) {
        (self.stage, self.since) = (stage, now);
    }
}

/// Requests refer to slots by number, so that a walk over the queue hashes no name.
#[derive(Default)]
pub struct Slots {
    slots: slab::Slab<Slot>,
    by_name: HashMap<Name, SlotId>,
    attempts: u64,
}

impl Slots {
    /// The slot of `name`, with one more request that names it.
    pub fn demand(&mut self, name: &Name) -> SlotId {
        let id = self.by_name.get(name).copied().unwrap_or_else(|| {
            let (name, state, mark) = (name.clone(), State::Free, (0, Mark::None));
            let slot = Slot { name, state, wave: 0, demand: 0, last_use: None, mark, attempt: 0 };
            let id = self.slots.insert(slot);
            self.by_name.insert(self.slots[id].name.clone(), id);
            id
        });
        self.slots[id].demand += 1;
        id
    }

    pub fn remove(&mut self, id: SlotId) {
        self.by_name.remove(&self.slots.remove(id).name);
    }

    pub fn get(&self, id: SlotId) -> Option<&Slot> {
        self.slots.get(id)
    }

    pub fn ids(&self) -> Vec<SlotId> {
        self.slots.iter().map(|(id, _)| id).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn ticket(&self, slot: SlotId) -> Ticket {
        Ticket { slot, attempt: self.slots[slot].attempt }
    }

    /// Starts a new attempt on a slot's lock.
    pub fn next_ticket(&mut self, slot: SlotId) -> Ticket {
        self.attempts += 1;
        self.slots[slot].attempt = self.attempts;
        self.ticket(slot)
    }

    /// The slot, if it is still at that attempt.
    pub fn current(&mut self, Ticket { slot, attempt }: Ticket) -> Option<&mut Slot> {
        let slot = self.slots.get_mut(slot)?;
        (slot.attempt == attempt && !slot.is_free()).then_some(slot)
    }
}

impl Index<SlotId> for Slots {
    type Output = Slot;

    fn index(&self, id: SlotId) -> &Slot {
        &self.slots[id]
    }
}

impl IndexMut<SlotId> for Slots {
    fn index_mut(&mut self, id: SlotId) -> &mut Slot {
        &mut self.slots[id]
    }
}
