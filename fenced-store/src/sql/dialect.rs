//! Where the three databases differ.
//!
//! All of the guard's SQL is sent as text, several statements to a round trip, which also gets it
//! through any pooler. The values in it are numbers, hex digits and namespaces, whose alphabet is
//! letters, digits, `-` and `_`. No caller's text is ever pasted in.

use lock_core::{Finding, Name, Namespace, Url};
use sqlx::Connection;

use crate::storage::Move;
use crate::{Database, Error, ErrorKind, Isolation, Result, Token};

/// The shape of every row that the guard reads: a name, a number and a grant id.
pub type Row = (Option<Vec<u8>>, i64, Option<Vec<u8>>);

pub type Conn<DB> = <DB as sqlx::Database>::Connection;

/// One health check: a SQL condition, and what to report if it holds and if it does not.
pub struct Check {
    pub condition: &'static str,
    pub holds: &'static str,
    pub fails: Finding,
}

pub trait Dialect: sqlx::Database + Database<Connection = Conn<Self>> {
    const SCHEMA: &'static str;

    /// What `$role` needs in order to use the schema.
    const GRANTS: &'static str = "";

    /// A count that is 1 if the version table exists.
    const INSTALLED: &'static str;

    /// Whether the database takes one writer at a time, so that this process should queue its own.
    const SINGLE_WRITER: bool = false;

    /// Goes before each of the store's own statements.
    const PREAMBLE: &'static str = "";

    /// What a guarded transaction has to remember.
    type Guard: Send + Sync + 'static;

    fn options(url: &Url) -> Result<<Conn<Self> as Connection>::Options>;

    /// Sets up a database that Fenced opened from a URL.
    fn prepare(_: &mut Conn<Self>) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Runs statements, and returns their rows and how many rows they changed.
    fn run(
        connection: &mut Conn<Self>,
        sql: String,
    ) -> impl Future<Output = Result<(Vec<Row>, u64)>> + Send;

    /// A literal for `bytes`.
    fn bytes(bytes: &[u8]) -> String {
        format!("x'{}'", hex::encode(bytes))
    }

    /// Makes the moves, and then reads as [`read_fences`] does.
    fn advance(namespace: &Namespace, moves: &[Move], wait: bool) -> String;

    /// Ends the transactions that block a move, if any.
    fn evict(
        connection: &mut Conn<Self>,
        namespace: &Namespace,
        blocked: &Move,
    ) -> impl Future<Output = Result<bool>> + Send;

    /// Creates the namespace's floor if it is missing.
    fn create_floor(namespace: &Namespace) -> String {
        format!("INSERT INTO fenced_floors VALUES ('{namespace}', 0) ON CONFLICT DO NOTHING")
    }

    /// A condition that leaves out the fences in use, unless [`delete`](Self::delete) skips them.
    fn is_idle() -> String {
        "TRUE".to_owned()
    }

    /// Deletes the fences that match `condition`.
    fn delete(condition: &str) -> String;

    fn checks() -> Vec<Check>;

    fn guard(tokens: &[Token]) -> Self::Guard;

    /// Begins a transaction that sqlx knows of, and locks the fences. Returns whether they match.
    fn enter(
        connection: &mut Conn<Self>,
        guard: &Self::Guard,
        tokens: &[Token],
        isolation: Option<Isolation>,
    ) -> impl Future<Output = Result<bool>> + Send;

    /// Keeps further writes from landing, now that sqlx has rolled the whole transaction back.
    fn seal(_: &mut Conn<Self>) {}

    /// Commits, provided that the transaction is still the one that entered.
    fn commit(
        connection: &mut Conn<Self>,
        guard: &Self::Guard,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Undoes, from any state, what `enter` did beyond a plain `BEGIN`. A `ROLLBACK` follows.
    fn leave(_: &mut Conn<Self>, _: &Self::Guard) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// Implements [`Dialect::run`], whose sqlx bounds are simplest to meet on a concrete type.
macro_rules! run_text {
    () => {
        async fn run(
            connection: &mut $crate::sql::dialect::Conn<Self>,
            sql: String,
        ) -> $crate::Result<(Vec<$crate::sql::dialect::Row>, u64)> {
            use futures_util::TryStreamExt;
            use sqlx::{Executor, Row};

            let (mut rows, mut changed) = (Vec::new(), 0);
            let mut results = connection.fetch_many(sqlx::raw_sql(sqlx::AssertSqlSafe(sql)));
            while let Some(result) = results.try_next().await? {
                match result {
                    sqlx::Either::Left(done) => changed += done.rows_affected(),
                    sqlx::Either::Right(row) => rows.push((
                        row.try_get_unchecked(0)?,
                        row.try_get_unchecked(1)?,
                        row.try_get_unchecked(2)?,
                    )),
                }
            }
            Ok((rows, changed))
        }
    };
}

pub(super) use run_text;

/// Reads one number, or 0 for `NULL`.
pub async fn number<DB: Dialect>(connection: &mut Conn<DB>, expression: &str) -> Result<i64> {
    Ok(number_in(DB::run(connection, select_number(expression)).await?.0))
}

pub fn select_number(expression: &str) -> String {
    format!("SELECT NULL, COALESCE(({expression}), 0), NULL")
}

pub fn number_in(rows: Vec<Row>) -> i64 {
    rows.first().map_or(0, |row| row.1)
}

/// The rows of `names`, and the floor as a row with no name. One statement, so one snapshot.
pub fn read_fences<'a, DB: Dialect>(
    namespace: &Namespace,
    names: impl Iterator<Item = &'a Name>,
) -> String {
    let names = list(names, ", ", |name| DB::bytes(name.as_bytes()));
    format!(
        "SELECT name, number, grant_id FROM fenced_fences \
         WHERE namespace = '{namespace}' AND name IN ({names}) \
         UNION ALL SELECT NULL, number, NULL FROM fenced_floors WHERE namespace = '{namespace}'"
    )
}

/// The condition that picks one fence's row.
pub fn row_of<DB: Dialect>(namespace: &Namespace, name: &Name) -> String {
    format!("namespace = '{namespace}' AND name = {}", DB::bytes(name.as_bytes()))
}

/// A literal for the grant that a move leaves in its fence.
pub fn grant_of<DB: Dialect>(step: &Move) -> String {
    step.to.grant.map_or_else(|| "NULL".to_owned(), |grant| DB::bytes(grant.as_bytes()))
}

pub fn list<T>(
    items: impl IntoIterator<Item = T>,
    separator: &str,
    each: impl FnMut(T) -> String,
) -> String {
    items.into_iter().map(each).collect::<Vec<_>>().join(separator)
}

#[cfg(any(feature = "mysql", feature = "postgres"))]
pub fn level(isolation: Isolation) -> &'static str {
    match isolation {
        Isolation::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
        Isolation::RepeatableRead => "ISOLATION LEVEL REPEATABLE READ",
        Isolation::Serializable => "ISOLATION LEVEL SERIALIZABLE",
    }
}

/// Why a commit was refused when the transaction was no longer the one that had entered.
pub const ENDED_EARLY: &str = "not committed, because the transaction had already failed or ended";

pub fn unknown_outcome(error: impl Into<Error>) -> Error {
    error.into().recast(ErrorKind::OutcomeUnknown, "the commit may or may not have happened")
}
