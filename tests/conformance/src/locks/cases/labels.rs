//! The label of a single call.

use anyhow::{Result, ensure};
use lock_core::Locks;

use super::steps::*;
use crate::locks::Rig;

cases!(Nothing: [
    a_calls_label_stays_with_its_entry,
    calls_that_share_a_request_keep_their_own_labels,
]);

const ODD: &str = "it's \"$1\" \\ $now\0\n🔒";

/// The labels that `status` and `list` show for `name`, the holder's first.
async fn shows(locks: &Locks, name: &str, labels: &[&str]) -> Result<()> {
    for status in locks.list(name).await?.into_iter().chain([locks.status(name).await?]) {
        let holder = status.holding.as_ref().map(|holding| &holding.holder);
        let shown: Vec<_> = holder.into_iter().chain(&status.waiters).collect();
        ensure!(shown.iter().map(|holder| &holder.label).eq(labels), "shown: {status:?}");
        ensure!(shown.iter().all(|holder| holder.process == std::process::id()), "{status:?}");
    }
    Ok(())
}

async fn a_calls_label_stays_with_its_entry(rig: Rig) -> Result<()> {
    let locks = rig.connect(rig.lasting().label("client")).await?;
    let guard = locks.label("tried").try_lock(NAME).await?;
    let mut waiters = Vec::new();
    for view in [locks.label(ODD), locks.clone(), locks.label("")] {
        waiters.push(enqueue(&view).await?);
    }
    let labels = ["tried", ODD, "client", ""];
    shows(&locks, NAME, &labels).await?;

    // Some back ends rewrite the entries that have waited through a raise.
    locks.admin().raise_above(guard.token().number() + 1_000_000).await?;
    guard.release().await?;
    for (waiter, turn) in waiters.into_iter().zip(1..) {
        let guard = granted(waiter).await?;
        shows(&locks, NAME, &labels[turn..]).await?;
        guard.release().await?;
    }
    let _guard = take(&locks, NAME).await?;
    shows(&locks, NAME, &["client"]).await
}

async fn calls_that_share_a_request_keep_their_own_labels(rig: Rig) -> Result<()> {
    let locks = rig.connect(rig.lasting().label("client")).await?;
    let (first, second) = (locks.label("first"), locks.label("second"));
    let _guards = tokio::try_join!(take(&first, "a"), take(&locks, "b"), take(&second, "c"))?;
    for (name, label) in [("a", "first"), ("b", "client"), ("c", "second")] {
        shows(&locks, name, &[label]).await?;
    }
    Ok(())
}
