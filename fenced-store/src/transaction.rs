use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use crate::retry::Commit;
use crate::storage::Open;
use crate::store::within;
use crate::timeouts::STEP_TIMEOUT;
use crate::{Claim, Database, Error, ErrorKind, Result, Token};

/// How long a failed commit may spend on finding out whether it was stale.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(2);

/// A transaction that sees all that earlier holders committed, and commits only while no later
/// holder has claimed.
///
/// On SQL, `&mut *tx` is the driver's own connection, so queries, `query!` and nested savepoints
/// work as usual. End it with the methods here and never with SQL. On Redis, etcd and object stores
/// it gathers the writes, and the commit makes them in one step. Dropping it rolls it back.
#[must_use = "a transaction that is dropped is rolled back"]
pub struct Transaction<'c, DB: Database> {
    pub(crate) open: Box<dyn Open<DB>>,
    pub(crate) claim: &'c mut Claim<DB>,
}

impl<DB: Database> Transaction<'_, DB> {
    /// The tokens that guard it, in byte order of their names.
    pub fn tokens(&self) -> &[Token] {
        self.claim.tokens()
    }

    /// Commits. `Ok` means that every statement that succeeded is committed.
    ///
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) means that it may be, and any other error that
    /// nothing was written. If the future is dropped, the outcome is unknown too.
    pub async fn commit(mut self) -> Result<()> {
        self.open.prepare().await.inspect_err(|error| self.claim.journal.failed(error))?;
        self.claim.commit(self.open.commit()).await
    }

    /// Rolls back, and waits for that. If the future is dropped, the rollback goes on in the
    /// background.
    ///
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) means that your own SQL had ended the
    /// transaction, and that later statements may have landed.
    pub async fn rollback(self) -> Result<()> {
        let rolled_back = within(&*self.claim.store.runtime, self.open.rollback()).await;
        rolled_back.inspect_err(|error| self.claim.journal.failed(error))
    }
}

impl<DB: Database> Claim<DB> {
    /// Bounds a commit, and keeps the journal of it.
    pub(crate) async fn commit<T>(&mut self, commit: impl Future<Output = Result<T>>) -> Result<T> {
        let runtime = self.store.runtime.clone();
        self.journal.committing();
        let sent = Commit::start();
        let mut committed = runtime.timeout(STEP_TIMEOUT, commit).await.unwrap_or_else(|| {
            let message = format!("the commit was not answered within {STEP_TIMEOUT:?}");
            Err(Error::new(ErrorKind::OutcomeUnknown, message))
        });
        sent.end(committed.as_ref().err());
        self.journal.committed(&committed);
        if committed.is_ok() {
            self.commits.iter_mut().for_each(|commits| *commits += 1);
        }
        if committed.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable)
            && let Some(stale) = self.overtaken().await
        {
            committed = Err(stale);
            self.journal.committed(&committed);
        }
        let outcome = committed.as_ref().map_or_else(|error| error.kind().as_str(), |_| "ok");
        metrics::counter!("fenced_commits_total", "outcome" => outcome).increment(1);
        committed
    }

    /// Looks whether it has gone stale. To its victim, an eviction looks like a lost connection.
    pub(crate) async fn overtaken(&self) -> Option<Error> {
        let rejection = self.store.rejection(self, "commit");
        Some(self.store.runtime.timeout(DIAGNOSIS_TIMEOUT, rejection).await?.ok()??.into())
    }
}

impl<DB: Database> Deref for Transaction<'_, DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &Self::Target {
        self.open.connection()
    }
}

impl<DB: Database> DerefMut for Transaction<'_, DB> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.open.connection_mut()
    }
}

impl<DB: Database> fmt::Debug for Transaction<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("tokens", &self.tokens()).finish_non_exhaustive()
    }
}
