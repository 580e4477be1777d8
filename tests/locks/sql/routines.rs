//! Routines that are missing, older or newer than this build's.

use anyhow::{Result, ensure};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{self, Kind, Link};
use futures_util::future::try_join_all;
use lock_core::sql::{Dialect, grants, schema};
use lock_core::{ErrorKind, Locks};

use super::server::{dialect, run_in_client};
use super::{attach, cases, connect, cycle, database, fails, integer, refused};

pub fn register(suite: &mut Suite, kind: Kind) {
    cases!(
        suite,
        kind,
        [
            routines_that_a_dump_left_out_are_put_back_under_a_race,
            a_running_client_puts_a_routine_back_and_queues_once,
            a_dump_without_rows_is_completed,
            a_changed_routine_reaches_an_existing_database,
            a_data_role_is_told_what_to_apply_and_works_once_it_is,
        ]
    );
    if kind == Kind::Postgres {
        cases!(suite, kind, [newer_functions_stay, unversioned_functions_are_replaced]);
    }
}

pub async fn apply(kind: Kind, link: &Link, script: &str) -> Result<()> {
    run_in_client(servers::shared(kind).await?, link.database_name(), script).await
}

async fn drop_routine(kind: Kind, link: &Link, name: &str) -> Result<()> {
    let sort = if kind == Kind::Postgres { "FUNCTION" } else { "PROCEDURE" };
    link.execute(&format!("DROP {sort} fenced_lock_{name}")).await
}

/// A login with the privileges of `fencectl schema --grant` alone, and the script that gave them.
pub async fn data_role(kind: Kind, link: &Link) -> Result<(Link, String)> {
    let role = format!("data_{}", link.database_name());
    link.execute(&format!("CREATE USER {role}")).await?;
    Ok((link.clone().login(&role, ""), grants(dialect(kind), &role)?))
}

/// `script` as another build would print it: one whose issuer reports a position 1000 further on.
fn of_version(kind: Kind, version: u32, script: &str) -> String {
    match kind {
        Kind::Postgres => script
            .replace("/* version 3 */", &format!("/* version {version} */"))
            .replace("RETURN serial + boosted", "RETURN serial + boosted + 1000"),
        _ => script
            .replace("fenced_lock_raise", &format!("fenced_lock_raise_{version}"))
            .replace("SELECT reached;", "SELECT reached + 1000;"),
    }
}

async fn routines_that_a_dump_left_out_are_put_back_under_a_race(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let first = connect(&link).await?;
    let before = cycle(&first, "a").await?;
    first.close().await;
    let inner = if kind == Kind::Postgres { "hand_on" } else { "exchange_2" };
    for name in ["renew", "look", inner, "exchange", "end", "raise"] {
        drop_routine(kind, &link, name).await?;
    }
    fails(attach(link.to_string()).await, ErrorKind::Invalid, "a lock routine is missing")?;

    let first_use = |_| async { cycle(&connect(&link).await?, "a").await };
    ensure!(try_join_all((0..6).map(first_use)).await?.iter().all(|&number| number > before));
    Ok(())
}

async fn a_running_client_puts_a_routine_back_and_queues_once(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let locks = connect(&link).await?;
    drop_routine(kind, &link, if kind == Kind::Postgres { "exchange" } else { "exchange_2" })
        .await?;
    let _guard = locks.lock("a").await?;
    ensure!(locks.status("a").await?.waiters.is_empty(), "the holder waits behind itself");
    Ok(())
}

async fn a_dump_without_rows_is_completed(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    connect(&link).await?.close().await;
    link.execute("DELETE FROM fenced_lock_version").await?;
    cycle(&connect(&link).await?, "a").await.map(drop)
}

async fn a_changed_routine_reaches_an_existing_database(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let (role, grants) = data_role(kind, &link).await?;
    let closed = "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;";
    let closed = if kind == Kind::Postgres { closed } else { "" };
    let older = of_version(kind, 0, &[closed, schema(dialect(kind)), &grants].concat());
    apply(kind, &link, &older).await?;
    let older_call = match kind {
        Kind::Postgres => "SELECT fenced_lock_raise('default', 0)::text",
        _ => "CALL fenced_lock_raise_0('default', 0)",
    };
    ensure!(role.query_text(older_call).await?.parse::<i64>()? >= 1000);

    // A client of the older build calls all the while, with the privileges that it had.
    let older_client = async {
        loop {
            role.execute(older_call).await?;
        }
    };
    let locks: Locks = tokio::select! {
        failed = older_client => return failed,
        locks = connect(&link) => locks?,
    };
    ensure!(locks.watermark().await? < 1000, "the older routine is still in use");
    role.execute(older_call).await
}

async fn a_data_role_is_told_what_to_apply_and_works_once_it_is(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let (role, grants) = data_role(kind, &link).await?;
    let script = [schema(dialect(kind)), &grants].concat();
    apply(kind, &link, &of_version(kind, 0, &script)).await?;
    refused(role.clone(), "fencectl schema").await?;

    apply(kind, &link, &script).await?;
    ensure!(connect(&role).await?.watermark().await? < 1000, "the older routine is still in use");
    Ok(())
}

async fn newer_functions_stay(kind: Kind) -> Result<()> {
    let (link, script) = (database(kind).await?, schema(Dialect::Postgres));
    link.execute(&of_version(kind, 4, script)).await?;
    link.execute(script).await?;
    ensure!(connect(&link).await?.watermark().await? >= 1000, "an older function came back");

    drop_routine(kind, &link, "end").await?;
    refused(link.clone(), "newest Fenced").await?;
    ensure!(integer(&link, "fenced_lock_raise('default', 0)").await? >= 1000);
    Ok(())
}

/// The first release wrote the functions of version 1 with no version in them.
async fn unversioned_functions_are_replaced(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let (role, grants) = data_role(kind, &link).await?;
    link.execute(&(schema(Dialect::Postgres).replace(" /* version 3 */", "") + &grants)).await?;
    refused(role.clone(), "fencectl schema").await?;
    cycle(&connect(&link).await?, "a").await?;
    cycle(&connect(&role).await?, "a").await.map(drop)
}
