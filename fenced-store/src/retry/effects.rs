//! What an attempt has committed, under any claim.
//!
//! Work can commit under more than its own claim: it calls a helper that takes another lock, or
//! submits to a batcher. So each commit reports to the attempts that its task is in the middle of.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Error, ErrorKind};

tokio::task_local! {
    static ENCLOSING: Vec<Effects>;
}

#[derive(Clone, Default)]
pub(crate) struct Effects(Arc<Mutex<Option<Written>>>);

#[derive(Clone)]
pub(crate) enum Written {
    Surely,
    /// The first commit that may or may not have happened.
    Perhaps(Error),
}

impl Written {
    /// Adds this to what was written before. Nothing that comes later hides an unknown outcome.
    pub fn add_to(self, before: &mut Option<Self>) {
        if !matches!(before, Some(Self::Perhaps(_))) {
            *before = Some(self);
        }
    }
}

impl Effects {
    /// Records what `attempt` commits.
    pub fn of<F: Future>(&self, attempt: F) -> impl Future<Output = F::Output> + use<F> {
        let mut enclosing = enclosing();
        enclosing.push(self.clone());
        ENCLOSING.scope(enclosing, attempt)
    }

    pub fn written(&self) -> Option<Written> {
        self.0.lock().clone()
    }
}

/// A commit that is on its way. If this is dropped before its outcome is known, so was the commit.
pub(crate) struct Commit(Vec<Effects>);

impl Commit {
    pub fn start() -> Self {
        Self(enclosing())
    }

    /// It is known to have written nothing.
    pub fn withdraw(mut self) {
        self.0.clear();
    }

    pub fn end(mut self, error: Option<&Error>) {
        let written = match error {
            None => Written::Surely,
            Some(error) if error.kind() == ErrorKind::OutcomeUnknown => {
                Written::Perhaps(error.clone())
            }
            Some(_) => return self.withdraw(),
        };
        for Effects(effects) in self.0.drain(..) {
            written.clone().add_to(&mut effects.lock());
        }
    }
}

impl Drop for Commit {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            Self(std::mem::take(&mut self.0)).end(Some(&cancelled()));
        }
    }
}

pub(crate) fn cancelled() -> Error {
    Error::new(ErrorKind::OutcomeUnknown, "a commit was cancelled")
}

fn enclosing() -> Vec<Effects> {
    ENCLOSING.try_with(Vec::clone).unwrap_or_default()
}
