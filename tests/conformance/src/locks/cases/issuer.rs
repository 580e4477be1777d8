//! The numbers that recovery and pruning rely on.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use lock_core::{ErrorKind::Invalid, Locks};

use super::steps::*;
use crate::{eventually, locks::Rig};

cases!(Nothing: [
    the_watermark_lies_between_past_and_future_tokens,
    the_horizon_stays_below_holders_and_waiters,
    a_raise_reaches_connected_clients_and_their_waiters,
    raising_under_load_keeps_tokens_rising,
    huge_numbers_stay_exact,
]);

const LEAP: i64 = 1 << 32;

async fn the_watermark_lies_between_past_and_future_tokens(rig: Rig) -> Result<()> {
    let (locks, operator) = rig.pair().await?;
    let mut watermark = operator.watermark().await?;
    for name in ["a", "b", "c", "a"] {
        let number = cycle(&locks, name).await?;
        rose(watermark, number)?;
        watermark = operator.watermark().await?;
        ensure!(watermark >= number, "the watermark {watermark} is below the token {number}");
    }
    Ok(())
}

async fn the_horizon_stays_below_holders_and_waiters(rig: Rig) -> Result<()> {
    let (locks, operator) = rig.pair().await?;
    let guard = take(&locks, NAME).await?;
    let waiter = enqueue(&locks).await?;
    let younger = cycle(&locks, "younger").await?;
    rose(operator.horizon().await?, guard.token().number())?;
    // The holder keeps the number that it was given, whatever is added to later ones.
    operator.raise_above(younger + LEAP).await?;
    let horizon = operator.horizon().await?;
    rose(horizon, guard.token().number())?;

    guard.release().await?;
    let horizon = horizon.max(operator.horizon().await?);
    rose(horizon, granted(waiter).await?.token().number())?;
    eventually("the horizon passes what was released", || async {
        operator.horizon().await.map(|horizon| horizon >= younger)
    })
    .await
}

async fn a_raise_reaches_connected_clients_and_their_waiters(rig: Rig) -> Result<()> {
    let (locks, operator) = rig.pair().await?;
    let guard = take(&locks, NAME).await?;
    let waiter = enqueue(&locks).await?;
    let floor = guard.token().number() + LEAP;
    operator.raise_above(floor).await?;
    ensure!(operator.watermark().await? >= floor, "the watermark ignores a raise");
    holds(&guard, &operator).await?;

    let fresh = cycle(&locks, "fresh").await?;
    rose(floor, fresh)?;
    guard.release().await?;
    rose(floor, granted(waiter).await?.token().number())?;

    for lower in [floor, 1, 0, -1] {
        operator.raise_above(lower).await?;
    }
    rose(fresh, cycle(&rig.client().await?, "fresh").await?)
}

async fn raising_under_load_keeps_tokens_rising(rig: Rig) -> Result<()> {
    let (clients, resource) = (rig.clients(3).await?, Resource::default());
    let (floor, highest, done) = (AtomicI64::new(0), AtomicI64::new(0), AtomicBool::new(false));

    let work = async |locks: &Locks| {
        while !done.load(SeqCst) {
            let floor = floor.load(SeqCst);
            let guard = take(locks, NAME).await?;
            rose(floor, guard.token().number())?;
            resource.visit(guard.token()).await?;
            highest.store(guard.token().number(), SeqCst);
            guard.release().await?;
        }
        anyhow::Ok(())
    };
    let raise = async {
        for _ in 0..5 {
            let next = clients[0].watermark().await? + LEAP;
            // Two operators at once: the lower raise must not undo the higher.
            tokio::try_join!(
                clients[0].raise_above(next),
                clients[1].raise_above(next - LEAP / 2)
            )?;
            floor.store(next, SeqCst);
            eventually("a token passes the floor", || async { highest.load(SeqCst) > next })
                .await?;
        }
        done.store(true, SeqCst);
        anyhow::Ok(())
    };
    tokio::try_join!(try_join_all(clients.iter().map(work)), raise).map(drop)
}

async fn huge_numbers_stay_exact(rig: Rig) -> Result<()> {
    let locks = rig.client().await?;
    // Short of 2^62, which would leave no room for other cases where namespaces share an issuer.
    for floor in
        [100_000_000_000_000, (1 << 53) - 2, (1 << 53) + LEAP + 1, (1 << 62) - (1 << 48) + 1]
    {
        locks.raise_above(floor).await?;
        let mut last = floor;
        for _ in 0..4 {
            let guard = take(&locks, NAME).await?;
            let number = guard.token().number();
            rose(std::mem::replace(&mut last, number), number)?;
            let shown = locks.status(NAME).await?.holding.map(|holding| holding.number);
            ensure!(shown == Some(number), "the token {number} shows as {shown:?}");
            guard.release().await?;
        }
    }
    fails(Invalid, locks.raise_above((1 << 62) + 1).await)?;
    fails(Invalid, locks.raise_above(i64::MAX).await)
}
