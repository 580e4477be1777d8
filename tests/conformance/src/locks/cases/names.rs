//! Names are bytes, and neither names nor namespaces get in each other's way.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use lock_core::{
    ErrorKind::{Busy, Invalid},
    Locks,
};

use super::steps::*;
use crate::{locks::Rig, names::awkward_names};

cases!(Nothing: [
    awkward_names_are_independent,
    a_prefix_is_listed_as_bytes,
    a_bad_name_is_refused,
    an_old_name_has_a_higher_token_after_many_others,
    namespaces_are_independent,
]);

async fn listed(locks: &Locks, prefix: &str) -> Result<Vec<String>> {
    Ok(locks.list(prefix).await?.into_iter().map(|status| status.name.into()).collect())
}

async fn awkward_names_are_independent(rig: Rig) -> Result<()> {
    let (holder, rival) = rig.pair().await?;
    let names = awkward_names();
    // From both ends, so that a prefix is taken before the longer name as well as after it.
    for order in [Vec::from_iter(&names), names.iter().rev().collect()] {
        let mut guards = Vec::new();
        for name in order {
            guards.push(holder.try_lock(name).await.with_context(|| format!("taking {name:?}"))?);
        }
        let tries = names.iter().map(async |name| fails(Busy, rival.try_lock(name).await));
        try_join_all(tries).await?;

        // Releasing half of them frees exactly those.
        let released = guards.split_off(guards.len() / 2);
        try_join_all(released.into_iter().map(|guard| guard.release())).await?;
        let kept: BTreeSet<_> = guards.iter().map(|guard| guard.token().name().as_str()).collect();
        let found = listed(&rival, "").await?;
        ensure!(found.iter().eq(&kept), "held: {kept:?}; listed: {found:?}");
        try_join_all(guards.iter().map(|guard| holds(guard, &rival))).await?;
        try_join_all(guards.into_iter().map(|guard| guard.release())).await?;
    }
    until_empty(&rival).await
}

async fn a_prefix_is_listed_as_bytes(rig: Rig) -> Result<()> {
    let (locks, names) = (rig.client().await?, awkward_names());
    let _set = locks.lock_all(&names).await?;
    let prefixes = ["a", "A", "a/", "a%", "a_", "a*", "%", "[", "{", "\\", "🔒", "\u{10ffff}", "q"];
    for prefix in prefixes {
        let found = listed(&locks, prefix).await?;
        let expected = names.iter().filter(|name| name.starts_with(prefix));
        ensure!(found.iter().eq(expected), "{prefix:?} listed {found:?}");
    }
    Ok(())
}

async fn a_bad_name_is_refused(rig: Rig) -> Result<()> {
    let locks = rig.client().await?;
    for name in [String::new(), "a\0b".into(), "x".repeat(257), "é".repeat(129)] {
        fails(Invalid, locks.lock(&name).await)?;
        fails(Invalid, locks.lock_all([NAME, &name]).await)?;
        fails(Invalid, locks.status(&name).await)?;
    }
    ensure!(locks.list("").await?.is_empty(), "a refused call left an entry");
    Ok(())
}

/// Whether the server's storage is as small as before takes a look that only its own tests have.
async fn an_old_name_has_a_higher_token_after_many_others(rig: Rig) -> Result<()> {
    let locks = rig.client().await?;
    let before = cycle(&locks, NAME).await?;
    for batch in 0..10 {
        drop(locks.lock_all((0..200).map(|n| format!("{batch}/{n}"))).await?);
    }
    until_empty(&locks).await?;
    locks.close().await;
    rose(before, cycle(&rig.client().await?, NAME).await?)
}

async fn namespaces_are_independent(rig: Rig) -> Result<()> {
    let mut held = Vec::new();
    for suffix in ["", "a", "A", "_", "-a"] {
        let locks = rig.neighbour(suffix)?.client().await?;
        ensure!(locks.list("").await?.is_empty(), "{:?} sees others' locks", locks.namespace());
        held.push((locks.try_lock(NAME).await?, locks));
    }
    let (broken, first) = held.remove(0);
    ensure!(listed(&first, "").await? == [NAME], "a namespace lists those that extend its name");
    ensure!(!first.confirm(held[0].0.token()).await?, "another namespace's token is confirmed");

    ensure!(first.break_lock(NAME).await?.as_ref() == Some(broken.token()), "broke another lock");
    first.erase_namespace().await?;
    try_join_all(held.iter().map(|(guard, locks)| holds(guard, locks))).await.map(drop)
}
