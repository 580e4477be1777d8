//! Networks and servers that fail, and come back.

use std::time::Duration;

use anyhow::{Result, ensure};
use lock_core::{
    Error,
    ErrorKind::{Busy, Invalid, Unavailable},
    Guard, Locks,
};
use tokio::time::{Instant, sleep, sleep_until};

use super::steps::*;
use crate::{
    eventually,
    locks::{Rig, rig::Wire},
};

cases!(
    Nothing: [
        a_holder_rides_out_outages_shorter_than_its_lease,
        a_silenced_holder_reports_loss_before_its_successor_is_granted,
        a_waiter_cut_off_during_the_release_is_still_granted,
        a_silly_ttl_is_refused_or_honoured,
    ],
    Proxy: [a_ttl_below_the_round_trip_is_refused_or_honoured],
    Restart: [
        a_bad_name_a_held_lock_and_a_stopped_server_are_told_apart,
        clients_heal_and_tokens_rise_after_a_restart,
    ],
);

async fn a_holder_rides_out_outages_shorter_than_its_lease(rig: Rig) -> Result<()> {
    let rival = rig.client().await?;
    let (locks, wire) = rig.wired(rig.sturdy()).await?;
    let guard = take(&locks, NAME).await?;
    let (ttl, since) = (locks.ttl(), Instant::now());

    for fault in [Wire::refuse, Wire::black_hole] {
        // The next renewal falls due in the middle of the outage.
        until_renewed(&wire.tap, 1).await?;
        sleep(ttl / 4).await;
        fault(&wire);
        sleep(ttl / 6).await;
        wire.heal();
        until_renewed(&wire.tap, 1).await?;
        holds(&guard, &rival).await?;
    }
    sleep_until(since + ttl * 10 / 3).await;
    holds(&guard, &rival).await
}

async fn a_silenced_holder_reports_loss_before_its_successor_is_granted(rig: Rig) -> Result<()> {
    let successor = rig.client().await?;
    let (locks, wire) = rig.wired(rig.mortal()).await?;
    let stale = take(&locks, NAME).await?;
    let guard = silence_and_succeed(&stale, &wire, &successor).await?;

    wire.heal();
    let earlier = guard.token().number();
    guard.release().await?;
    rose(earlier, cycle(&locks, NAME).await?)
}

async fn silence_and_succeed(stale: &Guard, wire: &Wire, successor: &Locks) -> Result<Guard> {
    wire.black_hole();
    let guard = take(successor, NAME).await?;
    ensure!(!stale.is_held(), "the silenced holder and its successor both hold the lock");
    soon("the loss is signalled", stale.lost()).await?;
    follows(&guard, stale)?;
    Ok(guard)
}

async fn a_waiter_cut_off_during_the_release_is_still_granted(rig: Rig) -> Result<()> {
    let holder = rig.client().await?;
    let (locks, wire) = rig.wired(rig.lasting()).await?;
    for fault in [Wire::refuse, Wire::black_hole] {
        let guard = take(&holder, NAME).await?;
        let waiter = enqueue(&locks).await?;
        fault(&wire);
        guard.release().await?;
        // Long enough for the notification to be sent, and lost.
        sleep(Duration::from_millis(500)).await;
        wire.heal();

        let guard = granted(waiter).await?;
        holds(&guard, &holder).await?;
        drop(guard);
        until_empty(&holder).await?;
    }
    Ok(())
}

async fn a_silly_ttl_is_refused_or_honoured(rig: Rig) -> Result<()> {
    for ttl in [Duration::ZERO, Duration::from_micros(500), Duration::MAX] {
        fails(Invalid, connection(&rig, ttl).await?)?;
    }
    refused_or_honoured(&rig, Duration::from_millis(50), |_| Ok(())).await
}

async fn a_ttl_below_the_round_trip_is_refused_or_honoured(rig: Rig) -> Result<()> {
    let ttl = Duration::from_millis(400);
    refused_or_honoured(&rig, ttl, |wire| wire.inflict(|proxy| proxy.set_latency(ttl * 2 / 3)))
        .await
}

/// A server may grant a longer lease than `ttl`. What must not happen is two holders.
async fn refused_or_honoured(
    rig: &Rig,
    ttl: Duration,
    slow_down: impl FnOnce(&Wire) -> Result<()>,
) -> Result<()> {
    let successor = rig.client().await?;
    let (locks, wire) = match rig.wired(rig.lasting().ttl(ttl)).await {
        Ok(connected) => connected,
        Err(error) => return blames_the_ttl(&error.downcast()?),
    };
    slow_down(&wire)?;
    match locks.try_lock(NAME).await {
        Ok(guard) => silence_and_succeed(&guard, &wire, &successor).await.map(drop),
        refused => fails(Unavailable, refused),
    }
}

fn blames_the_ttl(error: &Error) -> Result<()> {
    ensure!(error.to_string().contains("TTL"), "the error does not name the TTL: {error:?}");
    Ok(())
}

/// The outcome of connecting, as the lock client reported it.
async fn connection(rig: &Rig, ttl: Duration) -> Result<lock_core::Result<Locks>> {
    match rig.connect(rig.lasting().ttl(ttl)).await {
        Ok(locks) => Ok(Ok(locks)),
        Err(error) => Ok(Err(error.downcast()?)),
    }
}

async fn a_bad_name_a_held_lock_and_a_stopped_server_are_told_apart(rig: Rig) -> Result<()> {
    let (holder, locks) = rig.pair().await?;
    let _guard = take(&holder, NAME).await?;
    fails(Invalid, locks.try_lock("x".repeat(257)).await)?;
    fails(Busy, locks.try_lock(NAME).await)?;

    rig.fixture.stop().await?;
    let calls = async {
        tokio::join!(
            locks.try_lock("a"),
            locks.lock_timeout("b", Duration::from_secs(2)),
            locks.lock("c"),
            locks.status(NAME),
            connection(&rig, PATIENCE),
        )
    };
    let (tried, timed, blocking, status, connected) = soon("every call gives up", calls).await?;
    [tried, timed, blocking].into_iter().try_for_each(|outcome| fails(Unavailable, outcome))?;
    fails(Unavailable, status)?;
    fails(Unavailable, connected?)
}

async fn clients_heal_and_tokens_rise_after_a_restart(rig: Rig) -> Result<()> {
    let (idle, patient) = rig.pair().await?;
    let holder = rig.connect(rig.sturdy()).await?;
    let guard = take(&holder, NAME).await?;
    let waiter = tokio::spawn(async move { patient.lock_timeout(NAME, 5 * PATIENCE).await });
    until_waiters(&idle, 1).await?;
    let released = cycle(&idle, "released").await?;

    rig.fixture.stop().await?;
    rig.fixture.start().await?;

    rose(released, cycle(&idle, "released").await?)?;
    // A server may forget its leases, but then the holder has to find out.
    eventually("the holder and the server agree", || async {
        idle.confirm(guard.token()).await.map(|confirmed| confirmed == guard.is_held())
    })
    .await?;
    let earlier = guard.token().number();
    drop(guard);
    let guard = granted(waiter).await?;
    rose(earlier, guard.token().number())?;
    holds(&guard, &idle).await?;
    cycle(&holder, "another").await.map(drop)
}
