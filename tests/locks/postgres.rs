//! The Postgres back end.

use anyhow::{Context, Result, ensure};
use fenced_conformance::{eventually, locks::Needs};
use fenced_tests::{
    runner::{Need, Suite},
    servers::{self, Kind, Link, Server},
};
use sqlx::postgres::PgListener;
use tokio::sync::OnceCell;

use crate::conformance::{self, Service};
use crate::sql::{self, cases, connect, cycle, database, enqueue, integer, server::leave_open};

pub fn register(suite: &mut Suite) {
    conformance::single_node(suite, Kind::Postgres);
    let needs = [Kind::Postgres.into(), Need::Program("pgbouncer")];
    conformance::topology(suite, "postgres::pgbouncer", &needs, &[Needs::Nothing], || async {
        Ok(Service::direct(pooled().await?))
    });
    sql::register::<sqlx::Postgres>(suite, Kind::Postgres);
    sql::server::register(suite, Kind::Postgres);
    sql::prepared::register(suite);
    sql::schemas::register(suite);
    sql::sets::register(suite);
    cases!(
        suite,
        Kind::Postgres,
        [
            the_watermark_waits_for_a_number_that_is_not_yet_committed,
            a_release_announces_its_successor_and_nothing_else,
            a_pushed_grant_reaches_its_waiter,
            a_hot_name_is_never_found_by_scanning_a_table,
        ]
    );
}

/// PgBouncer in transaction mode, before a database with awkward defaults.
async fn pooled() -> Result<Link> {
    static POOLED: OnceCell<(Server, Link)> = OnceCell::const_new();
    let start = || async {
        let postgres = servers::shared(Kind::Postgres).await?;
        let direct = postgres.database_link().await?;
        let name = direct.database_name();
        for default in [
            "default_transaction_isolation = serializable",
            "synchronous_commit = off",
            "bytea_output = escape",
        ] {
            direct.execute(&format!("ALTER DATABASE {name} SET {default}")).await?;
        }
        let bouncer = postgres.pgbouncer().await?;
        let link = bouncer.link().path(name);
        anyhow::Ok((bouncer, link))
    };
    Ok(POOLED.get_or_try_init(start).await?.1.clone())
}

async fn the_watermark_waits_for_a_number_that_is_not_yet_committed(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let locks = connect(&link).await?;
    let exchange = "SELECT fenced_lock_exchange('default', '', '{try}', '{a}', '{g}')";
    let uncommitted = leave_open(kind, &link, exchange).await?;

    let watermark = tokio::spawn(async move { locks.watermark().await });
    let waiting = "count(*) FROM pg_stat_activity \
        WHERE datname = current_database() AND wait_event = 'advisory'";
    eventually("the watermark waits", || async { integer(&link, waiting).await.map(|n| n == 1) })
        .await?;
    drop(uncommitted);
    ensure!(watermark.await?? >= 1);
    Ok(())
}

/// The channel of the one lease whose label is `label`.
async fn channel(link: &Link, label: &str) -> Result<String> {
    let sql = format!(
        "SELECT 'fenced_' || encode(id, 'hex') FROM fenced_leases \
         WHERE convert_from(holder, 'UTF8')::json ->> 'label' = '{label}'"
    );
    link.query_text(&sql).await
}

async fn labelled(link: &Link, label: &str) -> Result<lock_core::Locks> {
    Ok(lock_core::Locks::builder().label(label).connect(link.to_string()).await?)
}

/// A client listens from its second wait on.
async fn wait_once(locks: &lock_core::Locks) -> Result<()> {
    let guard = locks.lock("first").await?;
    let waiter = enqueue(locks, "first").await?;
    guard.release().await?;
    Ok(waiter.await??.release().await?)
}

async fn a_release_announces_its_successor_and_nothing_else(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let (holder, successor) =
        (labelled(&link, "holder").await?, labelled(&link, "successor").await?);
    let channels = [channel(&link, "holder").await?, channel(&link, "successor").await?];
    let mut listener = PgListener::connect(&link.for_sqlx()).await?;
    listener.listen_all(channels.iter().map(String::as_str)).await?;

    wait_once(&successor).await?;
    let guard = holder.lock("a").await?;
    let waiter = enqueue(&successor, "a").await?;
    let probe = listener.recv().await?;
    ensure!(probe.channel() == channels[1] && probe.payload().is_empty(), "no probe came first");
    guard.release().await?;

    let (first, granted) = (listener.recv().await?, waiter.await??);
    let grant = granted.token().grant();
    let grant: String = grant.as_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
    ensure!(first.channel() == channels[1]);
    ensure!(first.payload() == format!("{grant} {}", granted.token().number()));
    Ok(())
}

/// The test plays the database's part, with a number that no poll could have read.
async fn a_pushed_grant_reaches_its_waiter(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let _guard = connect(&link).await?.lock("a").await?;
    let successor = labelled(&link, "successor").await?;
    wait_once(&successor).await?;
    let waiter = enqueue(&successor, "a").await?;

    let channel = channel(&link, "successor").await?;
    let push = format!(
        "SELECT pg_notify('{channel}', encode(grant_id, 'hex') || ' 777') FROM fenced_waiters"
    );
    let heard = || async { link.execute(&push).await.map(|()| waiter.is_finished()) };
    eventually("the waiter hears", heard).await?;
    ensure!(waiter.await??.token().number() == 777);
    Ok(())
}

async fn a_hot_name_is_never_found_by_scanning_a_table(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    connect(&link).await?.close().await;
    // Statistics that say "empty" make a scan look free.
    link.execute("VACUUM ANALYZE").await?;

    let clients = futures_util::future::try_join_all((0..4).map(|_| connect(&link))).await?;
    let turns = clients.iter().map(|locks| async {
        for _ in 0..100 {
            cycle(locks, "hot").await?;
        }
        locks.close().await;
        anyhow::Ok(())
    });
    futures_util::future::try_join_all(turns).await?;
    drop(clients);

    let counter = |column: &str| {
        let sql = format!(
            "sum({column})::bigint FROM pg_stat_user_tables \
             WHERE relname IN ('fenced_locks', 'fenced_waiters')"
        );
        let link = link.clone();
        async move { integer(&link, &sql).await }
    };
    let reported = || async { counter("n_tup_del").await.map(|deleted| deleted >= 400) };
    eventually("the statistics arrive", reported).await.context("too few grants were counted")?;
    // Creating the indexes scans, as may a client's listing of its own entries.
    let scans = counter("seq_scan").await?;
    ensure!(scans < 100, "{scans} table scans in 400 grants");
    Ok(())
}
