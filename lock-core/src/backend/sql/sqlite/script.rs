//! Running a script on a file that others may have locked.

use std::sync::Arc;

use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Executor, SqliteConnection};
use tokio::time::Instant;

use crate::backend::Action;
use crate::backend::sql::driver::{Arg, ops_json};
use crate::timeouts::{SERVER_TIMEOUT, WAIT_IN_EXCHANGE};
use crate::{Error, ErrorKind, Result};

const NOW: &str = "CAST(unixepoch('subsec') * 1000 AS INTEGER)";

const LOCKED: &str = "another connection is keeping the SQLite file locked for writing; \
    if its process is frozen, only resuming or ending that process frees the file";

/// Runs a script whose commits are on disk before anyone can see them.
///
/// It asks for that each time, so no failure can leave the setting of [`free_unflushed`] behind.
pub(super) async fn execute_flushed(
    connection: &mut SqliteConnection,
    sql: &str,
    args: &[Arg<'_>],
) -> Result<Vec<SqliteRow>> {
    // FULL does not flush the removal of a rollback journal, which is what commits.
    execute(connection, &["PRAGMA synchronous = EXTRA;\n", sql].concat(), args).await
}

/// Answers the exchange of `args` without a flush, if all that it does is free the client's own
/// locks. Otherwise it may have freed some, and the exchange still has to run.
///
/// If a power cut undoes this, the locks end with their lease, like all others held at the time.
/// That assumes WAL mode: with a rollback journal, the cut could corrupt the file.
pub(super) async fn free_unflushed(
    connection: &mut SqliteConnection,
    args: &[Arg<'_>],
) -> Result<Option<Vec<SqliteRow>>> {
    const FREE: &str = concat!("PRAGMA synchronous = NORMAL;\n", include_str!("free.sql"));

    let [_, _, Arg::Ops(ops)] = args else { return Ok(None) };
    if ops.iter().any(|op| op.action != Action::Release) {
        return Ok(None);
    }
    let rows = execute(connection, FREE, args).await?;
    Ok((rows.len() == ops.len()).then_some(rows))
}

/// Runs a script, again and again while another connection has the file locked.
pub(super) async fn execute(
    connection: &mut SqliteConnection,
    sql: &str,
    args: &[Arg<'_>],
) -> Result<Vec<SqliteRow>> {
    let is_exchange = args.iter().any(|arg| matches!(arg, Arg::Ops(_)));
    let deadline = Instant::now() + if is_exchange { WAIT_IN_EXCHANGE } else { SERVER_TIMEOUT };
    let sql: Arc<str> = sql.replace("$now", NOW).into();
    loop {
        let query = sqlx::query(AssertSqlSafe(sql.clone()));
        let query = args.iter().fold(query, |query, arg| match *arg {
            Arg::Integer(integer) => query.bind(integer),
            Arg::Bytes(bytes) => query.bind(bytes),
            Arg::Namespace(namespace) => query.bind(namespace.as_str()),
            Arg::Ops(ops) => query.bind(ops_json(ops)),
        });
        let error = match connection.fetch_all(query).await {
            Ok(rows) => return Ok(rows),
            Err(error) => Error::from(error),
        };
        // This fails, harmlessly, if the script stopped outside its transaction.
        drop(connection.execute("ROLLBACK").await);
        if error.kind() != ErrorKind::Busy || Instant::now() >= deadline {
            return Err(explain(error));
        }
    }
}

pub(super) fn explain(error: Error) -> Error {
    if error.kind() == ErrorKind::Busy { error.context(LOCKED) } else { error }
}
