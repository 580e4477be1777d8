//! One attempt at a request, on its way from its caller to a batch.

use std::sync::Arc;

use lock_core::Name;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::Handler;
use crate::Error;

pub(super) type JobOf<DB, H, E> =
    Job<<H as Handler<DB, E>>::Request, <H as Handler<DB, E>>::Reply, E>;

pub(super) struct Job<Request, Reply, E> {
    pub request: Request,
    pub caller: Caller<Request, Reply, E>,
}

pub(super) struct Caller<Request, Reply, E> {
    /// Sorted and distinct.
    pub names: Arc<[Name]>,
    /// The same in each attempt, so that a retry keeps its place.
    pub arrival: u64,
    pub reply: oneshot::Sender<Outcome<Request, Reply, E>>,
    /// Held until the job is done with, even if its caller has left.
    pub _room: Arc<OwnedSemaphorePermit>,
}

pub(super) enum Outcome<Request, Reply, E> {
    Committed(Reply),
    /// Another attempt could succeed, so the request comes back.
    Interrupted(Error, Request),
    Failed(E),
}

impl<Request, Reply, E> Caller<Request, Reply, E> {
    pub fn answer(self, outcome: Outcome<Request, Reply, E>) {
        // First, so that a caller who submits again at once finds room.
        drop(self._room);
        drop(self.reply.send(outcome));
    }
}

impl<Request, Reply, E: From<Error>> Job<Request, Reply, E> {
    pub fn interrupt(self, error: &Error) {
        self.caller.answer(Outcome::Interrupted(error.clone(), self.request));
    }

    pub fn fail(self, error: &Error) {
        self.caller.answer(Outcome::Failed(error.clone().into()));
    }

    pub fn is_withdrawn(&self) -> bool {
        self.caller.reply.is_closed()
    }
}
