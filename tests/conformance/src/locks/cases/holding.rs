//! How a grant lasts, and how it ends other than by release.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lock_core::{Builder, ErrorKind::Unavailable, Guard, Locks};
use tokio::time::Instant;

use super::steps::*;
use crate::locks::Rig;

cases!(
    Nothing: [
        a_removed_entry_is_signalled_within_a_renewal_period,
        a_revoked_lease_is_signalled_and_replaced,
        a_removed_waiter_queues_again,
        max_hold_ends_a_grant,
        max_hold_counts_from_the_last_name,
        without_the_watchdog_a_grant_ends_after_one_ttl,
        close_releases_everything_and_fails_waiters,
    ],
    Proxy: [renewal_traffic_does_not_grow_with_the_locks_held],
);

async fn a_removed_entry_is_signalled_within_a_renewal_period(rig: Rig) -> Result<()> {
    let (operator, holder) = (rig.client().await?, rig.connect(rig.sturdy()).await?);
    let (guard, bystander) = (take(&holder, NAME).await?, take(&holder, "bystander").await?);
    operator.break_lock(NAME).await?;

    lost_within_a_renewal_period(&guard, &holder).await?;
    holds(&bystander, &operator).await?;
    let successor = take(&operator, NAME).await?;
    guard.release().await?;
    holds(&successor, &holder).await
}

async fn a_revoked_lease_is_signalled_and_replaced(rig: Rig) -> Result<()> {
    let (holder, tap) = rig.tapped(rig.sturdy()).await?;
    let guard = take(&holder, NAME).await?;
    tap.lease()?.close().await?;

    lost_within_a_renewal_period(&guard, &holder).await?;
    follows(&take(&holder, NAME).await?, &guard)
}

async fn lost_within_a_renewal_period(guard: &Guard, holder: &Locks) -> Result<()> {
    let limit = holder.ttl() / 3 + SLACK;
    tokio::time::timeout(limit, guard.lost()).await.context("the loss was not signalled")?;
    ensure!(!guard.is_held(), "a lost lock counts as held");
    Ok(())
}

async fn a_removed_waiter_queues_again(rig: Rig) -> Result<()> {
    let (holder, locks) = (rig.client().await?, rig.connect(rig.sturdy()).await?);
    let guard = take(&holder, NAME).await?;
    let waiter = enqueue(&locks).await?;

    let backend = rig.fixture.backend(holder.namespace().clone()).await?;
    let name = guard.token().name();
    let queue = backend.inspect(lock_core::backend::Scope::Name(name)).await?;
    let entry = queue.iter().find(|record| !record.holds).context("no waiter is listed")?;
    ensure!(backend.remove(name, entry.grant).await?, "the waiter's entry was not there");
    ensure!(!backend.remove(name, entry.grant).await?, "an entry was removed twice");

    until_waiters(&holder, 1).await?;
    holds(&guard, &locks).await?;
    guard.release().await?;
    holds(&granted(waiter).await?, &holder).await
}

async fn max_hold_ends_a_grant(rig: Rig) -> Result<()> {
    let max_hold = Duration::from_secs(1);
    ends_by_itself(&rig, rig.lasting().max_hold(max_hold), max_hold).await
}

async fn without_the_watchdog_a_grant_ends_after_one_ttl(rig: Rig) -> Result<()> {
    ends_by_itself(&rig, rig.sturdy().watchdog(false), 2 * rig.fixture.short_ttl()).await
}

async fn ends_by_itself(rig: &Rig, settings: Builder, after: Duration) -> Result<()> {
    let (successor, holder) = (rig.client().await?, rig.connect(settings).await?);
    let asked = Instant::now();
    let overdue = take(&holder, NAME).await?;
    let since = Instant::now();

    let guard = take(&successor, NAME).await?;
    ensure!(!overdue.is_held(), "the overdue holder and its successor both hold the lock");
    ensure!(asked.elapsed() >= after, "the grant ended after {:?}", asked.elapsed());
    ensure!(since.elapsed() < after + SLACK, "the grant lasted {:?}", since.elapsed());
    soon("the loss is signalled", overdue.lost()).await?;
    overdue.release().await?;
    holds(&guard, &holder).await
}

async fn max_hold_counts_from_the_last_name(rig: Rig) -> Result<()> {
    let max_hold = Duration::from_secs(1);
    let (rival, locks) =
        (rig.client().await?, rig.connect(rig.lasting().max_hold(max_hold)).await?);
    let last = take(&rival, NAME).await?;
    let waiter = tokio::spawn(async move { locks.lock_all(["first", NAME]).await });
    until_waiters(&rival, 1).await?;
    tokio::time::sleep(max_hold * 3 / 2).await;
    ensure!(rival.status("first").await?.holding.is_some(), "max_hold ran during the wait");

    let since = Instant::now();
    last.release().await?;
    let set = soon("the set is granted", waiter).await???;
    soon("the loss is signalled", set.lost()).await?;
    ensure!(since.elapsed() >= max_hold, "the set ended after {:?}", since.elapsed());
    until_empty(&rival).await
}

async fn close_releases_everything_and_fails_waiters(rig: Rig) -> Result<()> {
    let (locks, rival) = rig.pair().await?;
    let set = locks.lock_all(["a", "b"]).await?;
    let guard = take(&locks, NAME).await?;
    let (own_waiter, other_waiter) = (enqueue(&locks).await?, enqueue(&rival).await?);

    locks.clone().close().await;
    ensure!(!guard.is_held() && !set.is_held(), "a closed client holds a lock");
    let _freed = rival.try_lock_all(["a", "b"]).await?;
    follows(&granted(other_waiter).await?, &guard)?;
    fails(Unavailable, soon("the waiter gives up", own_waiter).await??)?;
    fails(Unavailable, locks.try_lock("c").await)?;
    Ok(guard.release().await?)
}

async fn renewal_traffic_does_not_grow_with_the_locks_held(rig: Rig) -> Result<()> {
    const MANY: u64 = 400;
    let requests_while_holding = async |count| {
        let (locks, wire) = rig.wired(rig.sturdy()).await?;
        wire.inflict(|proxy| proxy.heal())?;
        let set = locks.lock_all((0..count).map(|n| format!("{count}/{n}"))).await?;
        until_renewed(&wire.tap, 1).await?;
        let before = wire.total(|traffic| traffic.requests);
        until_renewed(&wire.tap, 2).await?;
        ensure!(set.is_held(), "{count} locks were not kept alive");
        Ok(wire.total(|traffic| traffic.requests) - before)
    };
    let (one, many) = tokio::try_join!(requests_while_holding(1), requests_while_holding(MANY))?;
    ensure!(many <= 2 * one + 20, "{one} requests for one lock, {many} for {MANY}");
    Ok(())
}
