//! Clients that stop, and what becomes of their entries.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use lock_core::backend::{Action, Lease, LeaseError, Op, Reply};
use tokio::time::{Instant, sleep};

use super::steps::*;
use crate::{eventually, locks::Rig};

cases!(Nothing: [
    a_frozen_holder_is_succeeded_and_learns_of_it,
    a_frozen_waiter_wakes_up_holding_nothing,
    a_grant_that_outlived_its_lease_is_not_handed_out,
    many_dead_waiters_cost_one_ttl,
    an_expired_lease_never_revives,
    a_closed_lease_never_revives,
]);

async fn a_frozen_holder_is_succeeded_and_learns_of_it(rig: Rig) -> Result<()> {
    let (successor, sleeper) = (rig.client().await?, rig.process().await?);
    let stale = take(&sleeper.locks, NAME).await?;
    let waiter = tokio::spawn(wait_for_name(successor.clone()));
    let (frozen, since) = (sleeper.freeze().await?, Instant::now());

    let guard = granted(waiter).await?;
    let waited = since.elapsed();
    ensure!(!stale.is_held(), "the frozen holder still believes in its lock");
    ensure!(waited < sleeper.locks.ttl() + SLACK, "the successor waited {waited:?}");
    follows(&guard, &stale)?;
    ensure!(!successor.confirm(stale.token()).await?, "the server confirms an expired token");

    drop(frozen);
    soon("the loss is signalled", stale.lost()).await?;
    stale.release().await?;
    cycle(&sleeper.locks, "another").await?;
    holds(&guard, &successor).await
}

async fn a_frozen_waiter_wakes_up_holding_nothing(rig: Rig) -> Result<()> {
    let ((holder, next), sleeper) = (rig.pair().await?, rig.process().await?);
    let guard = take(&holder, NAME).await?;
    let late = sleeper.spawn(wait_for_name);
    until_waiters(&holder, 1).await?;
    let frozen = sleeper.freeze().await?;
    until_waiters(&holder, 0).await?;

    let waiter = enqueue(&next).await?;
    guard.release().await?;
    let guard = granted(waiter).await?;
    drop(frozen);
    until_waiters(&holder, 1).await?;
    ensure!(!late.is_finished(), "the thawed waiter returned: {:?}", late.await);
    holds(&guard, &holder).await?;

    let earlier = guard.token().number();
    guard.release().await?;
    rose(earlier, granted(late).await?.token().number())
}

/// The news of the grant waits in the frozen client's socket while the lock moves on.
async fn a_grant_that_outlived_its_lease_is_not_handed_out(rig: Rig) -> Result<()> {
    let (locks, sleeper) = (rig.client().await?, rig.process().await?);
    let guard = take(&locks, NAME).await?;
    let late = sleeper.spawn(wait_for_name);
    until_waiters(&locks, 1).await?;
    let frozen = sleeper.freeze().await?;
    guard.release().await?;
    let guard = take(&locks, NAME).await?;

    drop(frozen);
    until_waiters(&locks, 1).await?;
    ensure!(!late.is_finished(), "the thawed waiter returned: {:?}", late.await);
    holds(&guard, &locks).await
}

async fn many_dead_waiters_cost_one_ttl(rig: Rig) -> Result<()> {
    const PROCESSES: usize = 5;
    const TASKS: usize = 3;
    let (holder, survivor) = rig.pair().await?;
    let guard = take(&holder, NAME).await?;
    let doomed = try_join_all((0..PROCESSES).map(|_| rig.process())).await?;
    for process in doomed.iter().cycle().take(PROCESSES * TASKS) {
        process.spawn(wait_for_name);
    }
    until_waiters(&holder, PROCESSES * TASKS).await?;
    let waiter = enqueue(&survivor).await?;

    let _frozen = try_join_all(doomed.iter().map(|process| process.freeze())).await?;
    let since = Instant::now();
    guard.release().await?;
    let guard = granted(waiter).await?;
    let waited = since.elapsed();
    ensure!(waited < doomed[0].locks.ttl() + SLACK, "the living waiter waited {waited:?}");
    holds(&guard, &holder).await
}

/// Nobody wants the lock meanwhile, so a back end that sweeps on demand still has the lease's data.
async fn an_expired_lease_never_revives(rig: Rig) -> Result<()> {
    let (observer, sleeper) = (rig.client().await?, rig.process().await?);
    let _guard = take(&sleeper.locks, NAME).await?;
    let lease = sleeper.tap.lease()?;
    let frozen = sleeper.freeze().await?;
    // Or the thawed client would close the lease, and hide what expiry alone does.
    sleeper.tap.cut_off();
    sleep(sleeper.locks.ttl()).await;
    until_empty(&observer).await?;

    drop(frozen);
    stays_dead(&*lease).await?;
    ensure!(observer.list("").await?.is_empty(), "an expired lease has an entry");
    Ok(())
}

async fn a_closed_lease_never_revives(rig: Rig) -> Result<()> {
    let observer = rig.client().await?;
    let (locks, tap) = rig.tapped(rig.lasting()).await?;
    let _guard = take(&locks, NAME).await?;
    let lease = tap.lease()?;
    locks.close().await;

    stays_dead(&*lease).await?;
    ensure!(observer.list("").await?.is_empty(), "a closed lease has an entry");
    Ok(())
}

/// Sends what a slow network might deliver after the end of `lease`.
async fn stays_dead(lease: &dyn Lease) -> Result<()> {
    for action in [Action::Try, Action::Join] {
        let op = Op::new(action, NAME.parse()?, fastrand::u128(..).into());
        if let Ok(Ok(replies)) = tokio::time::timeout(SLACK, lease.exchange(&[op])).await {
            let entered = matches!(replies[..], [Reply::Granted(_) | Reply::Waiting { .. }]);
            ensure!(!entered, "a dead lease answered {action:?} with {replies:?}");
        }
    }
    let renewed = eventually("a renewal is answered", || async {
        match lease.renew().await {
            Ok(()) => Ok(Some(true)),
            Err(LeaseError::Gone(_)) => Ok(Some(false)),
            Err(error) => Err(error),
        }
    });
    ensure!(!renewed.await?, "a dead lease was renewed");
    Ok(())
}
