//! Postgres. A guarded transaction holds its fences' row locks, and an advisory lock by which a
//! successor can find and end it. The rules themselves are in `schema.sql`.

use futures_util::{FutureExt, StreamExt};
use lock_core::{Finding, Namespace, Url};
use sqlx::postgres::{PgConnectOptions, PgDatabaseError, PgSeverity, PgTransactionManager};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Postgres, SqlSafeStr};
use sqlx_core::transaction::TransactionManager;

use super::dialect::{
    Check, Dialect, ENDED_EARLY, grant_of, level, list, number, row_of, run_text, unknown_outcome,
};
use crate::storage::Move;
use crate::{Database, Error, ErrorKind, Isolation, Result, Token};

/// The `COMMIT` of a failed transaction reports success, so a probe goes first. It fails in a failed
/// transaction, and divides by zero in any but the one that entered. `AND CHAIN` leaves an empty
/// transaction for the `ROLLBACK` that sqlx is owed, which would otherwise draw a warning.
const COMMIT: &str =
    "SELECT 1 / length(concat(current_setting('fenced.entered', true))); COMMIT AND CHAIN";

/// Only a dead connection fails this often, and nothing lands through that.
const SEAL_ATTEMPTS: usize = 8;

impl Database for Postgres {
    type Connection = PgConnection;
}

impl Dialect for Postgres {
    const SCHEMA: &'static str =
        concat!(include_str!("schema.sql"), "\n", include_str!("protect.sql"));
    const GRANTS: &'static str = include_str!("grants.sql");
    const INSTALLED: &'static str = "SELECT count(to_regclass('fenced_store_version'))";
    /// They rely on row locks. Under a stricter default they would fail where they should wait.
    const PREAMBLE: &'static str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ";

    type Guard = ();

    run_text!();

    fn options(url: &Url) -> Result<PgConnectOptions> {
        lock_core::sql::postgres_options(url)
    }

    fn bytes(bytes: &[u8]) -> String {
        format!(r"E'\\x{}'::bytea", hex::encode(bytes))
    }

    fn advance(namespace: &Namespace, moves: &[Move], wait: bool) -> String {
        format!(
            "SELECT * FROM fenced_advance('{namespace}', ARRAY[{}], ARRAY[{}]::bigint[], ARRAY[{}]::bytea[], {wait})",
            list(moves, ",", |step| Self::bytes(step.name.as_bytes())),
            list(moves, ",", |step| step.to.number.to_string()),
            list(moves, ",", grant_of::<Self>),
        )
    }

    async fn evict(
        connection: &mut PgConnection,
        namespace: &Namespace,
        blocked: &Move,
    ) -> Result<bool> {
        let sql = format!(
            include_str!("evict.sql"),
            row = row_of::<Self>(namespace, &blocked.name),
            number = blocked.to.number,
            revoking = blocked.to.grant.is_none(),
        );
        let ended = number::<Self>(connection, &sql).await.map_err(|error| match error.kind() {
            ErrorKind::Invalid => {
                error.context("run holders as one role, or grant pg_signal_backend")
            }
            _ => error,
        })?;
        Ok(ended > 0)
    }

    fn delete(condition: &str) -> String {
        format!(
            "DELETE FROM fenced_fences WHERE (namespace, name) IN \
             (SELECT namespace, name FROM fenced_fences WHERE {condition} FOR UPDATE SKIP LOCKED)"
        )
    }

    fn checks() -> Vec<Check> {
        vec![
            Check {
                condition: "current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off'",
                holds: "commits are flushed to disk",
                fails: Finding::problem(
                    "durability",
                    "a crash can lose acknowledged commits",
                    "set fsync = on and synchronous_commit = on",
                ),
            },
            Check {
                condition: "NOT pg_is_in_recovery() AND (SELECT bool_and(has_table_privilege(t, p)) \
                    FROM unnest(ARRAY['fenced_fences', 'fenced_floors', 'fenced_jobs']) t, \
                    unnest(ARRAY['SELECT', 'INSERT', 'UPDATE']) p)",
                holds: "this role can claim",
                fails: Finding::problem(
                    "privileges",
                    "this role cannot write the fences, or the server is a standby",
                    "connect to the primary, and apply `fencectl schema postgres --grant ROLE`",
                ),
            },
            Check {
                condition: include_str!("can_evict.sql"),
                holds: "this role can evict every ordinary role that can hold a fence",
                fails: Finding::warning(
                    "eviction",
                    "another role can hold a fence, and this role could not end its transaction",
                    "run all holders as one role, or GRANT pg_signal_backend to each",
                ),
            },
        ]
    }

    fn guard(_: &[Token]) {}

    async fn enter(
        connection: &mut PgConnection,
        (): &(),
        tokens: &[Token],
        isolation: Option<Isolation>,
    ) -> Result<bool> {
        let enter = list(tokens, ", ", |token| format!("fenced_enter('{token}')"));
        let sql = format!("BEGIN {}; SELECT {enter}", isolation.map_or("", level));
        match PgTransactionManager::begin(connection, Some(AssertSqlSafe(sql).into_sql_str())).await
        {
            Ok(()) => Ok(true),
            Err(error) if reported(&error).is_some_and(|error| error.code() == "FN001") => {
                Ok(false)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The other dialects refuse such writes by themselves. Here they would each commit, so a
    /// read-only transaction is queued ahead of them.
    fn seal(connection: &mut PgConnection) {
        // The first poll queues it, and may instead meet the error of an abandoned statement.
        for _ in 0..SEAL_ATTEMPTS {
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

    async fn commit(connection: &mut PgConnection, (): &()) -> Result<()> {
        // This finishes any statement that the caller abandoned. It costs no round trip, and if it
        // fails, the COMMIT is certain not to have been sent.
        connection.flush().await?;
        let mut probed = false;
        let mut results = connection.fetch_many(sqlx::raw_sql(COMMIT));
        while let Some(result) = results.next().await {
            match result {
                Ok(_) => probed = true,
                Err(error) => return Err(commit_error(error, probed)),
            }
        }
        Ok(())
    }
}

fn commit_error(error: sqlx::Error, probed: bool) -> Error {
    let Some(report) = reported(&error) else { return unknown_outcome(error) };
    match (report.code(), report.severity()) {
        ("25P02", _) if !probed => Error::from(error).context(ENDED_EARLY),
        ("22012", _) if !probed => Error::new(
            ErrorKind::OutcomeUnknown,
            "the transaction was ended early, by a COMMIT or ROLLBACK statement or by a savepoint \
             that failed to begin, and whatever ran after that was not guarded",
        ),
        // The server answers in order, so it had ended the session before it reached the COMMIT.
        ("57P01" | "25P03", _) if !probed => error.into(),
        // A pooler reports a lost server in class 08, whatever became of the commit.
        (code, PgSeverity::Error) if !code.starts_with("08") => error.into(),
        _ => unknown_outcome(error),
    }
}

fn reported(error: &sqlx::Error) -> Option<&PgDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}
