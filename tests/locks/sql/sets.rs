//! Postgres: exchanges of many names.

use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_conformance::eventually;
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, Link, Server};
use futures_util::future::try_join_all;
use lock_core::Locks;
use parking_lot::Mutex;
use sqlx::postgres::PgListener;

use super::server::leave_open;
use super::{SHORT_TTL, cases, connect, cycle, database, enqueue, integer};

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        Kind::Postgres,
        [
            overlapping_sets_share_no_name_and_tokens_rise,
            a_set_of_any_size_leaves_a_name_that_is_in_use_and_takes_others,
            a_large_set_takes_two_places_in_the_lock_table,
            a_set_passes_over_the_dead_and_is_announced_as_each_client_can_read,
            a_lone_release_waits_for_a_newcomer_unless_it_has_an_heir,
            a_queue_moves_on_after_its_holders_row_is_deleted,
            a_crash_undoes_no_hand_off_and_a_release_only_for_a_while,
            an_exchange_is_flushed_if_it_grants,
            a_waiter_whose_entry_a_crash_undid_joins_again,
        ]
    );
}

/// A database with leases of these ids, which no client tends.
async fn with_leases(kind: Kind, ids: &[&str]) -> Result<Link> {
    let link = database(kind).await?;
    connect(&link).await?.close().await;
    for id in ids {
        link.execute(&format!("INSERT INTO fenced_leases VALUES ('{id}', 'default', 9e15, '')"))
            .await?;
    }
    Ok(link)
}

/// A call in which `lease` takes one step on each of the names 1 to `size`.
fn exchange(lease: &str, step: &str, size: usize) -> String {
    let each = |value: &str| format!("ARRAY(SELECT {value} FROM generate_series(1, {size}) AS n)");
    let (steps, names) = (each(&format!("'{step}'")), each("n::text::bytea"));
    let grants = each(&format!("decode(md5('{lease}' || n), 'hex')"));
    format!("fenced_lock_exchange('default', '{lease}', {steps}, {names}, {grants})")
}

pub async fn overlapping_sets_share_no_name_and_tokens_rise(kind: Kind) -> Result<()> {
    const NAMES: usize = 300;
    let link = with_leases(kind, &[]).await?;
    let clients = try_join_all((0..4).map(|_| connect(&link))).await?;
    // For each name: whether it is held, and its last number.
    let names = Mutex::new([(false, 0); NAMES]);

    let hammer = async |(seed, locks): (u64, &Locks)| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..25 {
            let size = [1, 3, 40, 100, 280][random.usize(..5)];
            let set = random.choose_multiple(0..NAMES, size);
            let held = locks.lock_all(set.iter().map(usize::to_string)).await?;
            for token in held.tokens().iter() {
                let (taken, last) = &mut names.lock()[token.name().parse::<usize>()?];
                ensure!(!*taken, "{} has two holders", token.name());
                ensure!(token.number() > *last, "{} fell from {last}", token.name());
                (*taken, *last) = (true, token.number());
            }
            tokio::time::sleep(Duration::from_millis(random.u64(..3))).await;
            set.iter().for_each(|&name| names.lock()[name].0 = false);
            held.release().await?;
        }
        Ok(())
    };
    try_join_all((0..8).zip(clients.iter().cycle()).map(hammer)).await.map(drop)
}

/// The stranger may have drawn a number for the name, and be about to take it.
async fn a_set_of_any_size_leaves_a_name_that_is_in_use_and_takes_others(kind: Kind) -> Result<()> {
    for size in [5, 200] {
        let link = with_leases(kind, &["a"]).await?;
        let stalls = "SELECT pg_advisory_xact_lock_shared(fenced_lock_key('default', '')), \
            pg_advisory_xact_lock(fenced_lock_key('default', '2'))";
        let _stranger = leave_open(kind, &link, stalls).await?;

        let taken = format!("count(holder) FROM {}", exchange("a", "join", size));
        ensure!(integer(&link, &taken).await? == (size as i64 - 1).min(64));
        ensure!(integer(&link, "count(*) FROM fenced_locks WHERE name = '2'").await? == 0);
    }
    Ok(())
}

async fn a_large_set_takes_two_places_in_the_lock_table(kind: Kind) -> Result<()> {
    let link = with_leases(kind, &["a"]).await?;
    let _open = leave_open(kind, &link, &format!("SELECT {}", exchange("a", "join", 1024))).await?;
    let places = "count(*) FROM pg_locks JOIN pg_database d ON d.oid = database \
        WHERE locktype = 'advisory' AND datname = current_database()";
    ensure!(integer(&link, places).await? == 2);
    Ok(())
}

async fn a_set_passes_over_the_dead_and_is_announced_as_each_client_can_read(
    kind: Kind,
) -> Result<()> {
    let link = with_leases(kind, &["a", "b", "c", "d", "e"]).await?;
    let mut listener = PgListener::connect(&link.for_sqlx()).await?;
    listener.listen_all(["fenced_62", "fenced_63", "fenced_64"]).await?;
    let run =
        async |lease, step| link.execute(&format!("SELECT {}", exchange(lease, step, 300))).await;
    let set = async |lease: &str, value: &str| {
        link.execute(&format!("UPDATE fenced_leases SET {value} WHERE id = '{lease}'")).await
    };
    let mut hears = async |channel: &str, grants: usize| {
        let heard = listener.recv().await?;
        ensure!(heard.channel() == channel && heard.payload().find(' ') == Some(32 * grants));
        Ok(())
    };
    for lease in ["a", "b", "c", "d"] {
        run(lease, "join").await?;
    }
    set("b", "expires = 1").await?;
    set("c", r#"holder = '{"hears_sets":true}'"#).await?;

    run("a", "release").await?;
    hears("fenced_63", 240).await?;
    hears("fenced_63", 60).await?;

    // A newcomer finds the holder dead.
    set("c", "expires = 1").await?;
    run("e", "join").await?;
    run("e", "check").await?;
    for _ in 0..300 {
        hears("fenced_64", 1).await?;
    }
    ensure!(integer(&link, "count(*) FROM fenced_locks WHERE lease = 'd'").await? == 300);
    ensure!(integer(&link, "count(*) FROM fenced_waiters").await? == 300);
    run("e", "release").await?;
    ensure!(integer(&link, "count(*) FROM fenced_waiters").await? == 0);
    Ok(())
}

async fn a_lone_release_waits_for_a_newcomer_unless_it_has_an_heir(kind: Kind) -> Result<()> {
    let link = with_leases(kind, &["a", "b", "c"]).await?;
    let call = |lease, step| format!("SELECT {}", exchange(lease, step, 1));
    link.execute(&call("a", "join")).await?;
    link.execute(&call("b", "join")).await?;
    let _newcomer = leave_open(kind, &link, &call("c", "join")).await?;

    link.execute(&call("a", "release")).await?;
    ensure!(link.execute(&call("b", "release")).await.is_err(), "it freed a name that c waits for");
    ensure!(integer(&link, "count(*) FROM fenced_locks WHERE lease = 'b'").await? == 1);
    Ok(())
}

pub async fn a_queue_moves_on_after_its_holders_row_is_deleted(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let guard = connect(&link).await?.lock("a").await?;
    let waiter = enqueue(&connect(&link).await?, "a").await?;
    link.execute("DELETE FROM fenced_locks").await?;
    ensure!(waiter.await??.token().number() > guard.token().number());
    Ok(())
}

async fn a_crash_undoes_no_hand_off_and_a_release_only_for_a_while(kind: Kind) -> Result<()> {
    let server = Server::builder(kind).setting("wal_writer_delay", "10s").start().await?;
    let link = server.link();
    // Long enough to outlast the crash, and short enough that the client soon compares entries.
    let locks = Locks::builder().ttl(SHORT_TTL * 5).connect(server.url()).await?;
    let idle = locks.lock_all(["x", "y"]).await?;
    let before = idle.tokens()[0].number();
    let leases = "INSERT INTO fenced_leases SELECT unnest('{a,b}'::bytea[]), 'default', 9e15, ''";
    link.execute(leases).await?;
    for (lease, step) in [("a", "join"), ("b", "join"), ("a", "release")] {
        link.execute(&format!("SELECT {}", exchange(lease, step, 2))).await?;
    }
    idle.release().await?;

    server.kill().await?;
    server.restart().await?;
    let handed = integer(&link, "count(*) FROM fenced_locks WHERE lease = 'b'").await?;
    ensure!(handed == 2, "the crash undid a hand-off");
    ensure!(cycle(&connect(&link).await?, "x").await? > before);
    Ok(())
}

async fn an_exchange_is_flushed_if_it_grants(kind: Kind) -> Result<()> {
    let link = with_leases(kind, &["a", "b", "c"]).await?;
    for (function, lease, steps, names, flushed) in [
        ("join", "a", "join", "x", true),
        ("join", "b", "join", "x", false),
        ("join", "c", "join", "x", false),
        ("leave", "a", "release", "x", true),
        ("exchange", "a", "join,try", "x,y", true),
        ("exchange", "b", "release,join", "x,y", true),
        ("exchange", "b", "join,join", "v,w", true),
        ("exchange", "b", "release,try", "v,z", true),
        ("exchange", "b", "release,release", "w,y", false),
        ("leave", "b", "release", "z", false),
        // No client would repeat a release that was made for someone else.
        ("leave", "", "release", "y", true),
    ] {
        let owner = if lease.is_empty() { "a" } else { lease };
        let grants: Vec<_> = names.split(',').map(|name| [owner, name].concat()).collect();
        let call = format!(
            "fenced_lock_{function}('default', '{lease}', '{{{steps}}}', '{{{names}}}', '{{{}}}')",
            grants.join(",")
        );
        let commit = format!("SELECT current_setting('synchronous_commit') FROM {call} LIMIT 1");
        ensure!((link.query_text(&commit).await? == "on") == flushed, "{call}");
    }
    Ok(())
}

async fn a_waiter_whose_entry_a_crash_undid_joins_again(kind: Kind) -> Result<()> {
    let server = Server::builder(kind).setting("wal_writer_delay", "10s").start().await?;
    let link = server.link();
    let (holder, other) = (connect(&link).await?, connect(&link).await?);
    let guard = holder.lock("a").await?;
    let waiter = enqueue(&other, "a").await?;
    server.kill().await?;
    server.restart().await?;

    let queued = || async { holder.status("a").await.map(|status| status.waiters.len() == 1) };
    eventually("the waiter is in the queue", queued).await?;
    let before = guard.token().number();
    guard.release().await?;
    ensure!(waiter.await??.token().number() > before);
    Ok(())
}
