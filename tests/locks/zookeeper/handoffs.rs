//! Writes to the entry ahead that must not grant a waiter, or not with the number it expects.

use anyhow::{Context, Result, ensure};
use fenced_conformance::proxy::Proxy;
use fenced_tests::servers;
use lock_core::{Guard, Locks};
use tokio::task::JoinHandle;

use super::{KIND, ROOT, chroot, connect, queued, wait_for_a};

const FLOOR: i64 = 1 << 50;

/// Returns once the waiter has that place, and has set its watches.
async fn enqueue(locks: &Locks, place: usize) -> Result<JoinHandle<lock_core::Result<Guard>>> {
    let waiter = wait_for_a(locks);
    queued(locks, place).await?;
    // A name's ops go one at a time, so this is answered after the join.
    ensure!(locks.try_lock("a").await.is_err());
    Ok(waiter)
}

async fn is_lifted(guard: &Guard, operator: &Locks) -> Result<bool> {
    let shown = operator.status("a").await?.holding.context("free")?.number;
    Ok(shown > FLOOR && shown == guard.token().number())
}

pub async fn a_waiter_whose_entry_was_removed_is_not_granted() -> Result<()> {
    let (link, client) = chroot().await?;
    let (locks, other) = (connect(&link).await?, connect(&link).await?);
    let guard = locks.lock("a").await?;
    let removed = enqueue(&other, 1).await?;
    let next = enqueue(&locks, 2).await?;
    let queue = format!("{ROOT}/locks/a");
    let entries = client.list_children(&queue).await?;
    let entry = entries.iter().find(|entry| entry.ends_with("01")).context("no second entry")?;
    client.delete(&format!("{queue}/{entry}"), None).await?;

    guard.release().await?;
    let guard = next.await??;
    queued(&locks, 1).await?;
    ensure!(!removed.is_finished(), "two hold the lock");
    guard.release().await?;
    Ok(removed.await??.release().await?)
}

pub async fn storing_a_new_offset_is_not_taken_for_leaving() -> Result<()> {
    let (link, _) = chroot().await?;
    let (locks, unaware) = (connect(&link).await?, connect(&link).await?);
    let guard = locks.lock("a").await?;
    let before = enqueue(&locks, 1).await?;
    // A client that knows the name to be busy joins without checking the offset.
    ensure!(unaware.try_lock("a").await.is_err());
    locks.raise_above(FLOOR).await?;
    let aware = connect(&link).await?;
    let after = enqueue(&aware, 2).await?;
    // It joins with the old offset, behind an entry that has the new one.
    let last = enqueue(&unaware, 3).await?;

    guard.release().await?;
    let guard = before.await??;
    ensure!(is_lifted(&guard, &aware).await?);
    ensure!(aware.try_lock("a").await.is_err() && !after.is_finished(), "two hold the lock");
    guard.release().await?;
    after.await??.release().await?;
    ensure!(is_lifted(&last.await??, &aware).await?);
    Ok(())
}

pub async fn a_waiter_that_was_cut_off_during_a_raise_keeps_its_place() -> Result<()> {
    let (link, inside) = chroot().await?;
    let proxy = Proxy::start(servers::shared(KIND).await?.address()).await?;
    let locks = connect(&link).await?;
    let cut_off = Locks::connect(format!("zk://{}{}", proxy.address(), inside.path())).await?;
    let guard = locks.lock("a").await?;
    let (first, second) = (enqueue(&locks, 1).await?, enqueue(&cut_off, 2).await?);

    proxy.refuse();
    locks.raise_above(FLOOR).await?;
    guard.release().await?;
    let guard = first.await??;
    proxy.heal();
    cut_off.lock("b").await?.release().await?;
    ensure!(!second.is_finished(), "two hold the lock");
    guard.release().await?;
    ensure!(is_lifted(&second.await??, &locks).await?);
    Ok(())
}
