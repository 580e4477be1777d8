//! A primary that is cut off, which may be replaced, and one whose replica has died, which is not.

use std::time::Duration;

use anyhow::Result;
use fenced_conformance::{eventually, proxy::Proxy};
use fenced_tests::servers::{Group, Kind, Server};
use lock_core::{Guard, Locks};

use super::{
    PATIENCE, SHORT_TTL, is_renewed, is_unavailable, owner, replica_of, replica_via, replication,
    until_in_step,
};
use crate::conformance::lapses;

cases![
    a_holder_behind_a_cut_loses_before_its_successor_is_granted,
    a_holder_behind_a_cut_that_outlasts_repl_timeout_loses_too,
    a_holder_whose_replica_was_promoted_loses_too,
    a_holder_cut_off_with_a_cluster_primary_loses_within_its_ttl,
    a_primary_cut_off_with_one_sentinel_neither_renews_nor_grants,
    a_replica_on_the_minority_side_does_not_keep_a_lease_alive,
    a_holder_outlives_a_silent_replica_and_a_sentinel,
    a_holder_outlives_the_only_replica,
    a_holder_outlives_the_replicas_under_sentinel,
    a_holder_outlives_the_replica_in_a_cluster,
];

/// Long enough for renewals to resume, if they did once the primary had given its replicas up.
const LONG_TTL: Duration = Duration::from_secs(20);

async fn holding(url: String, ttl: Duration) -> Result<(Locks, Guard)> {
    let locks = Locks::builder().ttl(ttl).connect(url).await?;
    let held = locks.lock("job").await?;
    Ok((locks, held))
}

/// Applies `fault` to the replication link, and promotes the replica. Returns the old primary, and
/// the client that was left with it.
async fn replace_primary(
    repl_timeout: u32,
    ttl: Duration,
    fault: fn(&Proxy),
) -> Result<(Server, Locks)> {
    let primary =
        Server::builder(Kind::Redis).setting("repl-timeout", repl_timeout).start().await?;
    let link = Proxy::start(primary.address()).await?;
    let replica = replica_via(link.address()).start().await?;
    until_in_step(&primary).await?;
    let (locks, held) = holding(primary.url(), ttl).await?;

    fault(&link);
    replica.redis::<()>(&["REPLICAOF", "NO", "ONE"]).await?;
    let _successor = Locks::connect(replica.url()).await?.lock_timeout("job", PATIENCE).await?;
    assert!(!held.is_held(), "there are two holders");
    Ok((primary, locks))
}

async fn a_holder_behind_a_cut_loses_before_its_successor_is_granted() -> Result<()> {
    replace_primary(60, SHORT_TTL, Proxy::black_hole).await.map(drop)
}

async fn a_holder_behind_a_cut_that_outlasts_repl_timeout_loses_too() -> Result<()> {
    let (_primary, locks) = replace_primary(3, LONG_TTL, Proxy::black_hole).await?;
    // From this side the replica's machine may as well have died, so service goes on.
    assert!(is_renewed(&locks.lock_timeout("later", PATIENCE).await?, LONG_TTL).await);
    Ok(())
}

async fn a_holder_whose_replica_was_promoted_loses_too() -> Result<()> {
    replace_primary(60, LONG_TTL, |_| ()).await.map(drop)
}

/// A Cluster with replicas, and the address of the primary that has the locks.
async fn cluster() -> Result<(Group, std::net::SocketAddr)> {
    let builder = Server::builder(Kind::Redis).setting("cluster-node-timeout", 15_000);
    let cluster = builder.start_redis_cluster(1).await?;
    Locks::connect(cluster.url()).await?.close().await;
    let primary = owner(&cluster).await?;
    until_in_step(primary).await?;
    let address = primary.address();
    Ok((cluster, address))
}

async fn a_holder_cut_off_with_a_cluster_primary_loses_within_its_ttl() -> Result<()> {
    let (cluster, primary) = cluster().await?;
    let (_locks, held) = holding(cluster.url(), SHORT_TTL).await?;
    let mut others = cluster.members().iter().filter(|other| other.address() != primary);
    others.try_for_each(Server::freeze)?;
    lapses(&held, SHORT_TTL).await
}

/// Behind a firewall that resets connections, everything on the other side looks dead.
async fn a_primary_cut_off_with_one_sentinel_neither_renews_nor_grants() -> Result<()> {
    let group = Group::start(Kind::Redis).await?;
    let primary = group.leader().await?;
    until_in_step(primary).await?;
    let (locks, held) = holding(group.url(), LONG_TTL).await?;
    for other in group.sentinels()[1..].iter().chain(group.members()) {
        if other.address() != primary.address() {
            other.kill().await?;
        }
    }
    lapses(&held, LONG_TTL).await?;
    assert!(is_unavailable(&locks, "other").await);
    Ok(())
}

/// Freezes one of two replicas, and ends some of the three Sentinels, under a holder.
async fn without_a_replica_and(sentinels: usize) -> Result<(Group, Locks, Guard)> {
    let group = Group::start(Kind::Redis).await?;
    until_in_step(&group.members()[0]).await?;
    let (locks, held) = holding(group.url(), SHORT_TTL).await?;
    for sentinel in &group.sentinels()[..sentinels] {
        sentinel.kill().await?;
    }
    group.members()[2].freeze()?;
    Ok((group, locks, held))
}

async fn a_replica_on_the_minority_side_does_not_keep_a_lease_alive() -> Result<()> {
    let (_group, _locks, held) = without_a_replica_and(2).await?;
    lapses(&held, SHORT_TTL).await
}

async fn a_holder_outlives_a_silent_replica_and_a_sentinel() -> Result<()> {
    let (_group, _locks, held) = without_a_replica_and(1).await?;
    assert!(is_renewed(&held, SHORT_TTL).await);
    Ok(())
}

async fn outlives(url: String, replicas: impl IntoIterator<Item = &Server>) -> Result<()> {
    let ttl = SHORT_TTL * 2;
    let (locks, held) = holding(url, ttl).await?;
    for replica in replicas {
        replica.kill().await?;
    }
    assert!(is_renewed(&held, ttl).await);
    Ok(locks.try_lock("other").await?.release().await?)
}

async fn a_holder_outlives_the_only_replica() -> Result<()> {
    let primary = Server::start(Kind::Redis).await?;
    outlives(primary.url(), [&replica_of(&primary).await?]).await
}

async fn a_holder_outlives_the_replicas_under_sentinel() -> Result<()> {
    let group = Group::start(Kind::Redis).await?;
    let primary = group.leader().await?;
    until_in_step(primary).await?;
    let replicas = group.members().iter().filter(|other| other.address() != primary.address());
    outlives(group.url(), replicas).await
}

async fn a_holder_outlives_the_replica_in_a_cluster() -> Result<()> {
    let (cluster, primary) = cluster().await?;
    let follows = format!("master_port:{}\r", primary.port());
    let replica = eventually("the replica is found", || async {
        for member in cluster.members() {
            if replication(member).await?.contains(&follows) {
                return anyhow::Ok(Some(member));
            }
        }
        Ok(None)
    });
    outlives(cluster.url(), [replica.await?]).await
}
