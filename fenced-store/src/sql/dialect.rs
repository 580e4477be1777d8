//! Where the three databases differ.
//!
//! The guard's SQL is sent as text, several statements to a round trip, which also gets it through
//! any pooler. The values in it are numbers, hex digits, quoted schema names, and namespaces, whose
//! alphabet is letters, digits, `-` and `_`. No caller's text is ever pasted in. Nor is a whole
//! grant id, where sqlx or the server could log it.

use std::fmt::Display;

use lock_core::{Finding, Name, Namespace, Url};
use sqlx::Connection;

use super::pool::Tag;
use super::sessions::Sessions;
use crate::storage::{Access, Move, Protection, no_protection};
use crate::{Database, Result};

/// The shape of every row that the guard reads: a name, a number and a grant id.
pub type Row = (Option<Vec<u8>>, i64, Option<Vec<u8>>);

pub type Conn<DB> = <DB as sqlx::Database>::Connection;

pub type Options<DB> = <Conn<DB> as Connection>::Options;

/// The versions of a store's two parts, which are 0 for what is missing.
#[derive(Clone, Copy, Default)]
pub struct Versions {
    pub tables: i64,
    pub routines: i64,
}

/// How a guarded transaction turned out to have ended, once it has been rolled back.
#[derive(PartialEq, Eq)]
pub enum Ending {
    /// It was open until then.
    Intact,
    /// The caller's SQL had ended it, and the server has been refusing writes since.
    Early,
    /// The same, with nothing to refuse them.
    Unguarded,
}

pub trait Dialect: Sessions + Database<Connection = Conn<Self>> {
    /// The versions that this code writes. It also works with newer routines.
    const VERSIONS: Versions;

    /// Whether the database takes one writer at a time, so that this process should queue its own.
    const SINGLE_WRITER: bool = false;

    /// Whether [`enter`](Self::enter) also takes a connection whose read is still open, and ends that.
    const ENTERS_FROM_READ: bool = false;

    /// How many fences one statement of a repair goes through, as an `OFFSET` takes it.
    const PAGE: &'static str = "20000";

    /// An expression for this server's incarnation, which is valid after the
    /// [`preamble`](Self::preamble). Without one, fences record neither that nor their commits.
    const INCARNATION: Option<&'static str>;

    /// Where the tables are. It displays as the quoted name of their schema.
    type Site: Display + Clone + Send + Sync + 'static;

    /// What a guarded transaction or read has to remember.
    type Guard: Send + Sync + 'static;

    /// Options for each server in the URL. With `create`, they may make a database that is missing.
    fn servers(url: &Url, create: bool) -> Result<Vec<Options<Self>>>;

    /// Sets up a database that Fenced opened from a URL.
    fn prepare(_: &mut Conn<Self>) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// The script that creates or upgrades the store.
    fn schema() -> &'static str;

    /// The script that lets a role use the store.
    fn grants(_quoted_role: &str) -> String {
        String::new()
    }

    /// [`schema`](Self::schema) and the [`extras`](Self::extras), for the command-line client.
    fn client_script() -> String {
        Self::schema().to_owned()
    }

    /// [`grants`](Self::grants), and those on the extras.
    fn client_grants(quoted_role: &str) -> String {
        Self::grants(quoted_role)
    }

    /// Statements that create what other languages need, and the store can do without.
    fn extras() -> Option<String> {
        None
    }

    /// Statements that put back the routines that the store lacks, if it has all of its tables.
    fn repairs(
        _: &mut Conn<Self>,
        _: &Self::Site,
        _: &Options<Self>,
    ) -> impl Future<Output = Result<Option<String>>> + Send {
        async { Ok(None) }
    }

    /// Whether a claim has met a new incarnation since the last call. It serves a database on which
    /// none of the store's own statements would miss a routine.
    fn take_news_of_restore(_: &Self::Site) -> bool {
        false
    }

    /// Finds the store, if there is one, and changes nothing.
    fn find(
        connection: &mut Conn<Self>,
        options: &Options<Self>,
    ) -> impl Future<Output = Result<Option<(Self::Site, Versions)>>> + Send;

    /// Fails if the guard cannot work on this server.
    fn vet(_: &mut Conn<Self>) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// [`schema`](Self::schema), for a client with these options, with its waits for locks bounded.
    fn install(options: &Options<Self>) -> Result<String>;

    /// Goes before each of the store's own statements. It sets what they rely on, and fails as
    /// [`not_primary`](super::errors::not_primary) on a standby or a read-only server.
    fn preamble(site: &Self::Site) -> Result<String>;

    /// Runs statements, and returns their rows and how many rows they changed.
    fn run(
        connection: &mut Conn<Self>,
        sql: String,
    ) -> impl Future<Output = Result<(Vec<Row>, u64)>> + Send;

    /// A literal for `bytes`.
    fn bytes(bytes: &[u8]) -> String {
        format!("x'{}'", hex::encode(bytes))
    }

    /// What follows `FROM` to select the rows of `names`.
    fn rows_of<'a>(
        site: &Self::Site,
        namespace: &Namespace,
        names: impl Iterator<Item = &'a Name>,
    ) -> String {
        let names = list(names, ", ", |name| Self::bytes(name.as_bytes()));
        format!("{site}.fenced_fences WHERE namespace = '{namespace}' AND name IN ({names})")
    }

    /// Makes the moves, and once they are committed reads as
    /// [`read_moved`](super::rows::read_moved) does. It need not read if it has made them all.
    fn advance(
        connection: &mut Conn<Self>,
        site: &Self::Site,
        namespace: &Namespace,
        moves: &[Move],
        wait: bool,
    ) -> impl Future<Output = Result<Option<Vec<Row>>>> + Send;

    /// Ends the transactions that block a move, if any. The connection's statements are not logged.
    fn evict(
        _: &mut Conn<Self>,
        _: &Self::Site,
        _: &Namespace,
        _blocked: &Move,
    ) -> impl Future<Output = Result<bool>> + Send {
        async { Ok(false) }
    }

    /// Creates the namespace's floor if it is missing.
    fn create_floor(site: &Self::Site, namespace: &Namespace) -> String {
        format!("INSERT INTO {site}.fenced_floors VALUES ('{namespace}', 0) ON CONFLICT DO NOTHING")
    }

    /// A condition that leaves out the fences in use, unless [`delete`](Self::delete) skips them.
    fn is_idle(_: &Self::Site) -> String {
        "TRUE".to_owned()
    }

    /// Deletes the fences that match `condition`, and selects their count as a number.
    fn delete(site: &Self::Site, condition: &str) -> String;

    /// Reports on the server's settings and this login's privileges.
    fn check(
        connection: &mut Conn<Self>,
        site: &Self::Site,
    ) -> impl Future<Output = Result<Vec<Finding>>> + Send;

    fn protect(
        _: &mut Conn<Self>,
        _: &Self::Site,
        _: Protection<'_>,
    ) -> impl Future<Output = Result<String>> + Send {
        async { Err(no_protection()) }
    }

    fn unprotect(
        _: &mut Conn<Self>,
        _: &Self::Site,
        _table: &str,
    ) -> impl Future<Output = Result<bool>> + Send {
        async { Err(no_protection()) }
    }

    fn guard(site: &Self::Site, access: Access<'_>, tag: Tag) -> Self::Guard;

    /// Begins a transaction that sqlx knows of, on the primary, and returns whether the fences
    /// match. Unless it is read-only, they are locked. It takes the guard's tag before it can wait.
    fn enter(
        connection: &mut Conn<Self>,
        guard: &mut Self::Guard,
        access: Access<'_>,
    ) -> impl Future<Output = Result<bool>> + Send;

    /// See [`Storage::admission`](crate::storage::Storage::admission).
    fn admission(_: &Self::Site, _: Access<'_>) -> Result<String> {
        Err(crate::storage::no_other_drivers())
    }

    /// Keeps further writes from landing, now that sqlx has rolled the whole transaction back.
    fn seal(_: &mut Conn<Self>) {}

    /// Commits, provided that the transaction is still the one that entered, and leaves the
    /// connection as [`rollback`](Self::rollback) does.
    fn commit(
        connection: &mut Conn<Self>,
        guard: &Self::Guard,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Undoes, from any state, all that `enter` and the caller did. It may leave a transaction that
    /// holds no fence, as long as sqlx counts it.
    fn rollback(
        connection: &mut Conn<Self>,
        guard: &Self::Guard,
    ) -> impl Future<Output = Result<Ending>> + Send;
}

/// Implements [`Dialect::run`], whose sqlx bounds are simplest to meet on a concrete type. `$sort`
/// turns the driver's error into Fenced's.
macro_rules! run_text {
    ($sort:expr) => {
        async fn run(
            connection: &mut $crate::sql::dialect::Conn<Self>,
            sql: String,
        ) -> $crate::Result<(Vec<$crate::sql::dialect::Row>, u64)> {
            use futures_util::TryStreamExt;
            use sqlx::{Executor, Row};

            let (mut rows, mut changed) = (Vec::new(), 0);
            let mut results = connection.fetch_many(sqlx::raw_sql(sqlx::AssertSqlSafe(sql)));
            while let Some(result) = results.try_next().await.map_err($sort)? {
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

/// The condition that picks one fence's row.
pub fn row_of<DB: Dialect>(namespace: &Namespace, name: &Name) -> String {
    format!("namespace = '{namespace}' AND name = {}", DB::bytes(name.as_bytes()))
}

pub fn list<T>(
    items: impl IntoIterator<Item = T>,
    separator: &str,
    each: impl FnMut(T) -> String,
) -> String {
    items.into_iter().map(each).collect::<Vec<_>>().join(separator)
}

#[cfg(any(feature = "mysql", feature = "postgres"))]
pub fn level(isolation: crate::Isolation) -> &'static str {
    match isolation {
        crate::Isolation::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
        crate::Isolation::RepeatableRead => "ISOLATION LEVEL REPEATABLE READ",
        crate::Isolation::Serializable => "ISOLATION LEVEL SERIALIZABLE",
    }
}
