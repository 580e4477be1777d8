//! Members that fail, and servers that forget.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_conformance::{eventually, proxy::Proxy};
use fenced_tests::{
    runner::Suite,
    servers::{Group, Kind, Server},
};
use lock_core::Locks;
use tokio::{process::Command, time::timeout};

use super::{NAME, PATIENCE, add, enqueue, exercise, granted, hand_over, is_pushed};

pub fn register(suite: &mut Suite) {
    add!(suite:
        a_waiter_whose_release_was_compacted_away_is_granted,
        a_release_that_arrives_after_its_retry_spares_the_next_grant,
        dead_and_silent_endpoints_are_passed_over,
        a_grant_and_its_queue_outlive_the_leader,
        a_holder_cut_off_with_the_leader_loses_within_its_ttl,
        a_running_client_picks_up_a_wipe_and_a_raise,
        a_restore_leaves_no_revived_entry,
    );
}

async fn client(url: impl ToString, ttl_seconds: u64) -> Result<Locks> {
    Ok(Locks::builder().ttl(Duration::from_secs(ttl_seconds)).connect(url.to_string()).await?)
}

async fn a_waiter_whose_release_was_compacted_away_is_granted() -> Result<()> {
    let server = Server::start(Kind::Etcd).await?;
    let proxy = Proxy::start(server.address()).await?;
    let holder = client(server.url(), 60).await?;
    let cut_off = client(server.url_via(proxy.address()), 60).await?;
    let held = holder.lock(NAME).await?;
    let waiter = enqueue(&cut_off).await?;

    proxy.refuse();
    held.release().await?;
    server.etcdctl(&["compact", "--physical", &holder.watermark().await?.to_string()]).await?;
    proxy.heal();

    granted(waiter).await?.release().await?;
    eventually("no entry is left", || async { anyhow::Ok(holder.list("").await?.is_empty()) })
        .await?;
    is_pushed(&holder, &cut_off, &proxy).await
}

async fn a_release_that_arrives_after_its_retry_spares_the_next_grant() -> Result<()> {
    let server = fenced_tests::servers::shared(Kind::Etcd).await?;
    let proxy = Proxy::start(server.address()).await?;
    let link = server.link().via([proxy.address()]).param("namespace", "late-release");
    let locks = client(link, 600).await?;
    let mut held = locks.lock(NAME).await?;
    // etcd may drop a request whose connection has closed, so one round could prove nothing.
    for _ in 0..10 {
        let before = proxy.traffic().held_bytes;
        proxy.hold_requests();
        drop(held);
        // More than HTTP/2's own small frames.
        eventually("the release is held", || async { proxy.traffic().held_bytes > before + 100 })
            .await?;
        proxy.pass_others();
        proxy.cut();
        held = locks.lock_timeout(NAME, PATIENCE).await?;
        proxy.heal();
        locks.lock("later").await?.release().await?;
        assert!(locks.confirm(held.token()).await?);
    }
    Ok(())
}

async fn dead_and_silent_endpoints_are_passed_over() -> Result<()> {
    let server = Server::start(Kind::Etcd).await?;
    let start = || Proxy::start(server.address());
    let (dead, silent, first, spare) = tokio::try_join!(start(), start(), start(), start())?;
    dead.refuse();
    silent.black_hole();
    spare.refuse();
    let all = [&dead, &silent, &first, &spare].map(Proxy::address);
    let locks = client(server.link().via(all), 12).await?;
    let held = locks.lock(NAME).await?;
    let waiter = enqueue(&locks).await?;

    spare.heal();
    first.black_hole();
    assert!(timeout(locks.ttl(), held.lost()).await.is_err(), "the lease was not renewed");
    hand_over(held, waiter).await?.release().await?;
    is_pushed(&client(server.url(), 60).await?, &locks, &spare).await
}

async fn a_grant_and_its_queue_outlive_the_leader() -> Result<()> {
    let group = Group::start(Kind::Etcd).await?;
    // Killed, its connections close. Frozen, they go silent.
    for frozen in [false, true] {
        let leader = group.leader().await?;
        let mut members: Vec<_> = group.members().iter().map(Server::address).collect();
        members.sort_by_key(|&member| member != leader.address());
        let locks = client(group.link().via(members), 30).await?;
        let held = locks.lock(NAME).await?;
        let (first, second) = (enqueue(&locks).await?, enqueue(&locks).await?);

        match frozen {
            true => leader.freeze()?,
            false => leader.kill().await?,
        }
        eventually("another member answers", || async {
            let attempt = timeout(Duration::from_secs(3), locks.confirm(held.token())).await;
            anyhow::Ok(attempt??)
        })
        .await?;
        assert!(held.is_held());
        let held = hand_over(hand_over(held, first).await?, second).await?;
        held.release().await?;
        if !frozen {
            leader.restart().await?;
        }
    }
    Ok(())
}

/// The long election timeout keeps the leader in office past a renewal, as a stalled disk would.
async fn a_holder_cut_off_with_the_leader_loses_within_its_ttl() -> Result<()> {
    let group = Server::builder(Kind::Etcd).setting("election-timeout", 5000).start_group().await?;
    crate::conformance::cut_off_with_the_leader(&group, Duration::from_secs(8)).await
}

async fn a_running_client_picks_up_a_wipe_and_a_raise() -> Result<()> {
    let server = Server::start(Kind::Etcd).await?;
    let locks = client(server.url(), 15).await?;
    locks.raise_above(1000).await?;
    let held = locks.lock(NAME).await?;
    let before = held.token().number();

    server.wipe_and_restart().await?;
    timeout(PATIENCE, held.lost()).await.context("the loss was not signalled")?;
    assert!(locks.lock_timeout(NAME, PATIENCE).await?.token().number() < before);

    client(server.url(), 15).await?.raise_above(before).await?;
    assert!(locks.lock_timeout(NAME, PATIENCE).await?.token().number() > before);
    exercise(&locks).await
}

/// The old data brings the client's lease back, along with a key that it has since released.
async fn a_restore_leaves_no_revived_entry() -> Result<()> {
    let server = Server::start(Kind::Etcd).await?;
    let (data, backup) = (server.directory().join("data"), server.directory().join("backup"));
    let locks = client(server.url(), 60).await?;
    let old = locks.lock(NAME).await?;
    let revived = old.token().clone();

    server.stop().await?;
    ensure!(Command::new("cp").arg("-Rp").args([&data, &backup]).status().await?.success());
    server.restart().await?;
    drop(old);
    exercise(&locks).await?;
    let before = locks.watermark().await?;

    server.stop().await?;
    std::fs::remove_dir_all(&data)?;
    std::fs::rename(&backup, &data)?;
    server.restart().await?;
    let admin = client(server.url(), 60).await?;
    admin.raise_above(before).await?;

    let fresh = locks.lock_timeout(NAME, PATIENCE).await?;
    assert!(fresh.token().number() > before);
    assert!(!admin.confirm(&revived).await?);
    assert_eq!(admin.status(NAME).await?.holding.map(|h| h.number), Some(fresh.token().number()));
    Ok(())
}
