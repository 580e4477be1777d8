//! Grants wait for a replica.

use anyhow::{Context, Result};
use fenced_conformance::eventually;
use fenced_tests::servers::{Kind, Server};
use lock_core::{ErrorKind, Locks, Severity};

use super::{LOCKS, PATIENCE, SHORT_TTL, is_unavailable, queue};

cases![
    no_grant_gets_past_a_silent_replica,
    a_replica_that_joins_later_is_waited_for,
    grants_resume_without_replicas_unless_the_url_demands_one,
];

async fn replica_of(primary: &Server) -> Result<Server> {
    let address = format!("{} {}", primary.address().ip(), primary.address().port());
    let replica = Server::builder(Kind::Redis).setting("replicaof", address).start().await?;
    eventually("the replica is online", || async {
        anyhow::Ok(
            primary.redis::<String>(&["INFO", "replication"]).await?.contains("state=online"),
        )
    })
    .await?;
    Ok(replica)
}

async fn no_grant_gets_past_a_silent_replica() -> Result<()> {
    let primary = Server::start(Kind::Redis).await?;
    let replica = replica_of(&primary).await?;
    let holder = Locks::connect(primary.url()).await?;
    let locks = Locks::builder().ttl(SHORT_TTL).connect(primary.url()).await?;
    let (passed, kept) = (holder.lock("passed").await?, locks.lock("kept").await?);
    assert!(replica.redis::<bool>(&["HEXISTS", LOCKS, "kept"]).await?);
    // A client of its own, with no other write that a WAIT could be held up by.
    let waiter = queue(&Locks::connect(primary.url()).await?, "passed").await?;

    replica.freeze()?;
    passed.release().await?;
    // Longer than the TTL, to show that renewal goes on.
    let error = locks.lock_timeout("free", SHORT_TTL * 3 / 2).await.err().context("granted")?;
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
