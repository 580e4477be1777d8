//! Grants wait for a replica.

use anyhow::{Context, Result};
use fenced_conformance::eventually;
use fenced_tests::servers::{Kind, Server};
use lock_core::{ErrorKind, Locks, Severity};

use super::{
    LOCKS, PATIENCE, SHORT_TTL, is_renewed, is_unavailable, queue, replica_of, replica_via,
    replication,
};

cases![
    no_grant_gets_past_a_silent_replica,
    a_replica_that_joins_later_is_waited_for,
    grants_resume_without_replicas_unless_the_url_demands_one,
    a_replica_that_has_had_nothing_to_acknowledge_is_waited_for,
    a_loading_replica_holds_up_neither_grants_nor_renewals,
    a_server_without_wait_serves_if_the_url_asks_for_no_replica,
];

async fn no_grant_gets_past_a_silent_replica() -> Result<()> {
    let primary = Server::start(Kind::Redis).await?;
    let replica = replica_of(&primary).await?;
    let holder = Locks::connect(primary.url()).await?;
    let locks = Locks::builder().ttl(PATIENCE).connect(primary.url()).await?;
    let (passed, kept) = (holder.lock("passed").await?, locks.lock("kept").await?);
    assert!(replica.redis::<bool>(&["HEXISTS", LOCKS, "kept"]).await?);
    // A client of its own, with no other write that a WAIT could be held up by.
    let waiter = queue(&Locks::connect(primary.url()).await?, "passed").await?;

    replica.freeze()?;
    passed.release().await?;
    let error = locks.lock_timeout("free", SHORT_TTL).await.err().context("granted")?;
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    assert!(kept.is_held() && !waiter.is_finished());
    let hasty = Locks::connect(primary.link().param("replicas", "0").to_string()).await?;
    hasty.lock("other").await?.release().await?;

    replica.thaw()?;
    let _granted = waiter.await??;
    assert!(replica.redis::<bool>(&["HEXISTS", LOCKS, "passed"]).await?);
    Ok(())
}

async fn a_replica_that_joins_later_is_waited_for() -> Result<()> {
    let primary = Server::start(Kind::Redis).await?;
    let locks = Locks::connect(primary.url()).await?;
    let replica = replica_of(&primary).await?;
    replica.freeze()?;
    eventually("grants wait for it", || is_unavailable(&locks, "job")).await
}

async fn grants_resume_without_replicas_unless_the_url_demands_one() -> Result<()> {
    let primary = Server::start(Kind::Redis).await?;
    let replica = replica_of(&primary).await?;
    let lenient = Locks::connect(primary.url()).await?;
    let strict = Locks::connect(primary.link().param("replicas", "1").to_string()).await?;
    strict.lock("before").await?.release().await?;

    replica.kill().await?;
    lenient.lock_timeout("after", PATIENCE).await?.release().await?;
    assert!(is_unavailable(&strict, "after").await);
    let findings = strict.check().await?;
    assert!(findings.iter().any(|it| it.topic == "replicas" && it.severity == Severity::Problem));
    Ok(())
}

/// Until its first acknowledgement, it looks just like one that is loading.
async fn a_replica_that_has_had_nothing_to_acknowledge_is_waited_for() -> Result<()> {
    let primary = Server::builder(Kind::Redis).setting("repl-ping-replica-period", 3600);
    let primary = primary.setting("repl-diskless-sync", "no").start().await?;
    let replica = replica_via(primary.address()).start().await?;
    let linked = || async { anyhow::Ok(replication(&replica).await?.contains("link_status:up")) };
    eventually("the replica is linked", linked).await?;
    let locks = Locks::connect(primary.url()).await?;
    replica.freeze()?;
    assert!(is_unavailable(&locks, "job").await);
    Ok(())
}

async fn a_loading_replica_holds_up_neither_grants_nor_renewals() -> Result<()> {
    let primary = Server::builder(Kind::Redis).setting("repl-diskless-sync", "no");
    let primary = primary.setting("rdbcompression", "no").start().await?;
    let fill = "for key = 1, 1000 do redis.call('SET', key, string.rep('.', 1024)) end";
    primary.redis::<()>(&["EVAL", fill, "0"]).await?;
    let replica = replica_of(&primary).await?;
    let ttl = SHORT_TTL * 2;
    let early = Locks::builder().ttl(ttl).connect(primary.url()).await?;
    let held = early.lock("held").await?;

    // A tenth of a second for each key, and a new history, which takes a full copy.
    replica.redis::<()>(&["CONFIG", "SET", "key-load-delay", "100000"]).await?;
    replica
        .redis::<()>(&["CONFIG", "SET", "loading-process-events-interval-bytes", "1024"])
        .await?;
    let port = primary.address().port().to_string();
    replica.redis::<()>(&["REPLICAOF", "NO", "ONE"]).await?;
    replica.redis::<()>(&["REPLICAOF", "127.0.0.1", &port]).await?;
    let loading =
        || async { anyhow::Ok(replication(&primary).await?.contains("state=online,offset=0,")) };
    eventually("the replica is loading", loading).await?;

    let late = Locks::connect(primary.url()).await?;
    late.try_lock("late").await?.release().await?;
    assert!(is_renewed(&held, ttl).await);
    early.try_lock("early").await?.release().await?;
    assert!(loading().await?);
    Ok(())
}

async fn a_server_without_wait_serves_if_the_url_asks_for_no_replica() -> Result<()> {
    let primary =
        Server::builder(Kind::Redis).setting("rename-command", "WAIT \"\"").start().await?;
    let _replica = replica_of(&primary).await?;
    let url = primary.link().param("replicas", "0").to_string();
    let locks = Locks::builder().ttl(SHORT_TTL).connect(url).await?;
    locks.raise_above(1 << 60).await?;
    assert!(is_renewed(&locks.lock("job").await?, SHORT_TTL).await);

    let error = Locks::connect(primary.url()).await.err().context("it connected")?;
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    assert!(error.to_string().contains("replicas=0"), "{error}");
    Ok(())
}
