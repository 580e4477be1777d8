//! Re-entry.

use anyhow::{Result, ensure};
use lock_core::ErrorKind::{Busy, Invalid, Stale};

use super::steps::*;
use crate::locks::Rig;

cases!(Nothing: [
    an_owner_re_enters_with_the_same_token_and_a_count,
    tasks_of_one_owner_share_the_grant_that_they_wait_for,
    an_owner_does_not_wait_out_of_order,
    an_owner_cannot_re_enter_a_lost_grant,
]);

async fn an_owner_re_enters_with_the_same_token_and_a_count(rig: Rig) -> Result<()> {
    let locks = rig.client().await?;
    let owner = locks.owner();
    let outer = owner.lock(NAME).await?;
    let inner = owner.clone().try_lock(NAME).await?;
    ensure!(inner.token() == outer.token(), "re-entry changed the token");
    fails(Busy, locks.owner().try_lock(NAME).await)?;

    outer.release().await?;
    ensure!(owner.holds(NAME), "the first of two releases ended the grant");
    holds(&inner, &locks).await?;
    let earlier = inner.token().number();
    inner.release().await?;
    ensure!(!owner.holds(NAME), "the last release did not end the grant");
    rose(earlier, owner.try_lock(NAME).await?.token().number())
}

async fn tasks_of_one_owner_share_the_grant_that_they_wait_for(rig: Rig) -> Result<()> {
    let locks = rig.client().await?;
    let (owner, guard) = (locks.owner(), take(&locks, NAME).await?);
    let release = async {
        until_waiters(&locks, 1).await?;
        anyhow::Ok(guard.release().await?)
    };
    let all = async { tokio::join!(owner.lock(NAME), owner.lock(NAME), release) };
    let (first, second, released) = soon("both tasks are granted", all).await?;
    released?;
    ensure!(first?.token() == second?.token(), "one owner got two tokens");
    Ok(())
}

async fn an_owner_does_not_wait_out_of_order(rig: Rig) -> Result<()> {
    let owner = rig.client().await?.owner();
    let held = owner.lock("b").await?;
    fails(Invalid, owner.lock_all(["a", "b"]).await)?;
    ensure!(owner.holds("b") && !owner.holds("a"), "a refused call changed what is held");

    let onwards = owner.lock_all(["c", "b"]).await?;
    ensure!(onwards.tokens()[0] == *held.token(), "lock_all did not re-enter");
    owner.try_lock_all(["a", "b"]).await?.release().await?;
    onwards.release().await?;
    ensure!(owner.holds("b") && !owner.holds("c"), "a set released more or less than its own");
    Ok(())
}

async fn an_owner_cannot_re_enter_a_lost_grant(rig: Rig) -> Result<()> {
    let locks = rig.connect(rig.sturdy()).await?;
    let owner = locks.owner();
    let guard = owner.lock(NAME).await?;
    locks.break_lock(NAME).await?;
    soon("the loss is signalled", guard.lost()).await?;
    ensure!(!owner.holds(NAME), "the owner holds a lost lock");
    fails(Stale, owner.lock(NAME).await)?;

    let earlier = guard.token().number();
    drop(guard);
    rose(earlier, owner.lock(NAME).await?.token().number())
}
