//! A request on its way from its caller to a batch, over all its attempts.

use lock_core::Name;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::Handler;
use crate::Error;
use crate::retry::Attempts;

pub(super) type JobOf<DB, H, E> =
    Job<<H as Handler<DB, E>>::Request, <H as Handler<DB, E>>::Reply, E>;

pub(super) struct Job<Request, Reply, E> {
    pub request: Request,
    pub caller: Caller<Reply, E>,
}

pub(super) struct Caller<Reply, E> {
    /// Sorted and distinct.
    pub names: Vec<Name>,
    /// The same in each attempt, so that a retry keeps its place.
    pub arrival: u64,
    pub attempts: Attempts,
    pub reply: oneshot::Sender<Outcome<Reply, E>>,
    /// Held until the job is done with, even if its caller has left.
    pub room: OwnedSemaphorePermit,
}

pub(super) enum Outcome<Reply, E> {
    Committed(Reply),
    /// No attempt had any effect.
    Failed(E),
    Unknown(Error),
}

impl<Reply, E> Caller<Reply, E> {
    pub fn answer(self, outcome: Result<Reply, E>) {
        // First, so that a caller who submits again at once finds room.
        drop(self.room);
        drop(self.reply.send(match (outcome, self.attempts.unknown()) {
            (Ok(reply), _) => Outcome::Committed(reply),
            (Err(_), Some(unknown)) => Outcome::Unknown(unknown),
            (Err(error), None) => Outcome::Failed(error),
        }));
    }
}

impl<Request, Reply, E: From<Error>> Job<Request, Reply, E> {
    /// Counts an attempt that `error` has ended. Returns the job if it is to have another.
    pub fn retry_after(mut self, error: &Error) -> Option<Self> {
        if self.caller.attempts.count(error) {
            return Some(self);
        }
        self.fail(error);
        None
    }

    pub fn fail(self, error: &Error) {
        self.caller.answer(Err(error.clone().into()));
    }

    pub fn is_withdrawn(&self) -> bool {
        self.caller.reply.is_closed()
    }
}
