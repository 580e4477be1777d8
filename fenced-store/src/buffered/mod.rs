//! The guard on a store that cannot hold a fence still: Redis, etcd and object stores.
//!
//! A transaction buffers its writes, and its commit is one atomic step that compares the fences.
//! Nothing blocks, so nothing is evicted. A store supplies those steps by [`Atomic`].
//!
//! Each fence counts the commits of its claim, and a commit names the count that it follows. That
//! one comparison does the work of SQL's row lock:
//!
//! | Danger | Why it is none |
//! |---|---|
//! | Two transactions of one token read, and both write | The first moves the count, and the second conflicts |
//! | A commit is sent twice | The first copy moves the count, and leaves its id to be recognised by |
//! | A commit that was given up on arrives after the claim's next read | An empty commit has moved the count before that read |
//! | The store has lost a commit | Its count is below the claim's |

#![allow(dead_code, reason = "each store uses a part, and any may be left out of a build")]

mod commit;
mod session;
mod storage;
#[cfg(any(feature = "etcd", feature = "redis"))]
pub(crate) mod text;

use async_trait::async_trait;
use lock_core::{Finding, Name, Namespace};

pub(crate) use self::session::Session;
#[allow(unused_imports, reason = "the stores may be left out of a build")]
pub(crate) use self::storage::storage;
use crate::storage::Move;
use crate::{Database, ErrorKind, Fence, Job, Result, Token};

/// What a store keeps for one name. For a name with none, the floor and zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    /// It has no grant if an earlier incarnation of the server took the claim.
    pub fence: Fence,
    /// How many commits the claim has made. Claiming the same token again leaves it as it is.
    pub commits: u64,
    /// The [`Commit::id`] of the latest of them, or 0.
    pub last_commit: u64,
}

/// The condition of a commit, and what it writes besides the caller's data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Commit<'a> {
    /// They share a namespace and are sorted by name. There is at least one.
    pub tokens: &'a [Token],
    /// The count that each token's record must have. The commit adds one.
    pub commits: &'a [u64],
    /// Random, and never 0. It goes into each record.
    pub id: u64,
    /// The jobs to record, each with the number of its token.
    pub jobs: &'a [(Job, i64)],
}

impl<'a> Commit<'a> {
    pub fn namespace(self) -> &'a Namespace {
        self.tokens[0].namespace()
    }

    /// Each token, and the count that its record must have.
    pub fn each(self) -> impl Iterator<Item = (&'a Token, u64)> + Clone {
        self.tokens.iter().zip(self.commits.iter().copied())
    }

    /// Whether the condition holds, given each token's record.
    pub fn follows(self, records: &[Record]) -> bool {
        let holds = |((token, commits), record): ((&Token, u64), &Record)| {
            record.fence == Fence::of(token) && record.commits == commits
        };
        records.len() == self.tokens.len() && self.each().zip(records).all(holds)
    }
}

/// How a store answered a [`Commit`].
#[derive(Debug)]
pub(crate) enum Verdict {
    Applied,
    /// The condition does not hold. These are the tokens' records.
    Refused(Vec<Record>),
}

/// What a read found, and the records of the claim's names at that same moment, on the primary.
pub(crate) type Found<T> = (Vec<Record>, T);

/// The atomic steps of a store without transactions. Each runs on the primary, or fails.
///
/// The steps that [`Storage`](crate::storage::Storage) has too mean what they do there.
#[async_trait]
pub(crate) trait Atomic: Sized + Send + Sync + 'static {
    /// Its connection wraps a [`Session`], and has the store's own reads and writes.
    type Database: Database<Connection: From<Session<Self>> + AsMut<Session<Self>>>;

    /// What a read or a transaction gathers. The default writes nothing.
    type Buffer: Default + Send + Sync;

    /// The most names that one read or transaction covers.
    const MAX_NAMES: usize = Name::MAX_PER_CALL;

    /// How many names `tokens` count as, towards that limit.
    fn count_names(tokens: &[Token]) -> usize {
        tokens.len()
    }

    /// Starts a read or a transaction. By default a read checks its fences, and a transaction asks
    /// nothing of the store, so that one that only writes takes a single round trip.
    async fn begin(session: &mut Session<Self>) -> Result<()> {
        if session.is_read_only() { session.check().await } else { Ok(()) }
    }

    /// Finishes what has to precede the commit, however long that takes. None of it may be visible
    /// yet. It can be called twice.
    async fn prepare(&self, _buffer: &mut Self::Buffer) -> Result<()> {
        Ok(())
    }

    /// In one atomic step: if the condition holds, writes the buffer and the jobs, and updates the
    /// records. It may be called again with the same buffer.
    ///
    /// It fails as [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) if it may have been applied,
    /// or may yet be. A driver that resends by itself can be refused because of its own first
    /// copy. Unless the records show which commit followed `commit.commits`, that is unknown too.
    async fn commit(&self, commit: Commit<'_>, buffer: &mut Self::Buffer) -> Result<Verdict>;

    /// Tidies up after a transaction that is known to have written nothing. It is not called for
    /// one that is dropped.
    async fn discard(&self, _buffer: Self::Buffer) {}

    /// The record of each name, in order. They need not be of one moment.
    async fn records(&self, namespace: &Namespace, names: &[Name]) -> Result<Vec<Record>>;

    /// Whether `job` is recorded. `names` are of its namespace, and may be none.
    async fn has_job(&self, job: &Job, names: &[Name]) -> Result<Found<bool>>;

    async fn advance(&self, namespace: &Namespace, moves: &[Move]) -> Result<Vec<Fence>>;

    async fn highest(&self, namespace: &Namespace) -> Result<(Option<Name>, i64)>;

    async fn is_used(&self, namespace: &Namespace) -> Result<bool> {
        Ok(self.highest(namespace).await?.1 > 0)
    }

    async fn prune(&self, namespace: &Namespace, horizon: i64) -> Result<u64>;

    async fn erase(&self, namespace: &Namespace) -> Result<()>;

    async fn check(&self) -> Result<Vec<Finding>>;
}

/// Sends a request that is safe to repeat, and once more if it fails in passing. A connection can
/// have died, or lost its primary, at any time since its last use.
pub(crate) async fn repeated<T, F: Future<Output = Result<T>>>(send: impl Fn() -> F) -> Result<T> {
    match send().await {
        Err(error)
            if matches!(error.kind(), ErrorKind::OutcomeUnknown | ErrorKind::Unavailable) => {}
        outcome => return outcome,
    }
    send().await.map_err(|error| match error.kind() {
        ErrorKind::OutcomeUnknown => {
            error.recast(ErrorKind::Unavailable, "the store is unavailable")
        }
        _ => error,
    })
}
