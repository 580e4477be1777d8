//! Waiting: its order, its limits, and several names at once.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use lock_core::ErrorKind::Busy;
use tokio::time::Instant;

use super::steps::*;
use crate::locks::Rig;

cases!(Nothing: [
    waiters_are_served_in_order_across_and_within_clients,
    a_waiter_that_leaves_lets_nobody_jump_the_queue,
    a_timed_wait_ends_and_leaves_the_queue,
    a_release_disturbs_only_the_next_waiter,
    an_unfair_waiter_cannot_be_starved,
    lock_all_in_any_order_does_not_deadlock,
    lock_all_takes_all_or_nothing,
]);

async fn waiters_are_served_in_order_across_and_within_clients(rig: Rig) -> Result<()> {
    let clients = rig.clients(3).await?;
    let mut guard = take(&clients[0], NAME).await?;
    let mut waiters = Vec::new();
    for client in [1, 1, 2, 0, 1, 2, 2, 0] {
        waiters.push(enqueue(&clients[client]).await?);
    }
    while !waiters.is_empty() {
        ensure!(!waiters.iter().any(Waiter::is_finished), "a waiter was served out of turn");
        let earlier = guard.token().number();
        guard.release().await?;
        fails(Busy, clients[0].try_lock(NAME).await)?;
        guard = granted(waiters.remove(0)).await?;
        rose(earlier, guard.token().number())?;
    }
    Ok(())
}

async fn a_waiter_that_leaves_lets_nobody_jump_the_queue(rig: Rig) -> Result<()> {
    let clients = rig.clients(3).await?;
    let guard = take(&clients[0], NAME).await?;
    let leaver = enqueue(&clients[1]).await?;
    let stayer = enqueue(&clients[2]).await?;

    leaver.abort();
    until_waiters(&clients[0], 1).await?;
    holds(&guard, &clients[1]).await?;
    ensure!(!stayer.is_finished(), "a waiter took its predecessor's leaving for a release");
    guard.release().await?;
    holds(&granted(stayer).await?, &clients[0]).await
}

async fn a_timed_wait_ends_and_leaves_the_queue(rig: Rig) -> Result<()> {
    let (holder, rival) = rig.pair().await?;
    let guard = take(&holder, NAME).await?;
    let (limit, started) = (Duration::from_millis(500), Instant::now());
    fails(Busy, rival.lock_timeout(NAME, limit).await)?;
    ensure!(started.elapsed() >= limit, "gave up after {:?}", started.elapsed());
    fails(Busy, rival.lock_timeout(NAME, Duration::ZERO).await)?;

    guard.release().await?;
    until_empty(&holder).await?;
    Ok(rival.lock_timeout(NAME, Duration::MAX).await?.release().await?)
}

async fn a_release_disturbs_only_the_next_waiter(rig: Rig) -> Result<()> {
    const CROWD: usize = 60;
    let holder = rig.client().await?;
    let (crowded, tap) = rig.tapped(rig.lasting()).await?;
    let guard = take(&holder, NAME).await?;
    let first = enqueue(&crowded).await?;
    let _crowd: Vec<_> = (0..CROWD).map(|_| tokio::spawn(wait_for_name(crowded.clone()))).collect();
    until_waiters(&holder, CROWD + 1).await?;

    let before = tap.counts().ops;
    guard.release().await?;
    holds(&granted(first).await?, &holder).await?;
    // One waiter may poll meanwhile, so the bound is not 1.
    let ops = tap.counts().ops - before;
    ensure!(ops < CROWD, "one hand-off took {ops} ops with {CROWD} waiters behind it");
    Ok(())
}

async fn an_unfair_waiter_cannot_be_starved(rig: Rig) -> Result<()> {
    let (greedy, patient) = rig.pair().await?;
    let (greedy, patient) = (greedy.fair(false), patient.fair(false));
    let guard = take(&greedy, NAME).await?;
    let waiter = enqueue(&patient).await?;

    guard.release().await?;
    fails(Busy, greedy.try_lock(NAME).await)?;
    let again = tokio::spawn(wait_for_name(greedy.clone()));
    let guard = granted(waiter).await?;
    ensure!(!again.is_finished(), "the holder took its lock back past the queue");
    guard.release().await?;
    holds(&granted(again).await?, &patient).await
}

async fn lock_all_in_any_order_does_not_deadlock(rig: Rig) -> Result<()> {
    let clients = rig.clients(3).await?;
    let resources = ["a", "b", "c"].map(|name| (name, Resource::default()));
    let orders: [&[&str]; 6] =
        [&["a", "b"], &["b", "a"], &["b", "c"], &["c", "a"], &["c", "b", "a"], &["b", "a", "b"]];
    let resources = &resources;
    let tasks = clients.iter().cycle().zip(orders).map(|(locks, names)| async move {
        for _ in 0..5 {
            let set = soon("a set is granted", locks.lock_all(names)).await??;
            let wanted = resources.iter().filter(|(name, _)| names.contains(name));
            ensure!(set.tokens().len() == wanted.clone().count(), "{names:?} gave {set:?}");
            for ((name, resource), token) in wanted.zip(set.tokens()) {
                ensure!(token.name() == *name, "{names:?} gave {set:?}");
                resource.visit(token).await?;
            }
            set.release().await?;
        }
        Ok(())
    });
    try_join_all(tasks).await?;
    until_empty(&clients[0]).await
}

async fn lock_all_takes_all_or_nothing(rig: Rig) -> Result<()> {
    let (holder, rival) = rig.pair().await?;
    let names = ["a", "b", "c"];
    let middle = take(&holder, "b").await?;
    fails(Busy, rival.try_lock_all(names).await)?;
    fails(Busy, rival.lock_all_timeout(names, Duration::from_millis(300)).await)?;
    cycle(&holder, "a").await?;
    cycle(&holder, "c").await?;

    middle.release().await?;
    until_empty(&holder).await?;
    let set = rival.try_lock_all(names).await?;
    for name in names {
        fails(Busy, holder.try_lock(name).await)?;
    }
    set.release().await?;
    Ok(holder.try_lock_all(names).await?.release().await?)
}
