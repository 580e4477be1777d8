//! When work may run again. [`Retrying`](super::Retrying) and the batcher both ask here.

use std::time::Duration;

use lock_core::runtime::Runtime;

use super::Written;
use crate::{Error, ErrorKind};

/// How often work is tried, and whether it is safe to repeat. See [`Fenced::retrying`].
///
/// [`Fenced::retrying`]: crate::Fenced::retrying
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Retry {
    pub(crate) attempts: u32,
    pub(crate) idempotent: bool,
    pub(crate) max_pause: Duration,
}

/// Five attempts, at work that is not idempotent.
impl Default for Retry {
    fn default() -> Self {
        Self::attempts(5)
    }
}

impl Retry {
    /// At most this many attempts, the first included.
    pub fn attempts(attempts: u32) -> Self {
        Self { attempts: attempts.max(1), idempotent: false, max_pause: Duration::from_secs(1) }
    }

    /// Declares that the work recognises what it has already committed, as by a request id. It is
    /// then also repeated after a commit, and so settles one whose outcome was unknown.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.idempotent = idempotent;
        self
    }

    /// The longest pause between two attempts: 1 s by default. Pauses start at 2 ms and double.
    pub fn max_pause(mut self, max_pause: Duration) -> Self {
        self.max_pause = max_pause;
        self
    }
}

/// One piece of work, over all its attempts.
pub(crate) struct Attempts {
    policy: Retry,
    made: u32,
    written: Option<Written>,
}

impl Attempts {
    pub fn new(policy: Retry) -> Self {
        Self { policy, made: 0, written: None }
    }

    /// Notes that an attempt has committed something, or may have.
    pub fn wrote(&mut self, written: Written) {
        written.add_to(&mut self.written);
    }

    /// Counts an attempt that `error` ended, and returns whether there is to be another.
    pub fn count(&mut self, error: &Error) -> bool {
        if error.kind() == ErrorKind::OutcomeUnknown {
            self.wrote(Written::Perhaps(error.clone()));
        }
        self.made += 1;
        let again = interrupts(error)
            && self.made < self.policy.attempts
            && (self.policy.idempotent || self.written.is_none());
        if again {
            metrics::counter!("fenced_retries_total", "after" => error.kind().as_str())
                .increment(1);
        }
        again
    }

    /// Waits before the next attempt.
    pub fn pause(&self, runtime: &dyn Runtime) -> impl Future<Output = ()> + use<> {
        runtime.back_off(self.made.saturating_sub(1), self.policy.max_pause)
    }

    /// What to report in place of the last failure, which does not undo an earlier commit.
    pub fn unknown(self) -> Option<Error> {
        match self.written {
            Some(Written::Perhaps(unknown)) => Some(unknown),
            _ => None,
        }
    }
}

/// Whether the error is no fault of the work, and starting again from the lock may get past it.
/// `Busy` is not among these: it comes at the end of a wait that the caller chose.
pub(crate) fn interrupts(error: &Error) -> bool {
    use ErrorKind::{Conflict, OutcomeUnknown, Stale, Unavailable};
    matches!(error.kind(), Stale | Conflict | Unavailable | OutcomeUnknown)
}
