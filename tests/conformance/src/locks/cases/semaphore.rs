//! Permits: how many, in what order, and at what cost.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use lock_core::ErrorKind::Busy;
use lock_core::{Guard, Kind, Locks, Role};

use super::steps::*;
use crate::{eventually, locks::Rig};

cases!(Nothing: [
    a_dead_holder_and_a_dead_waiter_give_their_permit_up,
    waiters_get_permits_in_order_and_cost_one_entry_each,
    any_of_many_permits_reaches_the_first_waiter,
    two_sizes_of_one_semaphore_admit_the_larger,
    tries_that_come_together_take_every_permit,
    a_wait_for_a_permit_that_ends_leaves_nothing,
]);

async fn take_permits(locks: &Locks, permits: usize) -> Result<Vec<Guard>> {
    let semaphore = locks.semaphore(NAME, permits);
    Ok(try_join_all((0..permits).map(|_| semaphore.acquire_timeout(PATIENCE))).await?)
}

/// Returns once the waiter is in line.
async fn line_up(locks: &Locks, permits: usize, place: usize) -> Result<Waiter> {
    let semaphore = locks.semaphore(NAME, permits);
    until_waiters(locks, place - 1).await?;
    let waiter = tokio::spawn(async move { semaphore.acquire().await });
    until_waiters(locks, place).await.map(|()| waiter)
}

async fn a_dead_holder_and_a_dead_waiter_give_their_permit_up(rig: Rig) -> Result<()> {
    let (process, locks) = (rig.process().await?, rig.client().await?);
    let _kept = locks.semaphore(NAME, 2).acquire().await?;
    let acquire = |locks: Locks| async move { locks.semaphore(NAME, 2).acquire().await };
    let permit = process.spawn(acquire).await??;
    until_waiters(&locks, 0).await?;
    let _first_in_line = process.spawn(acquire);
    until_waiters(&locks, 1).await?;

    let frozen = process.freeze().await?;
    let next = soon("the permit is passed on", acquire(locks.clone())).await??;
    ensure!(next.token().name() == permit.token().name());
    follows(&next, &permit)?;
    drop(frozen);
    soon("the loss is signalled", permit.lost()).await
}

async fn waiters_get_permits_in_order_and_cost_one_entry_each(rig: Rig) -> Result<()> {
    const PERMITS: usize = 3;
    const WAITERS: usize = 7;
    let clients = rig.clients(3).await?;
    let mut permits = take_permits(&clients[0], PERMITS).await?;
    let mut waiters = Vec::new();
    for (place, client) in (1..=WAITERS).zip(clients.iter().cycle()) {
        waiters.push(line_up(client, PERMITS, place).await?);
    }
    // The first in line also queues for each permit.
    let entries = || async { rig.entries().await.map(|found| found == 2 * PERMITS + WAITERS) };
    eventually("each waiter has one entry", entries).await?;
    let [status] = &clients[1].admin().list("").await?[..] else { anyhow::bail!("not one thing") };
    ensure!(status.name == *NAME && status.kind == Kind::Semaphore, "{status:?}");
    ensure!(status.holdings.iter().map(|it| it.role).eq((0..PERMITS).map(Role::Permit)));

    for turn in 0..WAITERS {
        ensure!(!waiters.iter().any(Waiter::is_finished), "a waiter was served out of turn");
        let earlier = permits.remove(turn % PERMITS);
        let token = earlier.token().clone();
        earlier.release().await?;
        fails(Busy, clients[0].semaphore(NAME, PERMITS).try_acquire().await)?;
        let permit = granted(waiters.remove(0)).await?;
        ensure!(permit.token().name() == token.name());
        rose(token.number(), permit.token().number())?;
        permits.push(permit);
    }
    drop(permits);
    until_empty(&clients[0]).await
}

async fn any_of_many_permits_reaches_the_first_waiter(rig: Rig) -> Result<()> {
    const PERMITS: usize = 20;
    let (holder, rival) = rig.pair().await?;
    let mut permits = take_permits(&holder, PERMITS).await?;
    permits.sort_by_key(|permit| permit.token().name().clone());
    // A waiter queues for some of the permits and polls for the others. These cannot all be queued for.
    let mut passed_on = Vec::new();
    for index in [19, 12, 6, 0] {
        let waiter = line_up(&rival, PERMITS, 1).await?;
        permits.remove(index).release().await?;
        let permit = granted(waiter).await?;
        ensure!(permit.token().name().role() == Role::Permit(index), "{permit:?}");
        passed_on.push(permit);
    }
    Ok(())
}

async fn two_sizes_of_one_semaphore_admit_the_larger(rig: Rig) -> Result<()> {
    let (old, new) = rig.pair().await?;
    let (inside, peak) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = async |locks: &Locks, permits| {
        for _ in 0..3 {
            let permit = locks.semaphore(NAME, permits).acquire_timeout(PATIENCE).await?;
            peak.fetch_max(inside.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(Duration::from_millis(20)).await;
            inside.fetch_sub(1, SeqCst);
            permit.release().await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..4).flat_map(|_| [work(&old, 2), work(&new, 3)])).await?;
    ensure!(peak.load(SeqCst) <= 3, "{peak:?} ran at once");

    let _both = take_permits(&old, 2).await?;
    let _third = new.semaphore(NAME, 3).acquire_timeout(PATIENCE).await?;
    fails(Busy, new.semaphore(NAME, 3).try_acquire().await)
}

async fn tries_that_come_together_take_every_permit(rig: Rig) -> Result<()> {
    let clients = rig.clients(4).await?;
    let try_one = async |locks: &Locks| locks.semaphore(NAME, 3).try_acquire().await;
    let mut outcomes = join_all(clients.iter().map(try_one)).await;
    outcomes.sort_by_key(Result::is_ok);
    fails(Busy, outcomes.remove(0))?;
    ensure!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    Ok(())
}

async fn a_wait_for_a_permit_that_ends_leaves_nothing(rig: Rig) -> Result<()> {
    let (holder, rival) = rig.pair().await?;
    let permits = take_permits(&holder, 2).await?;
    let (first, second) = (line_up(&rival, 2, 1).await?, line_up(&rival, 2, 2).await?);
    fails(Busy, rival.semaphore(NAME, 2).acquire_timeout(Duration::from_millis(200)).await)?;
    first.abort();
    until_waiters(&holder, 1).await?;
    second.abort();
    fails(Busy, rival.semaphore(NAME, 2).acquire_timeout(Duration::from_millis(200)).await)?;
    eventually("only the holders are left", || async { rig.entries().await.map(|it| it == 2) })
        .await?;
    drop(permits);
    until_empty(&holder).await
}
