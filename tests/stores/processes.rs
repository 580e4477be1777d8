//! Several real processes on one SQLite file. The children are this test program again.

use std::{env, process::ExitCode};

use anyhow::{Result, ensure};
use fenced_store::{Fenced, Store, sql};
use fenced_tests::runner::Suite;
use futures_util::future::try_join_all;
use lock_core::Locks;
use sqlx::{Sqlite, pool::PoolOptions};
use tokio::process::Command;

use crate::{place::Place, pools::debit};

/// Makes this program a child, which debits the account in the store at this URL.
const CHILD_STORE: &str = "FENCED_TEST_CHILD_STORE";
const DEBITS: i64 = 20;

pub fn register(suite: &mut Suite) {
    cases!(suite, Sqlite, [eight_processes_on_one_file_keep_exact_totals]);
}

async fn eight_processes_on_one_file_keep_exact_totals(place: Place<Sqlite>) -> Result<()> {
    let mut child = Command::new(env::current_exe()?);
    child.env(CHILD_STORE, place.link.to_string()).kill_on_drop(true);
    for output in try_join_all((0..8).map(|_| child.output())).await? {
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    place.expect(&[("balance", -8 * DEBITS)]).await
}

pub fn work_if_child() -> Option<ExitCode> {
    let url = env::var(CHILD_STORE).ok()?;
    let done = work(&url).inspect_err(|error| eprintln!("{error:?}"));
    Some(done.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

#[tokio::main(flavor = "current_thread")]
async fn work(url: &str) -> Result<()> {
    let pool = sql::connect::<Sqlite>(&url.parse()?, PoolOptions::new()).await?;
    let fenced = Fenced::new(Locks::connect(url).await?, Store::new(pool).await?);
    for _ in 0..DEBITS {
        debit(&fenced).await?;
    }
    fenced.locks().close().await;
    Ok(())
}
