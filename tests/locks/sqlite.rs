//! The SQLite back end.

use std::{env, process::Stdio};

use anyhow::{Context, Result, ensure};
use fenced_tests::{runner::Suite, servers::Kind};
use futures_util::future::try_join_all;
use lock_core::{ErrorKind, Locks};
use sqlx::{Connection, Executor, SqliteConnection, SqlitePool};
use tokio::process::Command;

use crate::conformance;
use crate::sql::{self, cases, connect, cycle, database, integer};

/// Set to the file's URL in the processes that a case starts.
const WORKER: &str = "FENCED_TEST_SQLITE_WORKER";
const ROUNDS: i64 = 25;

pub fn register(suite: &mut Suite) {
    conformance::single_node(suite, Kind::Sqlite);
    sql::register::<sqlx::Sqlite>(suite, Kind::Sqlite);
    sql::files::register(suite);
    sql::releases::register(suite, Kind::Sqlite);
    cases!(
        suite,
        Kind::Sqlite,
        [
            eight_processes_on_one_file_lose_no_update,
            a_stuck_writer_is_named_as_the_cause,
            an_in_memory_pool_is_refused,
        ]
    );
}

async fn eight_processes_on_one_file_lose_no_update(kind: Kind) -> Result<()> {
    if let Ok(url) = env::var(WORKER) {
        return count_under_the_lock(&url).await;
    }
    let link = database(kind).await?;
    link.execute("CREATE TABLE tally (total, number); INSERT INTO tally VALUES (0, 0)").await?;

    let program = env::current_exe()?;
    let worker = |_| {
        Command::new(&program)
            .args(["--exact", "sqlite::eight_processes_on_one_file_lose_no_update"])
            .env(WORKER, link.to_string())
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
    };
    for output in try_join_all((0..8).map(worker)).await? {
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
    ensure!(integer(&link, "total FROM tally").await? == 8 * ROUNDS);
    Ok(())
}

/// Reads and writes in separate transactions, in the file that has the locks.
async fn count_under_the_lock(url: &str) -> Result<()> {
    let locks = Locks::connect(url).await?;
    let mut file = SqliteConnection::connect(url).await?;
    for _ in 0..ROUNDS {
        let guard = locks.lock("tally").await?;
        let (total, last): (i64, i64) =
            sqlx::query_as("SELECT total, number FROM tally").fetch_one(&mut file).await?;
        let number = guard.token().number();
        ensure!(number > last, "{number} was granted after {last}");
        let write = sqlx::query("UPDATE tally SET total = ?, number = ?");
        file.execute(write.bind(total + 1).bind(number)).await?;
        guard.release().await?;
    }
    locks.close().await;
    Ok(())
}

async fn a_stuck_writer_is_named_as_the_cause(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let locks = connect(&link).await?;
    let held = locks.lock("held").await?;
    let mut writer = SqliteConnection::connect(&link.for_sqlx()).await?;
    writer.execute("BEGIN IMMEDIATE").await?;

    let (tried, waited, connected) =
        tokio::join!(locks.try_lock("a"), locks.lock("b"), Locks::connect(link.to_string()));
    for error in [tried.err(), waited.err(), connected.err()] {
        let error = error.context("it wrote to a locked file")?;
        ensure!(error.kind() == ErrorKind::Busy, "{error:?}");
        ensure!(error.to_string().contains("locked for writing"), "{error}");
    }
    ensure!(held.is_held(), "the errors came only when the lease ran out");

    writer.execute("ROLLBACK").await?;
    cycle(&locks, "b").await.map(drop)
}

async fn an_in_memory_pool_is_refused(_: Kind) -> Result<()> {
    let pool = SqlitePool::connect("sqlite::memory:").await?;
    let error = Locks::connect(pool).await.err().context("it connected")?;
    ensure!(
        error.kind() == ErrorKind::Invalid && error.to_string().contains("in-memory"),
        "{error}"
    );
    Ok(())
}
