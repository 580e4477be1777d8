//! Servers that are read-only, and defaults that must change nothing.

use anyhow::{Result, ensure};
use fenced_conformance::eventually;
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, Server};
use lock_core::{ErrorKind, Locks};

use super::server::{dialect, run_in_client};
use super::{SHORT_TTL, attach, cases, connect, cycle, enqueue, fails, integer};

pub fn register(suite: &mut Suite, kind: Kind) {
    cases!(
        suite,
        kind,
        [
            a_server_made_read_only_grants_renews_and_shows_nothing,
            awkward_defaults_change_no_result
        ]
    );
}

/// Open connections stay open. The tests' login is a superuser.
async fn set_read_only(server: &Server, value: &str) -> Result<()> {
    if server.kind() != Kind::Postgres {
        return server.execute(&format!("SET GLOBAL read_only = {value}")).await;
    }
    server.execute(&format!("ALTER SYSTEM SET default_transaction_read_only = {value}")).await?;
    server.execute("SELECT pg_reload_conf()").await?;
    let link = server.link();
    let shown = || link.query_text("SHOW transaction_read_only");
    eventually("the reload", || async { shown().await.map(|shown| shown == value) }).await
}

async fn a_server_made_read_only_grants_renews_and_shows_nothing(kind: Kind) -> Result<()> {
    let server = Server::start(kind).await?;
    let link = server.link();
    let holder = Locks::builder().ttl(SHORT_TTL).connect(server.url()).await?;
    let (inspector, taker) = (connect(&link).await?, connect(&link).await?);
    let guard = holder.lock("a").await?;

    set_read_only(&server, "on").await?;
    let cause = "standby or is read-only";
    fails(inspector.confirm(guard.token()).await, ErrorKind::Unavailable, cause)?;
    fails(inspector.watermark().await, ErrorKind::Unavailable, cause)?;
    fails(taker.try_lock("b").await, ErrorKind::Unavailable, cause)?;
    fails(Locks::connect(server.url()).await, ErrorKind::Unavailable, cause)?;
    guard.lost().await;
    ensure!(integer(&link, "count(*) FROM fenced_locks").await? == 1, "something was written");

    set_read_only(&server, "off").await?;
    ensure!(cycle(&holder, "a").await? > guard.token().number());
    Ok(())
}

/// The script is applied by the database's own client, which takes the defaults as they are.
async fn awkward_defaults_change_no_result(kind: Kind) -> Result<()> {
    let server = Server::start(kind).await?;
    let link = server.database_link().await?;
    let defaults: &[_] = match kind {
        Kind::Postgres => &[
            "default_transaction_isolation = serializable",
            "standard_conforming_strings = off",
            "bytea_output = escape",
            "search_path = ''",
        ],
        _ if server.version().await?.starts_with("MariaDB") => &[
            "sql_mode = 'EMPTY_STRING_IS_NULL,ANSI_QUOTES,NO_BACKSLASH_ESCAPES'",
            "autocommit = 0, completion_type = 'CHAIN', sql_safe_updates = 1, unique_checks = 0",
            "max_join_size = 1, time_zone = '-08:00', sql_select_limit = 1, group_concat_max_len = 4",
        ],
        _ => &["autocommit = 0, max_join_size = 1, sql_select_limit = 1, group_concat_max_len = 4"],
    };
    for default in defaults {
        let name = link.database_name();
        link.execute(&match kind {
            Kind::Postgres => format!("ALTER DATABASE {name} SET {default}"),
            _ => format!("SET GLOBAL {}", default.replace(", ", ", GLOBAL ")),
        })
        .await?;
    }
    run_in_client(&server, link.database_name(), lock_core::sql::schema(dialect(kind))).await?;

    let (holder, rival) = (attach(link.to_string()).await?, attach(link.to_string()).await?);
    holder.lock_all(('c'..='n').map(String::from)).await?.release().await?;
    let held = holder.lock_all(["a", "b"]).await?;
    fails(rival.try_lock("b").await, ErrorKind::Busy, "held")?;
    let waiter = enqueue(&rival, "a").await?;
    ensure!(rival.list("").await?.len() == 2);
    rival.break_lock("a").await?;
    ensure!(waiter.await??.token().number() > held.tokens()[0].number());
    Ok(())
}
