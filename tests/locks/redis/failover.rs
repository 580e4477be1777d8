//! Clients follow their keys to another server.

use anyhow::{Context, Result};
use fenced_conformance::{eventually, eventually_within};
use fenced_tests::servers::{Group, Kind, Server};
use lock_core::{Guard, Locks};
use redis::Value;

use super::{LOCKS, PATIENCE, hand_off, is_unavailable, lost, owner};

cases![
    a_lock_survives_a_sentinel_failover,
    clients_leave_a_primary_that_was_replaced_alive,
    a_lock_survives_a_cluster_failover,
    a_lock_moves_with_its_slot,
    a_restart_without_data_is_a_loss_and_tokens_still_rise,
];

/// The lease outlasts any election.
async fn holding(url: String) -> Result<(Locks, Guard)> {
    let locks = Locks::builder().ttl(PATIENCE * 2).connect(url).await?;
    let held = locks.lock("job").await?;
    Ok((locks, held))
}

async fn carries_on(locks: &Locks, held: Guard) -> Result<()> {
    eventually_within(PATIENCE, "the lock is still held", || locks.confirm(held.token())).await?;
    locks.lock_timeout("other", PATIENCE).await?.release().await?;
    Ok(hand_off(held, locks, "job").await?.release().await?)
}

async fn a_lock_survives_a_sentinel_failover() -> Result<()> {
    let group = Group::start(Kind::Redis).await?;
    let (locks, held) = holding(group.url()).await?;
    // Frozen, it closes no connection.
    group.leader().await?.freeze()?;
    carries_on(&locks, held).await?;
    group.sentinels()[0].freeze()?;
    Ok(holding(group.url()).await?.1.release().await?)
}

async fn clients_leave_a_primary_that_was_replaced_alive() -> Result<()> {
    let group = Group::start(Kind::Redis).await?;
    let old = group.leader().await?;
    let (locks, held) = holding(group.url()).await?;
    // The Sentinels cannot demote it, so the client has to notice by itself.
    old.redis::<()>(&["ACL", "SETUSER", "default", "-slaveof", "-replicaof"]).await?;
    let fail_over = || async {
        group.sentinels()[0].redis::<()>(&["SENTINEL", "FAILOVER", "fenced"]).await.map(|()| true)
    };
    eventually("a failover starts", fail_over).await?;
    let new = eventually("another member leads", || async {
        group.leader().await.map(|new| (new.address() != old.address()).then_some(new))
    })
    .await?;
    eventually("grants are made there", || async {
        let _probe = locks.lock("probe").await?;
        new.redis::<bool>(&["HEXISTS", LOCKS, "probe"]).await
    })
    .await?;
    carries_on(&locks, held).await
}

async fn a_lock_survives_a_cluster_failover() -> Result<()> {
    let cluster = Server::builder(Kind::Redis).start_redis_cluster(1).await?;
    Locks::connect(cluster.url()).await?.close().await;
    let primary = owner(&cluster).await?;
    // The voters must know the replica, and the primary must list it for clients to learn of it.
    eventually("the replica is known", || async {
        let id: String = primary.redis(&["CLUSTER", "MYID"]).await?;
        let mut known = true;
        for voter in &cluster.members()[..3] {
            known &= !voter.redis::<Vec<String>>(&["CLUSTER", "REPLICAS", &id]).await?.is_empty();
        }
        let slot: i64 = primary.redis(&["CLUSTER", "KEYSLOT", LOCKS]).await?;
        let ranges: Vec<Vec<Value>> = primary.redis(&["CLUSTER", "SLOTS"]).await?;
        let listed = ranges.iter().any(|range| match range[..] {
            [Value::Int(first), Value::Int(last), _, _] => (first..=last).contains(&slot),
            _ => false,
        });
        anyhow::Ok(known && listed)
    })
    .await?;
    // The URL names only the node that dies, and its successor has no replica.
    let (locks, held) = holding(cluster.link().via([primary.address()]).to_string()).await?;
    primary.kill().await?;
    carries_on(&locks, held).await
}

async fn a_lock_moves_with_its_slot() -> Result<()> {
    let cluster = Server::builder(Kind::Redis).start_redis_cluster(0).await?;
    let (locks, held) = holding(cluster.url()).await?;
    let from = owner(&cluster).await?;
    let to = cluster.members().iter().find(|to| to.address() != from.address()).context("alone")?;
    let slot = from.redis::<u16>(&["CLUSTER", "KEYSLOT", LOCKS]).await?.to_string();
    let from_id: String = from.redis(&["CLUSTER", "MYID"]).await?;
    let to_id: String = to.redis(&["CLUSTER", "MYID"]).await?;

    to.redis::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from_id]).await?;
    from.redis::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to_id]).await?;
    let port = to.address().port().to_string();
    for key in from.redis::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "99"]).await? {
        from.redis::<()>(&["MIGRATE", "127.0.0.1", &port, &key, "0", "5000"]).await?;
        assert!(is_unavailable(&locks, "job").await, "it answered from half of its keys");
    }
    for node in [to, from] {
        node.redis::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &to_id]).await?;
    }
    carries_on(&locks, held).await
}

async fn a_restart_without_data_is_a_loss_and_tokens_still_rise() -> Result<()> {
    let server = Server::start(Kind::Redis).await?;
    let (locks, held) = holding(server.url()).await?;
    server.wipe_and_restart().await?;
    lost(&held).await?;
    assert!(locks.lock("job").await?.token().number() > held.token().number());
    Ok(())
}
