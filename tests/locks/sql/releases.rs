//! MySQL and SQLite free the names that no one waits for apart from the rest.

use anyhow::{Result, ensure};
use fenced_tests::runner::Suite;
use fenced_tests::servers::Kind;

use super::sets::{
    a_queue_moves_on_after_its_holders_row_is_deleted,
    overlapping_sets_share_no_name_and_tokens_rise,
};
use super::{cases, connect, database, enqueue, integer};

pub fn register(suite: &mut Suite, kind: Kind) {
    cases!(
        suite,
        kind,
        [
            the_release_of_a_set_hands_on_each_name_that_is_waited_for,
            the_release_of_a_set_leaves_a_name_that_has_a_newer_grant,
            overlapping_sets_share_no_name_and_tokens_rise,
            a_queue_moves_on_after_its_holders_row_is_deleted,
        ]
    );
}

async fn the_release_of_a_set_hands_on_each_name_that_is_waited_for(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let locks = connect(&link).await?;
    let held = locks.lock_all(["a", "b", "c"]).await?;
    // No client tends this waiter, so only the release can grant it.
    link.execute(
        "INSERT INTO fenced_leases SELECT grant_id, namespace, 9e15, name FROM fenced_locks; \
         INSERT INTO fenced_waiters SELECT name, namespace, place + 1, X'00112233445566778899aabbccddeeff', \
         grant_id, 0 FROM fenced_locks WHERE name = X'62'",
    )
    .await?;

    held.release().await?;
    ensure!(locks.status("b").await?.holding.is_some(), "the waiter was left behind");
    ensure!(integer(&link, "count(*) FROM fenced_locks").await? == 1);
    Ok(())
}

async fn the_release_of_a_set_leaves_a_name_that_has_a_newer_grant(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let locks = connect(&link).await?;
    let held = locks.lock_all(["a", "b"]).await?;
    let waiter = enqueue(&locks, "a").await?;
    connect(&link).await?.break_lock("a").await?;
    let newer = waiter.await??;

    // It may report the loss.
    drop(held.release().await);
    ensure!(locks.confirm(newer.token()).await?, "an older grant's release freed the name");
    ensure!(locks.status("b").await?.holding.is_none());
    Ok(())
}
