//! What is kept on the server, and what happens when it is taken away.

use anyhow::{Context, Result};
use fenced_conformance::eventually;
use fenced_tests::servers::{Kind, Server};
use futures_util::future::try_join_all;
use lock_core::{ErrorKind, GuardSet, Locks, Severity};

use super::{LOCKS, PATIENCE, SHORT_TTL, hand_off, lost, queue, shared_cluster};

cases![
    numbers_stay_exact_where_doubles_do_not,
    the_last_number_is_followed_by_an_error,
    a_lease_past_its_deadline_takes_no_free_name,
    a_flush_or_an_evicted_key_is_a_loss,
    a_waiter_whose_queue_is_evicted_queues_again,
    forgotten_scripts_are_sent_again,
    ten_thousand_names_leave_nothing_behind,
    no_label_outlasts_its_entry,
    the_living_clear_away_a_dead_client,
    a_newer_format_is_refused,
    an_evicting_policy_is_reported,
    braces_in_names_do_not_matter_on_a_cluster,
];

async fn start() -> Result<(Server, Locks)> {
    let server = Server::start(Kind::Redis).await?;
    let locks = Locks::builder().ttl(SHORT_TTL).connect(server.url()).await?;
    Ok((server, locks))
}

async fn hold_thousands(locks: &Locks, thousands: usize) -> Result<Vec<GuardSet>> {
    let thousand = |set| locks.lock_all((0..1000).map(move |index| format!("{set}/{index}")));
    Ok(try_join_all((0..thousands).map(thousand)).await?)
}

/// Once every client has gone, the format and the last number remain.
async fn is_bare(server: &Server) -> Result<bool> {
    let keys: usize = server.redis(&["DBSIZE"]).await?;
    Ok(keys == 1 && server.redis::<usize>(&["HLEN", LOCKS]).await? == 2)
}

async fn numbers_stay_exact_where_doubles_do_not() -> Result<()> {
    let (_server, locks) = start().await?;
    for floor in [(1 << 53) - 1, 10_i64.pow(17) - 1, (1 << 62) - 5, 1 << 62] {
        locks.raise_above(floor - 1).await?;
        locks.raise_above(floor).await?;
        locks.raise_above(floor - 1).await?;
        let first = locks.lock("job").await?;
        assert_eq!(first.token().number(), floor + 1);
        let second = hand_off(first, &locks, "job").await?;
        assert_eq!(second.token().number(), floor + 2);
        assert_eq!(locks.watermark().await?, floor + 2);
        second.release().await?;
    }
    Ok(())
}

async fn the_last_number_is_followed_by_an_error() -> Result<()> {
    let (server, locks) = start().await?;
    server.redis::<()>(&["HSET", LOCKS, "\0last", &(i64::MAX - 1).to_string()]).await?;
    assert_eq!(locks.lock("last").await?.token().number(), i64::MAX);
    let error = locks.lock("next").await.err().context("it was granted")?;
    assert!(!error.kind().is_transient() && error.to_string().contains("overflow"), "{error}");
    Ok(())
}

/// No one has swept it away yet, so only the clock tells.
async fn a_lease_past_its_deadline_takes_no_free_name() -> Result<()> {
    let (server, locks) = start().await?;
    let old = locks.lock("old").await?;
    let (lease,): (String,) =
        server.redis(&["ZRANGE", "fenced:{default}:leases", "0", "-1"]).await?;
    server.redis::<()>(&["HSET", LOCKS, &format!("\0lease:{lease}"), "1"]).await?;
    let new = locks.lock("new").await?;
    assert!(!old.is_held() && locks.confirm(new.token()).await?);
    Ok(())
}

async fn a_flush_or_an_evicted_key_is_a_loss() -> Result<()> {
    let (server, locks) = start().await?;
    for damage in 0..4 {
        let held = locks.lock_timeout("job", PATIENCE).await?;
        let leases: Vec<String> = server.redis(&["KEYS", "*:lease:*"]).await?;
        let command = match damage {
            0 => vec!["FLUSHALL"],
            1 => vec!["DEL", LOCKS],
            2 => vec!["HDEL", LOCKS, "job"],
            _ => ["DEL"].into_iter().chain(leases.iter().map(String::as_str)).collect(),
        };
        server.redis::<()>(&command).await?;
        lost(&held).await?;
        let next = locks.lock_timeout("job", PATIENCE).await?;
        assert!(next.token().number() > held.token().number(), "{command:?}");
        next.release().await?;
    }
    Ok(())
}

async fn a_waiter_whose_queue_is_evicted_queues_again() -> Result<()> {
    let (server, locks) = start().await?;
    let held = locks.lock("job").await?;
    let waiter = queue(&locks, "job").await?;
    let key = "fenced:{default}:queue:job";
    assert!(server.redis::<bool>(&["DEL", key]).await?);
    eventually("it queues again", || async { server.redis::<bool>(&["EXISTS", key]).await })
        .await?;
    assert!(held.is_held() && !waiter.is_finished());
    held.release().await?;
    Ok(waiter.await??.release().await?)
}

async fn forgotten_scripts_are_sent_again() -> Result<()> {
    let (server, locks) = start().await?;
    let held = locks.lock("job").await?;
    server.redis::<()>(&["SCRIPT", "FLUSH"]).await?;
    assert!(locks.confirm(held.token()).await?);
    Ok(hand_off(held, &locks, "job").await?.release().await?)
}

async fn ten_thousand_names_leave_nothing_behind() -> Result<()> {
    let server = Server::start(Kind::Redis).await?;
    let locks = Locks::connect(server.url()).await?;
    let sets = hold_thousands(&locks, 10).await?;
    assert_eq!(locks.list("").await?.len(), 10_000);
    try_join_all(sets.into_iter().map(GuardSet::release)).await?;
    for key in server.redis::<Vec<String>>(&["KEYS", "*"]).await? {
        let size = if key.ends_with(":leases") { "ZCARD" } else { "HLEN" };
        assert!(server.redis::<usize>(&[size, &key]).await? <= 3, "{key}");
    }

    let _held = hold_thousands(&locks, 2).await?;
    locks.close().await;
    assert!(is_bare(&server).await?);
    locks.erase_namespace().await?;
    assert_eq!(server.redis::<usize>(&["DBSIZE"]).await?, 0);
    Ok(())
}

async fn no_label_outlasts_its_entry() -> Result<()> {
    let server = Server::start(Kind::Redis).await?;
    let locks = Locks::connect(server.url()).await?.label("x");
    let leases: Vec<String> = server.redis(&["KEYS", "*:lease:*"]).await?;
    let fields = async || server.redis::<usize>(&["HLEN", &leases[0]]).await;

    let (released, _broken) = (locks.lock("released").await?, locks.lock("broken").await?);
    assert!(locks.try_lock("broken").await.is_err());
    assert_eq!(fields().await?, 5, "the holder, and two grants with their labels");
    released.release().await?;
    locks.break_lock("broken").await?;
    assert_eq!(fields().await?, 1);

    let _held = locks.lock("held").await?;
    locks.close().await;
    assert_eq!(fields().await?, 0);
    Ok(())
}

async fn the_living_clear_away_a_dead_client() -> Result<()> {
    let (server, living) = start().await?;
    let url = server.url();
    // Its runtime goes first, so it has no chance to tidy up.
    let doomed = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let locks = Locks::builder().ttl(SHORT_TTL).connect(url).await?;
            anyhow::Ok((hold_thousands(&locks, 2).await?, queue(&locks, "0/0").await?))
        })
    };
    let _remains = tokio::task::spawn_blocking(doomed).await??;
    assert!(server.redis::<usize>(&["HLEN", LOCKS]).await? > 2000);
    eventually("one lease is left", || async {
        anyhow::Ok(server.redis::<usize>(&["ZCARD", "fenced:{default}:leases"]).await? == 1)
    })
    .await?;
    living.close().await;
    assert!(is_bare(&server).await?);
    Ok(())
}

async fn a_newer_format_is_refused() -> Result<()> {
    let server = Server::start(Kind::Redis).await?;
    server.redis::<()>(&["HSET", LOCKS, "\0format", "2"]).await?;
    let error = Locks::connect(server.url()).await.err().context("it connected")?;
    assert!(
        error.kind() == ErrorKind::Invalid && error.to_string().contains("format 2"),
        "{error}"
    );
    assert_eq!(server.redis::<usize>(&["DBSIZE"]).await?, 1);
    Ok(())
}

async fn an_evicting_policy_is_reported() -> Result<()> {
    let (server, locks) = start().await?;
    for (policy, severity) in [("allkeys-lru", Severity::Problem), ("volatile-lru", Severity::Ok)] {
        server
            .redis::<()>(&["CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", policy])
            .await?;
        let findings = locks.check().await?;
        assert!(findings.iter().any(|it| it.topic == "eviction" && it.severity == severity));
    }
    let _held = locks.lock("job").await?;
    assert!(server.redis::<String>(&["INFO", "keyspace"]).await?.contains("expires=0"));
    Ok(())
}

async fn braces_in_names_do_not_matter_on_a_cluster() -> Result<()> {
    let locks = Locks::builder().namespace("braces").connect(shared_cluster().await?.url()).await?;
    let mut held = Vec::new();
    for name in ["{a}", "{}", "}x", "a", "{"] {
        held.push(hand_off(locks.lock_timeout(name, PATIENCE).await?, &locks, name).await?);
    }
    assert_eq!(locks.list("").await?.len(), held.len());
    Ok(())
}
