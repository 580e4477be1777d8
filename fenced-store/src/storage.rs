//! What a kind of store implements.
//!
//! A [`Storage`] offers a few atomic steps. Retries, deadlines, when to evict, the sharing of round
//! trips and the meaning of a rejection are written once, in [`Store`](crate::Store). Any future
//! here may be dropped at any point, and must leave no transaction open when it is.
//!
//! A transaction commits only while its fences equal its tokens. A store can see to that in two ways:
//!
//! | | It blocks, as SQL does | It never blocks, as Redis does |
//! |---|---|---|
//! | An open transaction | Keeps its fences from moving | Holds nothing, and gathers its writes |
//! | A successor's claim | Waits for it, and then evicts it | Goes ahead |
//! | A stale holder is refused | When it begins | At each read and at the commit, in one atomic step with them |
//! | Of two transactions of one token | The second waits | The second to commit is a [`Conflict`](crate::ErrorKind::Conflict), if it has read |
//! | A commit that is still on its way | Is waited for by the claim's next transaction | Is made void by it |
//!
//! The `fenced-conformance` crate checks an implementation against the promises.

use std::sync::Arc;

pub use async_trait::async_trait;
use futures_util::future::BoxFuture;
use lock_core::{Finding, GrantId, Name, Namespace};

use crate::journal::Journal;
use crate::{Enforcement, Error, Isolation, Job, Result, Token};

/// Names a kind of store, as in `Store<Postgres>`.
pub trait Database: 'static {
    /// What a guarded [`Transaction`](crate::Transaction) dereferences to.
    type Connection: Send;
}

/// Something that a [`Store`](crate::Store) can run on: a sqlx pool, a URL, a
/// [`MemoryDb`](crate::MemoryDb), or a [`Storage`] of your own.
pub trait Source: Send {
    /// The kind of store.
    type Database: Database;

    /// Prepares whatever the fences need.
    fn into_storage(self) -> impl Future<Output = Result<Arc<dyn Storage<Self::Database>>>> + Send;

    /// Like [`into_storage`](Self::into_storage), but fails where that would create or upgrade
    /// something. The default suits a store that has nothing to prepare.
    fn into_existing_storage(
        self,
    ) -> impl Future<Output = Result<Arc<dyn Storage<Self::Database>>>> + Send
    where
        Self: Sized,
    {
        self.into_storage()
    }
}

impl<DB: Database> Source for Arc<dyn Storage<DB>> {
    type Database = DB;

    async fn into_storage(self) -> Result<Self> {
        Ok(self)
    }
}

/// What a store remembers of one lock name. It never goes down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fence {
    /// The highest token number seen. For a name with no record, the namespace's prune floor.
    pub number: i64,
    /// The grant that may write. `None` once it was revoked or pruned, and after a failover or a
    /// restore of the store.
    pub grant: Option<GrantId>,
}

impl Fence {
    /// The fence under which `token` may write.
    pub fn of(token: &Token) -> Self {
        Self { number: token.number(), grant: Some(token.grant()) }
    }

    /// Whether this fence may become `next`. It is the one rule of the guard: the number must
    /// rise, or else stay with the same grant or with none.
    ///
    /// The grant matters when a damaged lock service issues one number twice.
    pub fn admits(self, next: Self) -> bool {
        next.number > self.number
            || (next.number == self.number && (next.grant.is_none() || next.grant == self.grant))
    }
}

/// A request to move one fence: a claim, or with no grant a revocation.
#[derive(Clone, Debug)]
pub struct Move {
    /// The lock name.
    pub name: Name,
    /// Where its fence should stand.
    pub to: Fence,
}

impl Move {
    pub(crate) fn claiming(token: &Token) -> Self {
        Self { name: token.name().clone(), to: Fence::of(token) }
    }

    /// The move that shuts out every token of `name` up to `number`.
    pub(crate) fn revoking(name: &Name, number: i64) -> Self {
        Self { name: name.clone(), to: Fence { number, grant: None } }
    }
}

/// A claim's request for a guarded read or transaction.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Access<'a> {
    /// They share a namespace and are sorted by name.
    pub tokens: &'a [Token],
    /// Whether it is for a [`Read`](crate::Read), which need not keep the fences from moving.
    pub read_only: bool,
    /// The level of a transaction, unless it is the default.
    pub isolation: Option<Isolation>,
    /// How many transactions have committed under each token, or nothing if none has under any.
    pub commits: &'a [u64],
    pub(crate) journal: Option<&'a Journal>,
}

impl<'a> Access<'a> {
    /// A claim's first transaction.
    pub fn new(tokens: &'a [Token], isolation: Option<Isolation>) -> Self {
        Self { tokens, read_only: false, isolation, commits: &[], journal: None }
    }

    /// Whether an earlier commit of the claim's may still be on its way. It must be unable to land
    /// by the time that the transaction has begun.
    pub fn is_unsettled(self) -> bool {
        self.journal.is_none_or(Journal::is_unsettled)
    }

    /// Each token, and how many transactions have committed under it. A store that has fewer has
    /// lost some.
    pub fn each(self) -> impl Iterator<Item = (&'a Token, u64)> + Clone {
        self.tokens.iter().zip(self.commits.iter().copied().chain(std::iter::repeat(0)))
    }
}

/// A request to [protect](crate::StoreAdmin::protect) a table.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Protection<'a> {
    /// The table, as the caller wrote it.
    pub table: &'a str,
    /// The template for the name of the lock that covers a row.
    pub lock_name: &'a str,
    /// The namespace whose tokens pass.
    pub namespace: &'a Namespace,
    /// What becomes of any other write.
    pub enforcement: Enforcement,
}

/// The fences of one database, and the transactions that they guard.
///
/// Where the database has several servers, each step must run on the primary or fail as
/// [`Unavailable`](crate::ErrorKind::Unavailable), and a fence that an earlier primary moved must
/// count as having no grant.
#[async_trait]
pub trait Storage<DB: Database>: Send + Sync + 'static {
    /// Makes each move that its fence [admits](Fence::admits), durably, and returns the fences as
    /// they then stand. The names are sorted and distinct, and at most [`Name::MAX_PER_CALL`].
    ///
    /// In a store that blocks, a fence cannot move while a guarded transaction is open on it. Leave it
    /// as it is, without holding up the others; if `wait` is set, queue for it for up to about a
    /// second first.
    /// Creating a record must be atomic with checking the floor.
    async fn advance(
        &self,
        namespace: &Namespace,
        moves: &[Move],
        wait: bool,
    ) -> Result<Vec<Fence>>;

    /// If the fence admits the move, ends the guarded transactions of other grants that are in its
    /// way, and nothing else. Returns whether it ended any. It should then make the move too, before
    /// its victim can begin again. A store that never blocks has none to end.
    ///
    /// An error of kind [`Invalid`](crate::ErrorKind::Invalid) means that it never can.
    async fn evict(&self, namespace: &Namespace, blocked: &Move) -> Result<bool>;

    /// Whether [`evict`](Self::evict) can ever succeed. If not, a blocked claim gives up sooner.
    fn can_evict(&self) -> bool {
        true
    }

    /// The most names that one read or transaction can cover. A [`Batcher`](crate::Batcher) keeps
    /// its batches within it.
    fn max_names(&self) -> usize {
        Name::MAX_PER_CALL
    }

    /// Opens a transaction that commits only while the fences equal `tokens`, and which sees all
    /// that was committed before they were claimed. The tokens share a namespace and are sorted by
    /// name. Once it has begun, no earlier commit under them that was given up on can land.
    ///
    /// `None` means that a fence differs, or is in use by another transaction. A store that never
    /// blocks may leave the fences to the transaction's reads and its commit, which then fail as
    /// [`Stale`](crate::ErrorKind::Stale).
    async fn begin(
        &self,
        tokens: &[Token],
        isolation: Option<Isolation>,
    ) -> Result<Option<Box<dyn Open<DB>>>>;

    /// Serves each of a claim's reads and transactions, and answers as [`begin`](Self::begin) does.
    ///
    /// The default runs both as transactions. Override it to make reads cheaper, or to fail as
    /// [`Stale`](crate::ErrorKind::Stale) when the claim's commits have been lost.
    async fn enter(&self, access: Access<'_>) -> Result<Option<Box<dyn Open<DB>>>> {
        self.begin(access.tokens, access.isolation).await
    }

    /// The Postgres statements that do what [`enter`](Self::enter) does, in a transaction that
    /// another driver has begun. A store that wraps another passes this on.
    fn admission(&self, _access: Access<'_>) -> Result<String> {
        Err(no_other_drivers())
    }

    /// The committed fences of `names`, without waiting for any transaction.
    async fn fences(&self, namespace: &Namespace, names: &[Name]) -> Result<Vec<Fence>>;

    /// The highest number among the fences and the floor, with its name unless it is the floor's.
    ///
    /// It gets as long as it takes, as does [`prune`](Self::prune), so bound each of its requests.
    async fn highest(&self, namespace: &Namespace) -> Result<(Option<Name>, i64)>;

    /// Whether the namespace has any fence or a floor. Override it if that takes no full scan.
    async fn is_used(&self, namespace: &Namespace) -> Result<bool> {
        Ok(self.highest(namespace).await?.1 > 0)
    }

    /// Removes the records at or below `horizon` that are not in use, having raised the floor to
    /// the highest of them. Returns how many.
    async fn prune(&self, namespace: &Namespace, horizon: i64) -> Result<u64>;

    /// Deletes all that the namespace has stored, its floor included.
    async fn erase(&self, namespace: &Namespace) -> Result<()>;

    /// Reports on the settings and privileges that the guard depends on, and on protected tables.
    async fn check(&self) -> Result<Vec<Finding>>;

    /// Makes a table check the fence of each row that is written, and returns the table's name. By
    /// default a store cannot.
    async fn protect(&self, _protection: Protection<'_>) -> Result<String> {
        Err(no_protection())
    }

    /// Undoes [`protect`](Self::protect), and returns whether the table was protected.
    async fn unprotect(&self, _table: &str) -> Result<bool> {
        Err(no_protection())
    }

    /// Whether the primary has a committed record of `job`. By default a store keeps none.
    async fn has_job(&self, _job: &Job) -> Result<bool> {
        Err(no_jobs())
    }
}

/// Completes once a read or transaction is over. If it was dropped, and turned out to have lost its
/// connection or to have let a write out, that is the error.
pub type Watch = BoxFuture<'static, Option<Error>>;

/// An open guarded transaction or read. Dropping it rolls it back.
#[async_trait]
pub trait Open<DB: Database>: Send {
    /// The connection that the transaction runs on.
    fn connection(&self) -> &DB::Connection;

    /// The same, for running statements.
    fn connection_mut(&mut self) -> &mut DB::Connection;

    /// Finishes what has to precede the commit, such as an upload, and makes none of it visible.
    /// Unlike the commit it has no time limit. By default there is nothing to do.
    async fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Commits. `Ok` means committed, and any error but
    /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) means that nothing was written.
    async fn commit(self: Box<Self>) -> Result<()>;

    /// Rolls back.
    async fn rollback(self: Box<Self>) -> Result<()>;

    /// Asked once, at the start. It lets a retry tell an eviction from the caller's own error.
    fn watch(&mut self) -> Option<Watch> {
        None
    }

    /// Whether it sees a record of `job`. By default a store keeps none.
    async fn has_job(&mut self, _job: &Job) -> Result<bool> {
        Err(no_jobs())
    }

    /// Writes a record of `job`, which has none, as done under the token `number`.
    async fn add_job(&mut self, _job: &Job, _number: i64) -> Result<()> {
        Err(no_jobs())
    }
}

pub(crate) fn no_other_drivers() -> Error {
    Error::invalid("another driver's connection can be guarded on a Postgres store alone")
}

fn no_jobs() -> Error {
    Error::invalid("this kind of store keeps no records of jobs")
}

pub(crate) fn no_protection() -> Error {
    Error::invalid("this kind of store cannot protect tables")
}
