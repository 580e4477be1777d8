//! What an operator sees and does.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lock_core::{Severity, Token};
use tokio::time::{Instant, sleep};

use super::steps::*;
use crate::locks::Rig;

cases!(Nothing: [
    status_shows_the_holder_and_the_waiters_in_order,
    only_the_current_grant_is_confirmed,
    break_lock_ends_the_current_grant_alone,
    an_erased_namespace_can_be_used_afresh,
    every_finding_that_is_not_ok_has_a_remedy,
]);

async fn status_shows_the_holder_and_the_waiters_in_order(rig: Rig) -> Result<()> {
    const LABELS: [&str; 3] = ["it's \"the\" holder\n🔒", "second", "first"];
    let labelled = |label| rig.connect(rig.lasting().label(label));
    let holder = labelled(LABELS[0]).await?;
    let free = holder.status(NAME).await?;
    ensure!(free.holding.is_none() && free.waiters.is_empty(), "a free lock shows as {free:?}");

    let asked = Instant::now();
    let guard = take(&holder, NAME).await?;
    for label in &LABELS[1..] {
        enqueue(&labelled(label).await?).await?;
    }
    // Some servers keep time in whole seconds.
    let tick = Duration::from_secs(1);
    sleep(tick * 3 / 2).await;

    let listed = holder.list("").await?.pop().context("the lock is not listed")?;
    for status in [listed, holder.status(NAME).await?] {
        let holding = status.holding.as_ref().context("no holder is shown")?;
        let everyone = [&holding.holder].into_iter().chain(&status.waiters);
        ensure!(everyone.map(|holder| &holder.label).eq(LABELS), "shown: {status:?}");
        ensure!(holding.holder.process == std::process::id(), "shown: {status:?}");
        ensure!(holding.number == guard.token().number(), "{guard:?} shows as {status:?}");
        ensure!((tick / 2..asked.elapsed() + tick).contains(&holding.age), "shown: {status:?}");
    }
    Ok(())
}

async fn only_the_current_grant_is_confirmed(rig: Rig) -> Result<()> {
    let (holder, asker) = rig.pair().await?;
    let guard = take(&holder, NAME).await?;
    let token = guard.token().clone();
    ensure!(asker.confirm(&token).await?, "the holder is not confirmed");
    let (namespace, name) = (token.namespace().clone(), token.name().clone());
    let twin = Token::new(namespace, name, token.number(), 7.into())?;
    ensure!(!asker.confirm(&twin).await?, "another grant with the same number is confirmed");

    guard.release().await?;
    ensure!(!asker.confirm(&token).await?, "a released grant is confirmed");
    let _next = take(&holder, NAME).await?;
    ensure!(!asker.confirm(&token).await?, "an earlier grant is confirmed");
    Ok(())
}

async fn break_lock_ends_the_current_grant_alone(rig: Rig) -> Result<()> {
    let (holder, operator) = rig.pair().await?;
    ensure!(operator.break_lock(NAME).await?.is_none(), "a free lock was broken");
    let broken = take(&holder, NAME).await?;
    let (next, last) = (enqueue(&operator).await?, enqueue(&holder).await?);

    let token = operator.break_lock(NAME).await?;
    ensure!(token.as_ref() == Some(broken.token()), "broke {token:?} in place of {broken:?}");
    let guard = granted(next).await?;
    follows(&guard, &broken)?;
    broken.release().await?;
    holds(&guard, &operator).await?;
    ensure!(!last.is_finished(), "breaking a lock let two waiters in");
    guard.release().await?;
    granted(last).await.map(drop)
}

async fn an_erased_namespace_can_be_used_afresh(rig: Rig) -> Result<()> {
    let locks = rig.client().await?;
    let guard = take(&locks, NAME).await?;
    locks.erase_namespace().await?;
    ensure!(!guard.is_held(), "a lock outlived its namespace");

    let (holder, rival) = rig.pair().await?;
    ensure!(rival.list("").await?.is_empty(), "an erased namespace has entries");
    holds(&holder.try_lock(NAME).await?, &rival).await
}

async fn every_finding_that_is_not_ok_has_a_remedy(rig: Rig) -> Result<()> {
    let findings = rig.connect(rig.sturdy()).await?.check().await?;
    ensure!(findings.iter().any(|finding| finding.topic != "ttl"), "the server was not checked");
    for finding in findings {
        let needs_remedy = finding.severity != Severity::Ok;
        ensure!(finding.remedy.is_some() == needs_remedy, "reported: {finding:?}");
    }
    Ok(())
}
