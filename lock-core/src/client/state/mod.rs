//! The states of an entry, and every way from one to another. A pure function: no I/O, no clock.
//!
//! ```text
//!                      +-------- Granted, Pushed --------+
//!                      |                                 v
//!         --- Send --> |     Queued           Granted,      ---- Send --->
//!  Unsent             Sent --------> Waiting ---------> Held              Confirming
//!    |   <-NotCreated- |                |      Pushed    |  <-- Granted --    |
//!    |                 |                |                |                    |
//!    | Abandon,        | Abandon,       | Abandon        | Abandon            | Abandon,
//!    | Outage          | CreateFailed   v                |                    | Queued
//!    |                 +-----------> Abandoned <---------+--------------------+
//!    v                                |   |
//!  Gone <-------- NotCreated ---------+   +--- Send ---> Releasing
//!
//!  Absent and LeaseEnded lead from every state to Gone.
//! ```
//!
//! The tests have the whole table.

#[cfg(test)]
mod tests;

use std::time::Duration;

/// What the client knows of one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The server cannot know of it.
    Unsent,
    /// Its `Join` or `Try` is in flight.
    Sent,
    /// In the queue. Of a client's waiters for one name only the oldest has a `recheck`, and polls.
    Waiting { recheck: Option<Duration> },
    /// It holds the lock, with this token number. An op that is still in flight is older than that.
    Held(i64),
    /// It holds the lock, and an op has been sent since, whose answer can therefore deny it.
    Confirming(i64),
    /// No one wants it, the server may have it, and its `Release` is yet to be sent.
    Abandoned,
    /// Its `Release` has been sent, and is repeated until the server says that it is absent.
    Releasing,
    /// Refused, released, removed, never sent, or ended with its lease.
    Gone,
}

/// What can happen to an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    /// Its next op leaves for the server.
    Send,
    /// Its caller is done with it, or its `max_hold` is over.
    Abandon,
    /// A timer, a notification or the lease's listing says that it may have changed on the server.
    Recheck,
    /// The client's older waiters for its name have left, so it polls at this interval.
    Oldest(Duration),
    /// The back end says, unasked, that it holds the lock.
    Pushed(i64),
    /// Another entry's `Check` or `Release` for its name has failed.
    Outage,
    /// The lease is lost or closed.
    LeaseEnded,
    /// A reply: it holds the lock.
    Granted(i64),
    /// A reply: it is in the queue. It has an interval if it is the client's oldest waiter there.
    Queued(Option<Duration>),
    /// A reply: the server does not have it.
    Absent,
    /// A reply to `Join` or `Try`: nothing was done.
    NotCreated,
    /// A reply to `Join` or `Try`: it failed, and may have been done.
    CreateFailed,
    /// A reply to `Check` or `Release`: nothing was done, or it failed.
    Unanswered,
}

/// The op that a transition calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Nothing,
    Check,
    Release,
    /// The one that was just answered.
    Repeat,
}

impl State {
    /// No two arms overlap, so their order does not matter, and none has a wildcard, so a new state
    /// or event does not compile until each of its cases is decided.
    pub fn on(self, event: Event) -> (Self, Next) {
        use State::*;
        let stay = (self, Next::Nothing);
        let enter = |state| (state, Next::Nothing);
        let release = (Abandoned, Next::Release);
        match event {
            Event::Send => match self {
                Unsent => enter(Sent),
                Held(number) => enter(Confirming(number)),
                Abandoned => enter(Releasing),
                Sent | Waiting { .. } | Confirming(_) | Releasing | Gone => stay,
            },
            Event::Abandon => match self {
                Unsent => enter(Gone),
                Sent | Waiting { .. } | Held(_) | Confirming(_) => release,
                Abandoned | Releasing | Gone => stay,
            },
            Event::Recheck => match self {
                // `Sent` too: the server queues it, its predecessor releases, and the notification
                // overtakes the reply "waiting". Ignoring it would stall until the next poll.
                Sent | Waiting { .. } | Held(_) | Confirming(_) => (self, Next::Check),
                Unsent | Abandoned | Releasing | Gone => stay,
            },
            Event::Oldest(recheck) => match self {
                Waiting { .. } => enter(Waiting { recheck: Some(recheck) }),
                Unsent | Sent | Held(_) | Confirming(_) | Abandoned | Releasing | Gone => stay,
            },
            Event::Pushed(number) => match self {
                Unsent | Sent | Waiting { .. } => enter(Held(number)),
                Held(_) | Confirming(_) | Abandoned | Releasing | Gone => stay,
            },
            Event::Outage => match self {
                Unsent => enter(Gone),
                Sent | Waiting { .. } | Held(_) | Confirming(_) => stay,
                Abandoned | Releasing | Gone => stay,
            },
            Event::Absent | Event::LeaseEnded => enter(Gone),
            Event::Granted(number) => match self {
                Unsent | Sent | Waiting { .. } => enter(Held(number)),
                Held(first) | Confirming(first) => enter(Held(first)),
                Abandoned | Releasing => (self, Next::Release),
                Gone => stay,
            },
            Event::Queued(recheck) => match self {
                Unsent | Sent | Waiting { .. } => enter(Waiting { recheck }),
                // The server answers "waiting", the predecessor releases, and the pushed grant
                // overtakes that answer.
                Held(_) | Gone => stay,
                // A releases and B is granted. The server fails over to a replica that has not seen
                // the release, and B's next check finds it behind A again.
                Confirming(_) => release,
                Abandoned | Releasing => (self, Next::Release),
            },
            Event::NotCreated => match self {
                Unsent | Sent => (Unsent, Next::Repeat),
                Waiting { .. } | Held(_) | Confirming(_) => (self, Next::Repeat),
                Abandoned | Releasing | Gone => enter(Gone),
            },
            Event::CreateFailed => match self {
                Unsent | Sent | Waiting { .. } => release,
                // The join lands, its grant is pushed, and its reply is lost. The push settles it.
                Held(_) | Confirming(_) | Gone => stay,
                Abandoned | Releasing => (self, Next::Release),
            },
            Event::Unanswered => match self {
                Unsent | Sent | Waiting { .. } | Held(_) | Confirming(_) => (self, Next::Repeat),
                Abandoned | Releasing => (self, Next::Release),
                Gone => stay,
            },
        }
    }

    pub fn holds(self) -> bool {
        matches!(self, Self::Held(_) | Self::Confirming(_))
    }

    pub fn waits(self) -> bool {
        matches!(self, Self::Waiting { .. })
    }

    /// Whether it neither holds the lock nor ever will.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Abandoned | Self::Releasing | Self::Gone)
    }

    /// Whether the caller must be woken, now that `event` has led here from `before`.
    pub fn is_news(self, before: Self, event: Event) -> bool {
        match self {
            Self::Unsent | Self::Sent | Self::Confirming(_) | Self::Releasing => false,
            // Even if nothing has changed: each answer starts the polling interval afresh.
            Self::Waiting { .. } => matches!(event, Event::Queued(_) | Event::Oldest(_)),
            Self::Held(_) => !before.holds(),
            Self::Abandoned | Self::Gone => self != before,
        }
    }
}
