use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lock_core::{Name, Namespace};

use crate::storage::{Move, Open};
use crate::store::{STEP_TIMEOUT, within};
use crate::{Database, Error, ErrorKind, Fence, Result, Store, Token};

/// How long a failed commit may spend on finding out whether it was stale.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(2);

/// A transaction's isolation level. The guard holds at every level. SQLite is always serializable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// `READ COMMITTED`
    ReadCommitted,
    /// `REPEATABLE READ`
    RepeatableRead,
    /// `SERIALIZABLE`
    Serializable,
}

/// Proof that some tokens have claimed their fences, and the way to a guarded [`Transaction`].
///
/// A fence orders grants, not the work within one. So a claim is not `Clone`, and runs one
/// transaction at a time:
///
/// ```compile_fail,E0499
/// # async fn two(claim: &mut fenced_store::Claim<fenced_store::MemoryDb>) {
/// let first = claim.begin().await;
/// let second = claim.begin().await;
/// # drop(first); }
/// ```
#[must_use = "a claim guards only the transactions that it begins"]
pub struct Claim<DB: Database> {
    store: Store<DB>,
    /// Not empty, of one namespace, sorted by name.
    tokens: Vec<Token>,
    /// Whether the latest `begin` failed, which is no fault of the work that was to follow.
    pub(crate) shut_out: bool,
    /// Set once a transaction has committed, or may have.
    pub(crate) wrote: Arc<AtomicBool>,
}

impl<DB: Database> Claim<DB> {
    /// Only checks the tokens: whoever calls this answers for their having claimed.
    pub(crate) fn new(store: Store<DB>, tokens: &[Token]) -> Result<Self> {
        if !(1..=Name::MAX_PER_CALL).contains(&tokens.len()) {
            return Err(Error::invalid(format!(
                "a claim takes 1 to {} tokens",
                Name::MAX_PER_CALL
            )));
        }
        let mut tokens = tokens.to_vec();
        tokens.sort_by(|a, b| a.name().cmp(b.name()));
        tokens.dedup();
        for (a, b) in tokens.iter().zip(&tokens[1..]) {
            if a.namespace() != b.namespace() {
                return Err(Error::invalid("the tokens of one claim must share a namespace"));
            }
            if a.name() == b.name() {
                return Err(Error::invalid(format!("two different tokens for {:?}", a.name())));
            }
        }
        Ok(Self { store, tokens, shut_out: false, wrote: Arc::default() })
    }

    /// The claimed tokens, in byte order of their names.
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// The claimed token for `name`, if there is one.
    pub fn token(&self, name: &str) -> Option<&Token> {
        self.tokens.iter().find(|token| token.name() == name)
    }

    /// Begins a guarded transaction at the database's default isolation level.
    ///
    /// Fails as [`Stale`](ErrorKind::Stale) if a later holder has claimed any of the names.
    /// Cancel-safe: the connection goes back to its pool with no transaction open.
    pub async fn begin(&mut self) -> Result<Transaction<'_, DB>> {
        self.open(None).await
    }

    /// Like [`begin`](Self::begin), at the given level.
    pub async fn begin_with(&mut self, isolation: Isolation) -> Result<Transaction<'_, DB>> {
        self.open(Some(isolation)).await
    }

    async fn open(&mut self, isolation: Option<Isolation>) -> Result<Transaction<'_, DB>> {
        let open = self.store.open(self, isolation).await;
        self.shut_out = open.is_err();
        Ok(Transaction { open: open?, claim: self })
    }

    pub(crate) fn namespace(&self) -> &Namespace {
        self.tokens[0].namespace()
    }

    pub(crate) fn moves(&self) -> Vec<Move> {
        let step = |token: &Token| Move { name: token.name().clone(), to: Fence::of(token) };
        self.tokens.iter().map(step).collect()
    }
}

impl<DB: Database> fmt::Debug for Claim<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("tokens", &self.tokens).finish_non_exhaustive()
    }
}

/// A transaction that sees all that earlier holders committed, and commits only while no later
/// holder has claimed.
///
/// `&mut *tx` is the driver's own connection, so queries, `query!` and nested savepoints work as
/// usual. End it with the methods here and never with SQL. Dropping it rolls it back.
#[must_use = "a transaction that is dropped is rolled back"]
pub struct Transaction<'c, DB: Database> {
    open: Box<dyn Open<DB>>,
    claim: &'c Claim<DB>,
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
    pub async fn commit(self) -> Result<()> {
        let Self { open, claim } = self;
        let runtime = &claim.store.runtime;
        let mut committed =
            runtime.timeout(STEP_TIMEOUT, open.commit()).await.unwrap_or_else(|| {
                let message = format!("the commit was not answered within {STEP_TIMEOUT:?}");
                Err(Error::new(ErrorKind::OutcomeUnknown, message))
            });
        // To its victim, an eviction looks like a lost connection.
        if committed.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable)
            && let Some(Ok(Some(rejection))) =
                runtime.timeout(DIAGNOSIS_TIMEOUT, claim.store.rejection(claim, "commit")).await
        {
            committed = Err(rejection.into());
        }
        if committed.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::OutcomeUnknown) {
            claim.wrote.store(true, Ordering::Release);
        }
        let outcome = committed.as_ref().map_or_else(|error| error.kind().as_str(), |()| "ok");
        metrics::counter!("fenced_commits_total", "outcome" => outcome).increment(1);
        committed
    }

    /// Rolls back, and waits for that. It is the cheapest end for a transaction that only read.
    /// If the future is dropped, the rollback goes on in the background.
    pub async fn rollback(self) -> Result<()> {
        within(&*self.claim.store.runtime, self.open.rollback()).await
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
