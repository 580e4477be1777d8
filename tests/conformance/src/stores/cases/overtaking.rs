//! In a store that never blocks, others go past an open transaction, and it pays for that.

use anyhow::{Result, ensure};
use fenced_store::ErrorKind::{Conflict, Stale};
use futures_util::FutureExt;

use crate::stores::{Fixture, Rig, fails, token};

cases!(Nothing if (!F::BLOCKS): [
    a_holder_frozen_in_a_transaction_is_stale_whoever_writes_first,
    revoking_and_pruning_end_an_open_transaction,
    an_open_transaction_reads_nothing_of_its_successor,
    two_transactions_of_one_token_lose_no_update,
    claiming_again_forgets_no_commit,
    a_cancelled_commit_does_not_land_after_the_next_read,
]);

async fn a_holder_frozen_in_a_transaction_is_stale_whoever_writes_first<F: Fixture>(
    rig: Rig<F>,
) -> Result<()> {
    for (item, stale_writes_first) in [("early", true), ("late", false)] {
        let mut old = rig.store.claim(token(item, 33)?).await?;
        let frozen = rig.stage(&mut old, item, -1).await?;
        let mut new = rig.rival.claim(token(item, 34)?).await?;
        let open = rig.stage(&mut new, item, 1).await?;
        let refused = if stale_writes_first {
            (frozen.commit().await, open.commit().await?).0
        } else {
            (open.commit().await?, frozen.commit().await).1
        };
        ensure!(fails(Stale, refused)?.stale_names() == [new.tokens()[0].name().clone()]);
        rig.expect(item, 1).await?;
    }
    Ok(())
}

async fn revoking_and_pruning_end_an_open_transaction<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let (revoked, pruned) = (token("a", 3)?, token("b", 2)?);
    let (mut first, mut second) =
        (rig.store.claim(&revoked).await?, rig.store.claim(pruned).await?);
    let open = [rig.stage(&mut first, "a", 1).await?, rig.stage(&mut second, "b", 1).await?];
    rig.rival.revoke(&revoked).await?;
    let fenced = rig.fenced().await?;
    fenced.locks().raise_above(2).await?;
    ensure!(fenced.prune().await? == 1);
    for tx in open {
        fails(Stale, tx.commit().await)?;
    }
    rig.expect("a", 0).await?;
    rig.expect("b", 0).await
}

async fn an_open_transaction_reads_nothing_of_its_successor<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let mut old = rig.store.claim(token("a", 1)?).await?;
    let mut tx = old.begin().await?;
    rig.write(&mut rig.rival.claim(token("a", 2)?).await?, "a", 2).await?;
    // A store may serve it from a snapshot that it took at the start.
    match F::read(&mut tx, "a").await {
        Ok(0) => {}
        read => drop(fails(Stale, read)?),
    }
    fails(Stale, tx.commit().await).map(drop)
}

async fn two_transactions_of_one_token_lose_no_update<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let token = token("a", 1)?;
    let mut first = rig.store.claim(&token).await?;
    let mut second = rig.rival.resume(&token).await?;
    let mut slow = first.begin().await?;
    let seen = F::read(&mut slow, "a").await?;
    F::write(&mut slow, "a", seen + 1).await?;
    rig.write(&mut second, "a", 10).await?;
    fails(Conflict, slow.commit().await)?;

    // The claim is none the worse for it.
    let mut again = first.begin().await?;
    let seen = F::read(&mut again, "a").await?;
    F::write(&mut again, "a", seen + 1).await?;
    again.commit().await?;
    rig.write(&mut second, "b", 1).await?;
    rig.expect("a", 11).await
}

async fn claiming_again_forgets_no_commit<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let token = token("a", 1)?;
    let mut first = rig.store.claim(&token).await?;
    rig.write(&mut first, "a", 1).await?;
    drop(rig.rival.claim(&token).await?);
    rig.write(&mut first, "a", 2).await?;
    rig.expect("a", 2).await
}

async fn a_cancelled_commit_does_not_land_after_the_next_read<F: Fixture>(
    rig: Rig<F>,
) -> Result<()> {
    let mut claim = rig.store.claim(token("a", 1)?).await?;
    for value in 1..=10 {
        drop(rig.stage(&mut claim, "a", value).await?.commit().now_or_never());
        let seen = F::read(&mut *claim.read().await?, "a").await?;
        rig.expect("a", seen).await?;
    }
    Ok(())
}
