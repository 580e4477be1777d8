//! The cases that the SQL back ends share.

mod connections;
pub mod files;
mod labels;
pub mod prepared;
pub mod releases;
pub mod routines;
pub mod schemas;
pub mod server;
pub mod sets;
pub mod settings;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_conformance::eventually;
use fenced_tests::servers::{self, Kind, Link};
use futures_util::future::try_join_all;
use lock_core::{ErrorKind, Guard, Locks, Source};
use sqlx::{Pool, pool::PoolOptions};
use tokio::task::JoinHandle;

/// Adds each `async fn(Kind) -> Result<()>` under its own name.
macro_rules! cases {
    ($suite:expr, $kind:expr, [$($case:ident),* $(,)?]) => {{
        let kind: fenced_tests::servers::Kind = $kind;
        $($suite.case(format!("{kind}::{}", stringify!($case)), &[kind.into()], move || $case(kind));)*
    }};
}
pub(crate) use cases;

pub const SHORT_TTL: Duration = Duration::from_secs(3);

pub fn register<DB: sqlx::Database>(suite: &mut fenced_tests::runner::Suite, kind: Kind)
where
    Pool<DB>: Source,
{
    labels::register(suite, kind);
    let a_full_pool_starves_neither_grants_nor_renewal = through_a_full_pool::<DB>;
    let a_client_that_may_not_create_makes_no_table_and_no_file = without_creating::<DB>;
    cases!(
        suite,
        kind,
        [
            clients_racing_to_create_the_tables_all_connect,
            a_newer_format_is_refused,
            a_full_pool_starves_neither_grants_nor_renewal,
            no_row_is_left_after_ten_thousand_names,
            the_living_clear_away_the_rows_of_the_dead,
            a_waiter_polls_without_writing,
            only_a_live_waiter_makes_a_grant_wanted,
            a_client_heals_after_its_tables_are_dropped,
            a_client_that_may_not_create_makes_no_table_and_no_file,
        ]
    );
}

pub async fn database(kind: Kind) -> Result<Link> {
    servers::shared(kind).await?.database_link().await
}

pub async fn connect(link: &Link) -> Result<Locks> {
    Ok(Locks::connect(link.to_string()).await?)
}

/// Connects without creating anything.
pub async fn attach(source: impl Source) -> lock_core::Result<Locks> {
    Locks::builder().create(false).connect(source).await
}

/// `outcome` must be an error of this kind that mentions `cause`.
pub fn fails<T>(outcome: lock_core::Result<T>, kind: ErrorKind, cause: &str) -> Result<()> {
    let error = outcome.err().with_context(|| format!("no error about {cause:?}"))?;
    ensure!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    Ok(())
}

/// Takes and releases a lock, and returns the token's number.
pub async fn cycle(locks: &Locks, name: &str) -> Result<i64> {
    let guard = locks.lock(name).await?;
    let number = guard.token().number();
    guard.release().await?;
    Ok(number)
}

/// Starts waiting for `name`, and returns once the database has the waiter.
pub async fn enqueue(locks: &Locks, name: &'static str) -> Result<JoinHandle<Result<Guard>>> {
    let client = locks.clone();
    let waiter = tokio::spawn(async move { Ok(client.lock(name).await?) });
    let queued = || async { locks.status(name).await.map(|status| !status.waiters.is_empty()) };
    eventually("the waiter queues", queued).await?;
    Ok(waiter)
}

/// Runs `SELECT {expression}`, which gives one integer.
pub async fn integer(link: &Link, expression: &str) -> Result<i64> {
    // As text, however the driver would send an integer.
    let sql = format!("SELECT concat((SELECT {expression}))");
    Ok(link.query_text(&sql).await?.parse()?)
}

/// Connecting must fail for good, mention `cause`, and show no password.
pub async fn refused(link: Link, cause: &str) -> Result<()> {
    let error = Locks::connect(link.to_string()).await.err().context("it connected")?;
    let shown = format!("{error} {error:?}");
    ensure!(error.kind() == ErrorKind::Invalid && shown.contains(cause), "{shown}");
    ensure!(!shown.contains(servers::PASSWORD), "{shown}");
    Ok(())
}

/// The numbers of entries and of leases.
async fn rows(link: &Link) -> Result<(i64, i64)> {
    let entries = "(SELECT count(*) FROM fenced_locks) + (SELECT count(*) FROM fenced_waiters)";
    Ok((integer(link, entries).await?, integer(link, "count(*) FROM fenced_leases").await?))
}

async fn clients_racing_to_create_the_tables_all_connect(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let first_use = |_| async { cycle(&connect(&link).await?, "a").await };
    let mut numbers = try_join_all((0..8).map(first_use)).await?;
    numbers.sort_unstable();
    ensure!(numbers.is_sorted_by(|a, b| a < b), "a number was issued twice: {numbers:?}");
    Ok(())
}

async fn a_newer_format_is_refused(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    connect(&link).await?.close().await;
    link.execute("UPDATE fenced_lock_version SET version = 2").await?;
    refused(link, "format 2").await
}

async fn through_a_full_pool<DB: sqlx::Database>(kind: Kind) -> Result<()>
where
    Pool<DB>: Source,
{
    let link = database(kind).await?;
    let pool = PoolOptions::<DB>::new().max_connections(1).connect(&link.for_sqlx()).await?;
    let _only_connection = pool.acquire().await?;

    let locks = Locks::builder().ttl(SHORT_TTL).connect(pool.clone()).await?;
    let guard = locks.lock("a").await?;
    let expiry = || integer(&link, "expires FROM fenced_leases");
    let first = expiry().await?;
    eventually("a renewal", || async { expiry().await.map(|expiry| expiry > first) }).await?;
    ensure!(connect(&link).await?.confirm(guard.token()).await?, "the lock is not held");
    Ok(())
}

async fn no_row_is_left_after_ten_thousand_names(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let locks = connect(&link).await?;
    let mut held = Vec::new();
    for set in 0..50 {
        held.push(locks.lock_all((0..200).map(|n| format!("{set}/{n}"))).await?);
    }
    ensure!(rows(&link).await? == (10_000, 1));
    for set in held.drain(..25) {
        set.release().await?;
    }
    ensure!(rows(&link).await? == (5_000, 1));
    locks.close().await;
    ensure!(rows(&link).await? == (0, 0), "left: {:?}", rows(&link).await?);
    Ok(())
}

async fn the_living_clear_away_the_rows_of_the_dead(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let short_lived = || Locks::builder().ttl(SHORT_TTL).connect(link.to_string());

    // Its tasks end with their runtime, before any can say goodbye.
    let doomed = short_lived();
    let dies = move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let locks = doomed.await?;
            let held = locks.lock_all(["contended", "idle"]).await?;
            std::mem::forget((enqueue(&locks, "contended").await?, held, locks));
            anyhow::Ok(())
        })
    };
    tokio::task::spawn_blocking(dies).await??;
    ensure!(rows(&link).await? == (3, 1));

    let _living = short_lived().await?;
    eventually("the sweep", || async { rows(&link).await.map(|rows| rows == (0, 1)) }).await
}

async fn a_waiter_polls_without_writing(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let (holder, rival) = (connect(&link).await?, connect(&link).await?);
    let guard = holder.lock("a").await?;
    let waiter = enqueue(&rival, "a").await?;

    // Every exchange that writes draws a number.
    let drawn = match kind {
        Kind::Postgres => "last_value FROM fenced_lock_numbers",
        _ => "number FROM fenced_issuers",
    };
    let before = integer(&link, drawn).await?;
    let window = tokio::time::timeout(Duration::from_millis(600), guard.lost());
    ensure!(window.await.is_err() && integer(&link, drawn).await? == before, "a poll wrote");

    guard.release().await?;
    waiter.await?.map(drop)
}

/// Postgres asks in one way about few grants, and in another about many.
async fn only_a_live_waiter_makes_a_grant_wanted(kind: Kind) -> Result<()> {
    for others in [0, 300] {
        let link = database(kind).await?;
        let locks = connect(&link).await?;
        let others = try_join_all((0..others).map(|n| locks.lock(n.to_string()))).await?;
        let (dead, live) = (locks.lock("dead").await?, locks.lock("live").await?);
        let unwanted: Vec<_> =
            others.iter().chain([&dead]).map(|guard| tokio::spawn(guard.wanted())).collect();

        if kind == Kind::Postgres {
            link.execute("UPDATE fenced_locks SET queued = true").await?;
        }
        // Each waiter's lease has the lock's name as its id.
        for (guard, expires) in [(&dead, 1), (&live, i64::MAX)] {
            let row = format!("FROM fenced_locks WHERE number = {}", guard.token().number());
            link.execute(&format!(
                "INSERT INTO fenced_leases SELECT name, namespace, {expires}, name {row}; \
                 INSERT INTO fenced_waiters SELECT name, namespace, place + 1, name, name, 0 {row}"
            ))
            .await?;
        }
        live.wanted().await;
        tokio::task::yield_now().await;
        ensure!(live.is_held() && !unwanted.iter().any(JoinHandle::is_finished));
    }
    Ok(())
}

async fn a_client_heals_after_its_tables_are_dropped(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let locks = Locks::builder().ttl(SHORT_TTL).connect(link.to_string()).await?;
    let guard = locks.lock("a").await?;

    let tables = ["lock_version", "issuers", "leases", "locks", "waiters"];
    let drops = tables.map(|table| format!("DROP TABLE fenced_{table};")).concat();
    let wipe = match kind {
        Kind::MySql => format!("DROP TABLE fenced_{}", tables.join(", fenced_")),
        _ => format!("BEGIN; {drops} COMMIT"),
    };
    // It can lose a deadlock with a renewal.
    eventually("the wipe", || async { link.execute(&wipe).await.map(|()| true) }).await?;
    guard.lost().await;

    locks.raise_above(guard.token().number()).await?;
    ensure!(cycle(&locks, "a").await? > guard.token().number());
    Ok(())
}

async fn without_creating<DB: sqlx::Database>(kind: Kind) -> Result<()>
where
    Pool<DB>: Source,
{
    let link = database(kind).await?;
    let pool = PoolOptions::<DB>::new().connect_lazy(&link.for_sqlx())?;
    let nothing_is_made = async || {
        fails(attach(link.to_string()).await, ErrorKind::Invalid, "fencectl schema")?;
        fails(attach(pool.clone()).await, ErrorKind::Invalid, "fencectl schema")
    };
    nothing_is_made().await?;
    ensure!(kind != Kind::Sqlite || !std::fs::exists(link.database_name())?, "it made the file");
    link.execute("CREATE TABLE other (a int)").await?;
    nothing_is_made().await?;
    ensure!(rows(&link).await.is_err(), "it made the tables");
    ensure!(kind != Kind::Sqlite || link.query_text("PRAGMA journal_mode").await? == "delete");

    connect(&link).await?.close().await;
    let locks = attach(link.to_string()).await?;
    cycle(&locks, "a").await?;
    link.execute("DROP TABLE fenced_lock_version; DROP TABLE fenced_waiters").await?;
    fails(locks.list("").await, ErrorKind::Invalid, "fencectl schema")
}
