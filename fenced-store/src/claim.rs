use std::fmt;

use futures_util::future::{BoxFuture, Shared};
use lock_core::{Name, Namespace};

use crate::journal::Journal;
use crate::storage::{Access, Move, Open};
use crate::{Database, Error, Read, Result, Store, Token, Transaction};

/// A transaction's isolation level. The guard holds at every level. SQLite, and the stores that
/// buffer their writes, are always serializable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// `READ COMMITTED`
    ReadCommitted,
    /// `REPEATABLE READ`
    RepeatableRead,
    /// `SERIALIZABLE`
    Serializable,
}

/// Proof that some tokens have claimed their fences, and the way to a guarded [`Read`] or
/// [`Transaction`].
///
/// It ends when a successor claims, and with the server that took it: after a failover or a restore
/// it is stale. Once stale, it stays so.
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
#[must_use = "a claim guards only its own reads and transactions"]
pub struct Claim<DB: Database> {
    pub(crate) store: Store<DB>,
    /// Not empty, of one namespace, sorted by name.
    tokens: Vec<Token>,
    /// How many transactions are known to have committed under each token.
    pub(crate) commits: Vec<u64>,
    pub(crate) journal: Journal,
    /// Completes when its locks are lost, if it was made together with them.
    pub(crate) loss: Option<Shared<BoxFuture<'static, ()>>>,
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
        let commits = vec![0; tokens.len()];
        Ok(Self::of_sorted(store, tokens, commits))
    }

    /// For tokens that would pass [`new`](Self::new), and have each made so many commits.
    pub(crate) fn of_sorted(store: Store<DB>, tokens: Vec<Token>, commits: Vec<u64>) -> Self {
        Self { store, tokens, commits, journal: Journal::default(), loss: None }
    }

    /// The claimed tokens, in byte order of their names.
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// The claimed token for `name`, if there is one.
    pub fn token(&self, name: &str) -> Option<&Token> {
        let found = self.tokens.binary_search_by(|token| token.name().as_str().cmp(name));
        found.ok().map(|index| &self.tokens[index])
    }

    /// Completes when any of its locks is over, be it expired, broken, past `max_hold` or released.
    /// Use it to stop long work early. It is advice: the fence is what keeps a late write out.
    ///
    /// A claim that was made from bare tokens knows of no lock, and for it this never completes.
    /// The future does not borrow the claim, and is cancel-safe.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<DB> {
        let loss = self.loss.clone();
        async {
            match loss {
                Some(loss) => loss.await,
                None => std::future::pending().await,
            }
        }
    }

    /// Gives a connection on which to read what a write will depend on. It locks nothing, and
    /// costs one round trip on top of your statements.
    ///
    /// Fails as [`Stale`](crate::ErrorKind::Stale) if a later holder has claimed any of the names. After a
    /// commit that was cancelled or had an unknown outcome, it first makes sure that this can no
    /// longer land. Cancel-safe.
    pub async fn read(&mut self) -> Result<Read<'_, DB>> {
        self.wait_until_settled().await?;
        Ok(Read { open: self.enter(true, None).await?, claim: self })
    }

    pub(crate) async fn wait_until_settled(&mut self) -> Result<()> {
        if self.journal.is_unsettled() {
            // No transaction begins while an earlier commit of its claim can still land.
            self.begin().await?.rollback().await?;
        }
        Ok(())
    }

    /// Begins a guarded transaction at the database's default isolation level.
    ///
    /// Fails as [`Stale`](crate::ErrorKind::Stale) if a later holder has claimed any of the names.
    /// On Redis and etcd it asks nothing of the server, and the first read or the commit fails instead.
    /// Cancel-safe: the connection goes back to its pool with no transaction open.
    pub async fn begin(&mut self) -> Result<Transaction<'_, DB>> {
        self.open(None).await
    }

    /// Like [`begin`](Self::begin), at the given level.
    pub async fn begin_with(&mut self, isolation: Isolation) -> Result<Transaction<'_, DB>> {
        self.open(Some(isolation)).await
    }

    async fn open(&mut self, isolation: Option<Isolation>) -> Result<Transaction<'_, DB>> {
        Ok(Transaction { open: self.enter(false, isolation).await?, claim: self })
    }

    /// Fails if the claim is known to be stale.
    pub(crate) fn access(
        &self,
        read_only: bool,
        isolation: Option<Isolation>,
    ) -> Result<Access<'_>> {
        self.journal.unless_stale()?;
        let Self { tokens, commits, journal, .. } = self;
        Ok(Access { tokens, read_only, isolation, commits, journal: Some(journal) })
    }

    pub(crate) async fn enter(
        &mut self,
        read_only: bool,
        isolation: Option<Isolation>,
    ) -> Result<Box<dyn Open<DB>>> {
        let mut open = self.store.enter(self, self.access(read_only, isolation)?).await;
        let entered = open.as_mut().map(|open| open.watch()).map_err(|error| &*error);
        self.journal.entered(entered, read_only);
        open
    }

    /// Once work has failed: the error to report instead, if its SQL had ended the transaction that
    /// it dropped. The work's own error would pass for "nothing was written".
    pub(crate) async fn dropped_unguarded(&self) -> Option<Error> {
        let error = self.journal.await_ending(&*self.store.runtime).await?;
        (error.kind() == crate::ErrorKind::OutcomeUnknown).then_some(error)
    }

    pub(crate) fn namespace(&self) -> &Namespace {
        self.tokens[0].namespace()
    }

    pub(crate) fn moves(&self) -> Vec<Move> {
        self.tokens.iter().map(Move::claiming).collect()
    }
}

impl<DB: Database> fmt::Debug for Claim<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("tokens", &self.tokens).finish_non_exhaustive()
    }
}
