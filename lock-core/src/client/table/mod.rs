//! The entries of one lease. It turns calls and replies into [`Event`]s, and carries out what each
//! transition calls for. No I/O and no clock.

mod listing;
mod map;
mod outbox;
mod waiters;

use std::sync::Arc;
use std::time::Duration;

use self::listing::Listing;
use self::map::Map;
use self::outbox::Outbox;
use self::waiters::{Waiter, Waiters};
use super::entry::{Entry, Transition, report_loss};
use super::state::{Event, Next, State};
use crate::backend::{Action, Op, Reply};
use crate::{Error, GrantId, Name};

/// Keeps a back end that asks for an immediate recheck from spinning.
const MIN_RECHECK: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Table {
    /// Every entry that is not `Gone`.
    entries: Map<GrantId, Tracked>,
    outbox: Outbox,
    /// Every entry that is `Waiting`.
    waiters: Waiters,
    listing: Option<Listing>,
    arrivals: u64,
    /// How many ops the server has carried out.
    answers: u64,
    ended: bool,
    /// How many callers are half way through a set. No op leaves meanwhile.
    pub assembling: usize,
}

struct Tracked {
    entry: Arc<Entry>,
    arrival: u64,
    /// The action of its op in the outbox.
    pending: Option<Action>,
}

impl Table {
    /// Takes in a new entry, whose first op is `action`.
    pub fn add(&mut self, entry: Arc<Entry>, action: Action) {
        if self.ended {
            entry.advance(Event::LeaseEnded, None);
            return;
        }
        self.arrivals += 1;
        self.outbox.push(&entry.name, entry.grant, action);
        let (arrival, pending) = (self.arrivals, Some(action));
        self.entries.insert(entry.grant, Tracked { entry, arrival, pending });
    }

    /// Gives up an entry, whatever its state.
    pub fn abandon(&mut self, grant: GrantId) {
        self.advance(grant, Event::Abandon, None);
    }

    /// Asks the server about an entry. If its creation is in flight, the question follows it.
    pub fn check(&mut self, grant: GrantId) {
        self.advance(grant, Event::Recheck, None);
    }

    pub fn check_oldest_waiters(&mut self) {
        self.waiters.oldest().into_iter().for_each(|grant| self.check(grant));
    }

    /// Takes a grant that the back end has pushed.
    pub fn grant(&mut self, grant: GrantId, number: i64) {
        self.advance(grant, Event::Pushed(number), None);
    }

    pub fn answers(&self) -> u64 {
        self.answers
    }

    /// To be called before the server is asked for what [`reconcile`](Self::reconcile) takes.
    pub fn expect_list(&mut self) {
        self.listing = Some(Listing::default());
    }

    /// Checks the entries that the server did not list, and releases those that only it has.
    pub fn reconcile(&mut self, listed: Option<Vec<(Name, GrantId)>>) {
        let (Some(listing), Some(listed)) = (self.listing.take(), listed) else { return };
        let difference = listing.compare(&self.entries, listed);
        difference.missing.into_iter().for_each(|grant| self.check(grant));
        for (name, grant) in difference.unknown {
            self.add(Entry::new(name, grant, None, State::Abandoned), Action::Release);
        }
    }

    /// The ops of the next exchange. Their names send no more until [`resume`](Self::resume).
    pub fn take(&mut self, most: usize) -> Vec<Op> {
        let mut ops = Vec::with_capacity(most.min(self.outbox.ready()));
        while ops.len() < most
            && self.assembling == 0
            && let Some(name) = self.outbox.pop_name()
        {
            ops.extend(self.next_op(name));
        }
        ops
    }

    /// Takes the reply to an op.
    pub fn apply(&mut self, op: &Op, reply: Reply) {
        let &Op { action, ref name, grant, .. } = op;
        self.answers += u64::from(!matches!(reply, Reply::Failed(_) | Reply::Again));
        let transition = match (reply, op.creates()) {
            (Reply::Granted(number), _) => self.advance(grant, Event::Granted(number), None),
            (Reply::Waiting { recheck }, _) => self.queued(name, grant, recheck.max(MIN_RECHECK)),
            (Reply::Absent, _) => self.advance(grant, Event::Absent, None),
            (Reply::Again, true) => self.advance(grant, Event::NotCreated, None),
            (Reply::Again, false) => self.advance(grant, Event::Unanswered, None),
            (Reply::Failed(error), true) => self.advance(grant, Event::CreateFailed, Some(&error)),
            (Reply::Failed(error), false) => {
                self.fail_unsent(name, &error);
                self.advance(grant, Event::Unanswered, None)
            }
        };
        if transition.is_some_and(|transition| transition.next == Next::Repeat)
            && let Some(tracked) = self.entries.get_mut(&grant)
        {
            tracked.pending = Some(action);
            self.outbox.push_again(name, grant);
        }
    }

    /// Lets the next op of `name` go.
    pub fn resume(&mut self, name: &Name) {
        self.outbox.resume(name);
    }

    /// Ends every entry, and returns the names that were held.
    pub fn end(&mut self) -> Vec<Name> {
        let ended = std::mem::replace(self, Self { ended: true, ..Self::default() });
        let mut held = Vec::new();
        for Tracked { entry, .. } in ended.entries.into_values() {
            if entry.advance(Event::LeaseEnded, None).before.holds() {
                held.push(entry.name.clone());
            }
        }
        held
    }

    /// Makes a transition, and keeps the outbox, the waiters and the listing in step with it.
    /// `Next::Repeat` is left to [`apply`](Self::apply), which knows the op.
    fn advance(
        &mut self,
        grant: GrantId,
        event: Event,
        cause: Option<&Error>,
    ) -> Option<Transition> {
        let Tracked { entry, arrival, pending } = self.entries.get_mut(&grant)?;
        let transition @ Transition { before, after, next } = entry.advance(event, cause);
        match event {
            Event::Absent if before.holds() => report_loss(&entry.name, "removed"),
            Event::Queued(_) if before.holds() && !after.holds() => {
                report_loss(&entry.name, "displaced");
            }
            _ => {}
        }
        let action = match next {
            Next::Check => pending.is_none().then_some(Action::Check),
            Next::Release => Some(Action::Release),
            Next::Nothing | Next::Repeat => None,
        };
        if let Some(action) = action {
            *pending = Some(action);
            self.outbox.push(&entry.name, grant, action);
        }
        if before.waits()
            && !after.waits()
            && let Some(oldest) = self.waiters.remove(&entry.name, *arrival)
        {
            self.advance(oldest.grant, Event::Oldest(oldest.recheck), None);
        }
        if after == State::Gone {
            self.entries.remove(&grant);
            if let Some(listing) = &mut self.listing {
                listing.note_gone(grant);
            }
        }
        Some(transition)
    }

    fn queued(&mut self, name: &Name, grant: GrantId, recheck: Duration) -> Option<Transition> {
        let arrival = self.entries.get(&grant)?.arrival;
        let polls = self.waiters.none_older(name, arrival);
        let transition = self.advance(grant, Event::Queued(polls.then_some(recheck)), None)?;
        if transition.after.waits() {
            self.waiters.insert(name, arrival, Waiter { grant, recheck });
        }
        Some(transition)
    }

    fn next_op(&mut self, name: Name) -> Option<Op> {
        while let Some(grant) = self.outbox.pop_entry(&name) {
            if let Some(Tracked { entry, pending, .. }) = self.entries.get_mut(&grant)
                && let Some(action) = pending.take()
            {
                entry.advance(Event::Send, None);
                let op = Op::new(action, name, grant);
                let label = entry.label.as_ref().filter(|_| op.creates()).cloned();
                return Some(op.with_label(label));
            }
        }
        self.outbox.resume(&name);
        None
    }

    /// A release fails and goes back to the front, again and again. A join behind it is never sent,
    /// so its caller would wait, unaware of the outage, until the lease ran out.
    fn fail_unsent(&mut self, name: &Name, error: &Error) {
        for grant in self.outbox.entries(name) {
            self.advance(grant, Event::Outage, Some(error));
        }
        self.outbox.retain(name, |grant| self.entries.contains_key(grant));
    }
}
