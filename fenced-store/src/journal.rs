//! What has happened under one claim.
//!
//! The caller's work returns an error of its own type, which may say nothing of all this. Why it
//! failed is therefore looked up here.

use std::fmt;
use std::sync::Arc;

use lock_core::runtime::Runtime;
use parking_lot::Mutex;

use crate::retry::{Commit, cancelled};
use crate::storage::Watch;
use crate::timeouts::ENDING_TIMEOUT;
use crate::{Error, ErrorKind, Result};

/// Clones share their contents, so that one can be kept when the claim is given away.
#[derive(Clone, Default)]
pub(crate) struct Journal(Arc<Mutex<Entries>>);

impl fmt::Debug for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Journal").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Entries {
    /// Whether any read or transaction has begun.
    entered: bool,
    /// Whether the store lets one begin before it has looked at the fences.
    checks_later: bool,
    /// The count of commits that such a store last showed for each token.
    counts: Option<Vec<u64>>,
    /// Whether any transaction is known to have committed.
    committed: bool,
    /// Whether a commit was sent and its future has not finished. It may have been dropped.
    committing: bool,
    /// Whether the latest commit may still be on its way.
    unsettled: bool,
    /// Whether any commit may or may not have happened.
    unknown: bool,
    /// The first rejection. A store that loses commits may forget the reason for it.
    stale: Option<Error>,
    /// How the latest of Fenced's own calls failed, if it did.
    failure: Option<Error>,
    /// Whether that call was a `read` or `begin`, which is no fault of the work that was to follow.
    shut_out: bool,
    /// Tells how the latest read or transaction ended.
    watch: Option<Watch>,
}

impl Entries {
    fn failed(&mut self, error: &Error) {
        if error.kind() == ErrorKind::Stale {
            self.stale.get_or_insert_with(|| error.clone());
        }
        self.unknown |= error.kind() == ErrorKind::OutcomeUnknown;
        self.failure = Some(error.clone());
    }

    fn note_cancelled_commit(&mut self) {
        if std::mem::take(&mut self.committing) {
            self.failed(&cancelled());
        }
    }
}

impl Journal {
    pub fn unless_stale(&self) -> Result<()> {
        let mut entries = self.0.lock();
        entries.note_cancelled_commit();
        match entries.stale.clone() {
            Some(stale) => {
                (entries.failure, entries.shut_out) = (Some(stale.clone()), true);
                Err(stale)
            }
            None => Ok(()),
        }
    }

    pub fn entered(&self, outcome: Result<Option<Watch>, &Error>, read_only: bool) {
        let mut entries = self.0.lock();
        entries.shut_out = outcome.is_err();
        match outcome {
            Ok(watch) => {
                (entries.entered, entries.failure, entries.watch) = (true, None, watch);
                // The store has waited for the commit before this transaction, or has made it void.
                entries.unsettled &= read_only;
            }
            Err(error) => entries.failed(error),
        }
    }

    pub fn committing(&self) {
        let mut entries = self.0.lock();
        (entries.committing, entries.unsettled) = (true, true);
    }

    pub fn committed<T>(&self, outcome: &Result<T>) {
        let mut entries = self.0.lock();
        (entries.committing, entries.watch) = (false, None);
        entries.unsettled =
            outcome.as_ref().is_err_and(|it| it.kind() == ErrorKind::OutcomeUnknown);
        match outcome {
            Ok(_) => entries.committed = true,
            Err(error) => entries.failed(error),
        }
    }

    pub fn failed(&self, error: &Error) {
        // SQL that ends a transaction early may have committed.
        Commit::start().end(Some(error));
        self.0.lock().failed(error);
    }

    pub fn is_unsettled(&self) -> bool {
        self.0.lock().unsettled
    }

    /// Whether the store has ever found the claim current in a read or a transaction.
    pub fn has_entered(&self) -> bool {
        let entries = self.0.lock();
        if entries.checks_later { entries.counts.is_some() } else { entries.entered }
    }

    /// Whether the claim is not known to be stale, and every commit's outcome is known.
    pub fn is_sound(&self) -> bool {
        let entries = self.0.lock();
        entries.stale.is_none() && !entries.committing && !entries.unknown
    }

    pub fn was_shut_out(&self) -> bool {
        self.0.lock().shut_out
    }

    /// Whether a transaction has committed, or may have.
    #[cfg(feature = "tower")]
    pub fn has_written(&self) -> bool {
        let entries = self.0.lock();
        entries.committing || entries.unknown || entries.committed
    }

    /// Once the work has returned: what had befallen the read or transaction that it dropped.
    pub async fn await_ending(&self, runtime: &dyn Runtime) -> Option<Error> {
        let watch = self.0.lock().watch.take()?;
        let error = runtime.timeout(ENDING_TIMEOUT, watch).await??;
        self.failed(&error);
        Some(error)
    }

    /// How the latest of Fenced's own calls failed, if it did.
    pub fn take_failure(&self) -> Option<Error> {
        self.0.lock().failure.take()
    }
}

/// For the stores that buffer their writes.
#[cfg(any(feature = "etcd", feature = "objects", feature = "redis"))]
impl Journal {
    pub fn checks_later(&self) {
        self.0.lock().checks_later = true;
    }

    pub fn counted(&self, commits: &[u64]) {
        commits.clone_into(self.0.lock().counts.get_or_insert_default());
    }

    pub fn counts(&self) -> Option<Vec<u64>> {
        self.0.lock().counts.clone()
    }
}
