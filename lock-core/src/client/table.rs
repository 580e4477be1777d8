//! The entries of one lease, and the ops that they still need. No I/O and no clock.

use std::collections::hash_map::Entry as Slot;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use super::cell::{Cell, State};
use super::grant::report_loss;
use crate::backend::{Action, Op, Reply};
use crate::{Error, GrantId, Name};

/// Keeps a back end that asks for an immediate recheck from spinning.
const MIN_RECHECK: Duration = Duration::from_millis(1);

/// Its order is the same in every run, so that a simulation replays.
type Map<K, V> = HashMap<K, V, BuildHasherDefault<DefaultHasher>>;

#[derive(Default)]
pub(super) struct Table {
    entries: Map<GrantId, Entry>,
    /// Only names with ops to send or entries that wait. A lock that is merely held has none.
    lines: Map<Name, Line>,
    /// The lines that have an op to send and none in flight, oldest first.
    ready: VecDeque<Name>,
    arrivals: u64,
    /// How many ops the server has carried out.
    answers: u64,
    /// While the server is listing the lease's entries, those that have gone meanwhile.
    departed: Option<BTreeSet<GrantId>>,
    ended: bool,
}

struct Entry {
    cell: Arc<Cell>,
    arrival: u64,
    /// The op to send next.
    next: Option<Action>,
    /// Whether the server may know of it.
    sent: bool,
    /// Whether it is to be removed.
    abandoned: bool,
    /// Whether it held the lock when its latest op was sent.
    held_when_asked: bool,
    /// Whether its release has been sent.
    releasing: bool,
}

/// One name's traffic. A single op per name is in flight, which keeps each entry's ops in order.
#[derive(Default)]
struct Line {
    todo: VecDeque<GrantId>,
    /// Set while the name is in `ready`, in flight, or resting after a failure.
    busy: bool,
    /// By arrival, each with its polling interval.
    waiters: BTreeMap<u64, (Arc<Cell>, Duration)>,
}

impl Table {
    pub fn add(&mut self, cell: Arc<Cell>, action: Action) {
        if self.ended {
            return cell.set(State::Gone);
        }
        self.arrivals += 1;
        let (grant, arrival, ghost) = (cell.grant, self.arrivals, action == Action::Release);
        let (sent, abandoned) = (ghost, ghost);
        let entry = Entry {
            cell,
            arrival,
            next: None,
            sent,
            abandoned,
            held_when_asked: false,
            releasing: false,
        };
        self.entries.insert(grant, entry);
        self.schedule(grant, action);
    }

    /// Gives up an entry, whatever its state.
    pub fn abandon(&mut self, grant: GrantId) {
        let Some(entry) = self.entries.get_mut(&grant).filter(|entry| !entry.abandoned) else {
            return;
        };
        entry.abandoned = true;
        if !entry.sent {
            return self.forget(grant);
        }
        if !matches!(entry.cell.state(), State::Failed(_)) {
            entry.cell.set(State::Releasing);
        }
        self.stop_waiting(grant);
        self.schedule(grant, Action::Release);
    }

    /// Asks the server about an entry. If its creation is in flight, the question follows it.
    pub fn check(&mut self, grant: GrantId) {
        if self.entries.get(&grant).is_some_and(|e| e.sent && !e.abandoned && e.next.is_none()) {
            self.schedule(grant, Action::Check);
        }
    }

    pub fn check_oldest_waiters(&mut self) {
        let oldest = self.lines.values().filter_map(|line| line.waiters.values().next());
        for grant in oldest.map(|(cell, _)| cell.grant).collect::<Vec<_>>() {
            self.check(grant);
        }
    }

    pub fn grant(&mut self, grant: GrantId, number: i64) {
        if let Some(entry) = self.entries.get(&grant).filter(|entry| !entry.abandoned)
            && matches!(entry.cell.state(), State::Pending | State::Waiting { .. })
        {
            entry.cell.set(State::Held(number));
            self.stop_waiting(grant);
        }
    }

    pub fn answers(&self) -> u64 {
        self.answers
    }

    /// The answers so far, unless the entry's release has already been sent.
    pub fn answers_before_release(&self, grant: GrantId) -> Option<u64> {
        self.entries.get(&grant).filter(|entry| !entry.releasing).map(|_| self.answers)
    }

    /// To be called before the server is asked for the list that [`reconcile`](Self::reconcile) takes.
    pub fn expect_list(&mut self) {
        self.departed = Some(BTreeSet::new());
    }

    /// Compares the table with the server's list, which may be a moment out of date. So a missing
    /// entry is only checked; and an unknown one is safe to release, as grant ids are never reused.
    pub fn reconcile(&mut self, listed: Option<Vec<(Name, GrantId)>>) {
        let (Some(departed), Some(listed)) = (self.departed.take(), listed) else { return };
        let present: BTreeSet<_> = listed.iter().map(|(_, grant)| *grant).collect();
        let missing = self.entries.keys().filter(|grant| !present.contains(grant));
        for grant in missing.copied().collect::<Vec<_>>() {
            self.check(grant);
        }
        for (name, grant) in listed {
            if !self.entries.contains_key(&grant) && !departed.contains(&grant) {
                self.add(Cell::new(name, grant), Action::Release);
            }
        }
    }

    /// The next batch to send. Each of its names stays busy until [`resume`](Self::resume).
    pub fn take(&mut self, most: usize) -> Vec<Op> {
        let mut ops = Vec::with_capacity(most.min(self.ready.len()));
        while ops.len() < most
            && let Some(name) = self.ready.pop_front()
        {
            match self.next_op(&name) {
                Some((grant, action)) => ops.push(Op::new(action, name, grant)),
                None => self.resume(&name),
            }
        }
        ops
    }

    /// Records the answer to an op.
    pub fn apply(&mut self, &Op { action, ref name, grant, .. }: &Op, reply: Reply) {
        let creating = matches!(action, Action::Join | Action::Try);
        if let (Reply::Failed(error), false) = (&reply, creating) {
            self.fail_unsent(name, error);
        }
        self.answers += u64::from(!matches!(reply, Reply::Failed(_) | Reply::Again));
        let Some(entry) = self.entries.get_mut(&grant) else { return };
        match reply {
            Reply::Absent => {
                if entry.cell.is_held() {
                    report_loss(&entry.cell.name, "removed");
                }
                self.forget(grant);
            }
            Reply::Again if creating && entry.abandoned => self.forget(grant),
            _ if entry.abandoned => self.schedule(grant, Action::Release),
            Reply::Granted(number) => self.grant(grant, number),
            // The server has gone back in time, as in a failover, and someone else is ahead.
            Reply::Waiting { .. } if entry.held_when_asked => {
                report_loss(&entry.cell.name, "displaced");
                self.abandon(grant);
            }
            // A pushed grant can overtake the reply, and settles what that leaves open.
            Reply::Waiting { .. } if entry.cell.is_held() => {}
            Reply::Failed(_) if creating && entry.cell.is_held() => {}
            Reply::Waiting { recheck } => self.start_waiting(grant, recheck.max(MIN_RECHECK)),
            Reply::Failed(error) if creating => {
                entry.cell.set(State::Failed(error));
                self.abandon(grant);
            }
            Reply::Again | Reply::Failed(_) => {
                entry.next = Some(action);
                entry.sent = !creating;
                self.lines.entry(name.clone()).or_default().todo.push_front(grant);
            }
        }
    }

    /// Lets the next op of `name` go.
    pub fn resume(&mut self, name: &Name) {
        let Some(line) = self.lines.get_mut(name) else { return };
        line.busy = !line.todo.is_empty();
        if line.busy {
            self.ready.push_back(name.clone());
        } else if line.waiters.is_empty() {
            self.lines.remove(name);
        }
    }

    /// Ends every entry, and returns the names that were held.
    pub fn end(&mut self) -> Vec<Name> {
        let ended = std::mem::replace(self, Self { ended: true, ..Self::default() });
        let mut held = Vec::new();
        for Entry { cell, .. } in ended.entries.into_values() {
            held.extend(cell.is_held().then(|| cell.name.clone()));
            cell.set(State::Gone);
        }
        held
    }

    fn schedule(&mut self, grant: GrantId, action: Action) {
        let Some(entry) = self.entries.get_mut(&grant) else { return };
        entry.next = Some(action);
        let line = self.lines.entry(entry.cell.name.clone()).or_default();
        match action {
            Action::Join | Action::Try => line.todo.push_back(grant),
            // A hand-off must not wait for a crowd of newcomers.
            Action::Release => line.todo.push_front(grant),
            // Nor may a waiter that polls faster than the server answers keep the line to itself.
            Action::Check => line.todo.insert(line.todo.len().min(1), grant),
        }
        if !std::mem::replace(&mut line.busy, true) {
            self.ready.push_back(entry.cell.name.clone());
        }
    }

    fn next_op(&mut self, name: &Name) -> Option<(GrantId, Action)> {
        let line = self.lines.get_mut(name)?;
        // `todo` may list entries that have since gone or been served.
        while let Some(grant) = line.todo.pop_front() {
            if let Some(entry) = self.entries.get_mut(&grant)
                && let Some(action) = entry.next.take()
            {
                entry.sent = true;
                entry.held_when_asked = entry.cell.is_held();
                entry.releasing = action == Action::Release;
                return Some((grant, action));
            }
        }
        None
    }

    /// A failed check or release is retried ahead of newcomers for as long as the outage lasts, so
    /// they share its error. Otherwise they would wait, unaware of it, until the lease ran out.
    fn fail_unsent(&mut self, name: &Name, error: &Error) {
        let Some(line) = self.lines.get_mut(name) else { return };
        line.todo.retain(|grant| match self.entries.entry(*grant) {
            Slot::Occupied(entry) if entry.get().sent => true,
            Slot::Occupied(entry) => {
                entry.remove().cell.set(State::Failed(error.clone()));
                false
            }
            Slot::Vacant(_) => false,
        });
    }

    fn start_waiting(&mut self, grant: GrantId, recheck: Duration) {
        let Some(entry) = self.entries.get(&grant) else { return };
        let waiters = &mut self.lines.entry(entry.cell.name.clone()).or_default().waiters;
        waiters.insert(entry.arrival, (entry.cell.clone(), recheck));
        let oldest = waiters.keys().next() == Some(&entry.arrival);
        entry.cell.set(State::Waiting { recheck: oldest.then_some(recheck) });
    }

    /// Takes an entry off the waiters, and passes the polling on if it was the oldest.
    fn stop_waiting(&mut self, grant: GrantId) {
        let Some(entry) = self.entries.get(&grant) else { return };
        let Some(line) = self.lines.get_mut(&entry.cell.name) else { return };
        if line.waiters.remove(&entry.arrival).is_none() {
            return;
        }
        match line.waiters.first_key_value() {
            Some((arrival, (cell, recheck))) if *arrival > entry.arrival => {
                cell.set(State::Waiting { recheck: Some(*recheck) });
            }
            None if !line.busy => drop(self.lines.remove(&entry.cell.name)),
            _ => {}
        }
    }

    fn forget(&mut self, grant: GrantId) {
        self.stop_waiting(grant);
        if let Some(departed) = &mut self.departed {
            departed.insert(grant);
        }
        if let Some(entry) = self.entries.remove(&grant)
            && !matches!(entry.cell.state(), State::Failed(_))
        {
            entry.cell.set(State::Gone);
        }
    }
}
