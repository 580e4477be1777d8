//! Beginning and ending a guarded transaction, on a connection that the caller's SQL can disturb.
//!
//! | The caller's SQL | What stops it |
//! |---|---|
//! | `COMMIT` | A held cursor that fails every commit, until the guard's own closes it |
//! | `ROLLBACK`, and then a write | The session is read-only by default, on a direct connection |
//!
//! Behind a pooler the second cannot be set, and what is left is to notice. For that the guard's
//! transaction is `DEFERRABLE`, which has no effect on one that may write. It is the one property
//! that can still be read, through `ROLLBACK AND CHAIN`, after a transaction has failed.
//!
//! sqlx does not count the reply to a `COPY`, so after one that was dropped it can give each statement
//! the answer to the one before. Whatever follows the caller's SQL therefore asks for an echo.

use futures_util::{FutureExt, StreamExt};
use sqlx::postgres::{PgSeverity, PgTransactionManager};
use sqlx::{
    AssertSqlSafe, Connection, Either, Executor, PgConnection, Postgres, Row as _, SqlSafeStr,
};
use sqlx_core::transaction::TransactionManager;

use super::{arrays, begin, code, reported};
use crate::sql::dialect::{Dialect, Ending, Row, level};
use crate::sql::errors::{ENDED_EARLY, unguarded, unknown_outcome};
use crate::sql::pool::Tag;
use crate::sql::rows::{ending, number_in, select_number};
use crate::storage::Access;
use crate::{Error, ErrorKind, Result};

const STALE: &str = "FN001";
const NO_TRANSACTION: &str = "25P01";
const FAILED_TRANSACTION: &str = "25P02";
const NO_SUCH_CURSOR: &str = "34000";

/// An expression that undoes `fenced_seal`, and is 2 if that had done anything, or else 0. It resets
/// the setting if it can, so that the session follows the server when that is made read-only.
pub const UNSEAL: &str = include_str!("unseal.sql");

/// Only a dead connection fails this often, and nothing lands through that.
const QUEUE_ATTEMPTS: usize = 8;

pub struct Guard {
    pub site: String,
    pub read_only: bool,
    pub tag: Tag,
}

impl Guard {
    pub async fn enter(&self, connection: &mut PgConnection, access: Access<'_>) -> Result<bool> {
        let (site, admission) = (&self.site, admission(&self.site, access, self.tag)?);
        let sql = match access.read_only {
            // The caller's statements share the snapshot in which the fences matched.
            true => format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {admission}"),
            // The seal is committed, to outlast a ROLLBACK. The chained transaction may still write.
            false => format!(
                "BEGIN DEFERRABLE {}; CALL {site}.fenced_seal(); COMMIT AND CHAIN; {admission}",
                access.isolation.map_or("", level),
            ),
        };
        let begun = match PgTransactionManager::get_transaction_depth(connection) {
            0 => begin(connection, sql).await,
            // It takes the place of a read, in sqlx's count too.
            _ => run_with_echo(connection, &format!("ROLLBACK; {sql}")).await.map(drop),
        };
        match begun {
            Err(error) if code(&error) == Some(STALE) => Ok(false),
            begun => begun.map(|()| true),
        }
    }

    pub async fn commit(&self, connection: &mut PgConnection) -> Result<()> {
        // This finishes any statement that the caller abandoned. It costs no round trip, and if it
        // fails, the COMMIT is certain not to have been sent.
        connection.flush().await?;
        // The COMMIT of a failed transaction reports success, but MOVE fails in it, and in any
        // other than the one that entered. AND CHAIN leaves an empty transaction for the ROLLBACK
        // that sqlx is owed, which would otherwise draw a warning.
        let echo = Tag::random().to_string();
        let sql = format!(
            "SELECT {echo}, pg_catalog.set_config('fenced.committing', 'on', true); \
             MOVE fenced_guard; CLOSE fenced_guard; COMMIT AND CHAIN"
        );
        let mut results = connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(sql)));
        let (mut answered, mut is_echoed) = (0, false);
        let error = loop {
            match results.next().await {
                None if is_echoed => return Ok(()),
                None => return Err(unknown_outcome(out_of_step())),
                Some(Ok(Either::Left(_))) => answered += 1,
                Some(Ok(Either::Right(row))) => {
                    is_echoed = row.try_get_unchecked(0).is_ok_and(|it: &str| it == echo);
                }
                Some(Err(error)) => break error,
            }
        };
        drop(results);
        let closed = answered >= 3;
        let Some(report) = reported(&error) else { return Err(unknown_outcome(error)) };
        Err(match (report.code(), report.severity()) {
            (FAILED_TRANSACTION, _) if !closed => match self.rollback(connection).await {
                Ok(Ending::Intact) => Error::from(error).context(ENDED_EARLY),
                Ok(_) => unguarded(),
                Err(error) => unknown_outcome(error),
            },
            // Even on a sealed session, SQL can ask for READ WRITE in so many words.
            (NO_SUCH_CURSOR, _) if !closed => unguarded(),
            // The server answers in order, so it had ended the session before it reached the COMMIT.
            ("57P01" | "25P03", _) if !closed => error.into(),
            // A pooler reports a lost server in class 08, whatever became of the commit.
            (code, PgSeverity::Error) if is_echoed && !code.starts_with("08") => error.into(),
            _ => unknown_outcome(error),
        })
    }

    pub async fn rollback(&self, connection: &mut PgConnection) -> Result<Ending> {
        let counted = PgTransactionManager::get_transaction_depth(connection) > 0;
        if self.read_only {
            let sql = if counted { "ROLLBACK; BEGIN" } else { "ROLLBACK" };
            return run_with_echo(connection, sql).await.map(|_| Ending::Intact);
        }
        let state = select_number(&format!(
            "{UNSEAL} + 4 * current_setting('transaction_deferrable')::boolean::int"
        ));
        let chain = if counted { "AND CHAIN" } else { "" };
        let mut stand_in = if counted { "" } else { "BEGIN NOT DEFERRABLE;" };
        let state = loop {
            let sql = format!("{stand_in} ROLLBACK AND CHAIN; {state}; COMMIT {chain}");
            match run_with_echo(connection, &sql).await {
                Err(error) if code(&error) == Some(NO_TRANSACTION) && stand_in.is_empty() => {
                    stand_in = "BEGIN NOT DEFERRABLE;";
                }
                rows => break number_in(rows?),
            }
        };
        Ok(match state {
            0 => Ending::Unguarded,
            2 => Ending::Early,
            _ => Ending::Intact,
        })
    }
}

async fn run_with_echo(connection: &mut PgConnection, sql: &str) -> Result<Vec<Row>> {
    let echo = Tag::random().to_string();
    let (mut rows, _) =
        Postgres::run(connection, format!("{sql}; {}", select_number(&echo))).await?;
    rows.pop().filter(|last| last.1.to_string() == echo).map(|_| rows).ok_or_else(out_of_step)
}

fn out_of_step() -> Error {
    Error::new(
        ErrorKind::Other,
        "the connection gave the answer to an earlier statement, as it does after a COPY that was \
         dropped before its end",
    )
}

/// Checks the fences, and then forbids a plain `COMMIT`, and in a read any write.
pub fn admission(site: &str, access: Access<'_>, tag: Tag) -> Result<String> {
    let Access { tokens, read_only, .. } = access;
    let first = tokens.first().ok_or_else(|| Error::invalid("there is no token to enter with"))?;
    // Unlike a SELECT, a CALL is not planned.
    let admit = format!(
        "CALL {site}.fenced_admit('{}', {}, {}, {}, {}, {}, {tag})",
        first.namespace(),
        arrays::bytes(tokens.iter().map(|token| token.name().as_bytes())),
        arrays::numbers(tokens.iter().map(|token| token.number())),
        arrays::bytes(tokens.iter().map(|token| ending(token.grant()))),
        arrays::numbers(access.each().map(|(_, commits)| commits)),
        !read_only,
    );
    let no_writes = if read_only { "SET TRANSACTION READ ONLY; " } else { "" };
    Ok(format!(
        "{admit}; {no_writes}\
         DECLARE fenced_guard CURSOR WITH HOLD FOR SELECT {site}.fenced_forbid_commit()"
    ))
}

/// Queues a read-only transaction ahead of the caller's next statement. It serves where the session
/// cannot be sealed.
pub fn queue_read_only(connection: &mut PgConnection) {
    // The first poll queues it, and may instead meet the error of an abandoned statement.
    for _ in 0..QUEUE_ATTEMPTS {
        let read_only = Some("BEGIN READ ONLY".into_sql_str());
        let mut begin = Box::pin(PgTransactionManager::begin(connection, read_only));
        match (&mut begin).now_or_never() {
            Some(Ok(())) => return,
            Some(Err(_)) => {}
            // Dropping it would queue a ROLLBACK.
            None => return std::mem::forget(begin),
        }
    }
}
