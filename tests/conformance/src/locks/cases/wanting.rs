//! Telling a holder that others wait, and handing a whole set of names over.

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use futures_util::future::try_join_all;

use super::steps::*;
use crate::{eventually, locks::Rig};

cases!(Nothing: [
    a_holder_hears_of_a_waiter_from_any_client,
    a_holder_hears_of_a_waiter_that_came_before_its_grant,
    among_many_grants_just_the_wanted_one_hears,
    a_waiter_that_has_left_wants_nothing,
    a_contended_set_takes_a_few_exchanges,
]);

async fn a_holder_hears_of_a_waiter_from_any_client(rig: Rig) -> Result<()> {
    let (holder, rival) = rig.pair().await?;
    for waiting in [&rival, &holder] {
        let guard = take(&holder, NAME).await?;
        let wanted = tokio::spawn(guard.wanted());
        let waiter = enqueue(waiting).await?;
        soon("the holder hears", wanted).await??;
        guard.release().await?;
        granted(waiter).await?.release().await?;
    }
    Ok(())
}

async fn a_holder_hears_of_a_waiter_that_came_before_its_grant(rig: Rig) -> Result<()> {
    let clients = rig.clients(3).await?;
    let guard = take(&clients[0], NAME).await?;
    let second = enqueue(&clients[1]).await?;
    let _third = enqueue(&clients[2]).await?;
    guard.release().await?;
    soon("the next holder hears", granted(second).await?.wanted()).await
}

async fn among_many_grants_just_the_wanted_one_hears(rig: Rig) -> Result<()> {
    let (holder, rival) = rig.pair().await?;
    let others = try_join_all((0..200).map(|n| holder.lock(format!("{NAME}{n}")))).await?;
    let unwanted: Vec<_> = others.iter().map(|guard| tokio::spawn(guard.wanted())).collect();
    // Twice, so that the second grant is younger than whatever the first made the back end set up.
    for _ in 0..2 {
        let guard = take(&holder, NAME).await?;
        let wanted = tokio::spawn(guard.wanted());
        let waiter = enqueue(&rival).await?;
        soon("the holder hears", wanted).await??;
        guard.release().await?;
        granted(waiter).await?.release().await?;
    }
    ensure!(!unwanted.iter().any(|it| it.is_finished()), "a grant that no one wants was told");
    Ok(())
}

async fn a_waiter_that_has_left_wants_nothing(rig: Rig) -> Result<()> {
    let (holder, rival) = rig.pair().await?;
    let (guard, marker) = (take(&holder, NAME).await?, take(&holder, "marker").await?);
    enqueue(&rival).await?.abort();
    until_waiters(&holder, 0).await?;

    // Both are asked about together, so the marker's answer is the other's too.
    let mut wanted = Box::pin(guard.wanted());
    ensure!((&mut wanted).now_or_never().is_none(), "told before the server was asked");
    let _waiter = tokio::spawn(async move { rival.lock("marker").await });
    soon("the marker is wanted", marker.wanted()).await?;
    ensure!(wanted.now_or_never().is_none(), "told of a waiter that had left");
    Ok(())
}

async fn a_contended_set_takes_a_few_exchanges(rig: Rig) -> Result<()> {
    let names: Vec<_> = (0..60).map(|n| format!("{n:02}")).collect();
    let holder = rig.client().await?;
    let (rival, tap) = rig.tapped(rig.lasting()).await?;
    let held = holder.lock_all(names.iter().step_by(2)).await?;
    let waiter = tokio::spawn(async move { rival.lock_all(names).await });
    let has_asked = || async { tap.counts().creations > 0 };
    eventually("the rival has asked", has_asked).await?;
    soon("the holder hears", held.wanted()).await?;

    held.release().await?;
    let set = soon("the set is granted", waiter).await???;
    let joins = tap.counts().creations;
    ensure!(joins < 10, "{} names took {joins} exchanges that create entries", set.tokens().len());
    ensure!(set.is_held(), "a name was lost");
    Ok(())
}
