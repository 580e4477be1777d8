//! Settings that differ between the calls of one client.

use std::time::Duration;

use anyhow::{Result, ensure};
use lock_core::ErrorKind::Invalid;
use tokio::time::Instant;

use super::steps::*;
use crate::locks::Rig;

cases!(Nothing: [
    max_hold_for_one_call_ends_that_grant_alone,
    a_call_can_lift_the_max_hold_of_its_client,
    an_owner_keeps_the_max_hold_that_it_was_made_with,
    a_bad_setting_fails_its_own_call_alone,
]);

const MAX_HOLD: Duration = Duration::from_millis(500);

async fn max_hold_for_one_call_ends_that_grant_alone(rig: Rig) -> Result<()> {
    let (rival, (locks, tap)) = (rig.client().await?, rig.tapped(rig.lasting()).await?);
    let limited = locks.max_hold(MAX_HOLD).label("limited");
    let bystander = take(&locks, "bystander").await?;
    let asked = Instant::now();
    let overdue = take(&limited, NAME).await?;

    let successor = take(&rival, NAME).await?;
    ensure!(asked.elapsed() >= MAX_HOLD, "the grant ended after {:?}", asked.elapsed());
    ensure!(!overdue.is_held(), "the overdue holder and its successor both hold the lock");
    follows(&successor, &overdue)?;
    ensure!(tap.counts().leases == 1, "{} leases", tap.counts().leases);
    holds(&bystander, &rival).await
}

async fn a_call_can_lift_the_max_hold_of_its_client(rig: Rig) -> Result<()> {
    let locks = rig.connect(rig.lasting().max_hold(MAX_HOLD)).await?;
    let unlimited = take(&locks.max_hold(None), "unlimited").await?;
    let limited = take(&locks, NAME).await?;
    soon("the client's limit ends the later grant", limited.lost()).await?;
    holds(&unlimited, &locks).await
}

async fn an_owner_keeps_the_max_hold_that_it_was_made_with(rig: Rig) -> Result<()> {
    let locks = rig.client().await?;
    let guard = locks.max_hold(MAX_HOLD).owner().lock(NAME).await?;
    soon("the loss is signalled", guard.lost()).await?;
    until_empty(&locks).await
}

async fn a_bad_setting_fails_its_own_call_alone(rig: Rig) -> Result<()> {
    let locks = rig.client().await?;
    for bad in [locks.max_hold(Duration::ZERO), locks.label("x".repeat(257))] {
        fails(Invalid, bad.lock(NAME).await)?;
        fails(Invalid, bad.owner().try_lock_all(["a", "b"]).await)?;
    }
    ensure!(locks.admin().list("").await?.is_empty(), "a refused call left an entry");
    cycle(&locks.label("x".repeat(256)), NAME).await.map(drop)
}
