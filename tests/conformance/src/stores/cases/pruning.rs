//! Pruning revives no token, and costs no live one anything.

use std::cell::Cell;

use anyhow::{Result, ensure};
use fenced_store::{ErrorKind::Stale, Fence};
use futures_util::future::try_join_all;

use crate::stores::{Fixture, Rig, fails, token};

cases!(
    Nothing: [
        a_pruned_token_stays_out,
        pruning_spares_a_live_holder_that_has_yet_to_claim,
        pruning_removes_any_number_of_fences,
        pruning_under_load_revives_nothing_and_costs_nothing,
    ],
    Eviction if (F::BLOCKS): [pruning_passes_over_a_fence_in_use],
);

async fn a_pruned_token_stays_out<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let fenced = rig.fenced().await?;
    ensure!(fenced.prune().await? == 0);
    let mut old = rig.store.claim(token("a", 4)?).await?;
    let mut last = rig.store.claim(token("a", 5)?).await?;
    fenced.locks().raise_above(5).await?;
    ensure!(fenced.prune().await? == 1);

    for claim in [&mut old, &mut last] {
        fails(Stale, rig.rival.claim(claim.tokens()).await)?;
        rig.refuses(claim).await?;
    }
    fails(Stale, rig.rival.claim(token("a", 5)?).await)?;
    let fence = rig.rival.fence(fenced.locks().namespace(), "never used").await?;
    let number = if F::HAS_FLOOR { 5 } else { 0 };
    ensure!(fence == Fence { number, grant: None }, "{fence:?}");
    Ok(fenced.run("a", async |claim| rig.write(claim, "a", 1).await).await?)
}

async fn pruning_spares_a_live_holder_that_has_yet_to_claim<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let fenced = rig.fenced().await?;
    let touch = async |name| fenced.run(name, async |claim| rig.read(claim, "a").await).await;
    touch("before").await?;
    let (unclaimed, claimed) = (fenced.locks().lock("a").await?, fenced.locks().lock("b").await?);
    let mut claim = fenced.claim(claimed.token()).await?;
    touch("after").await?;

    ensure!(fenced.prune().await? == 1);
    rig.write(&mut claim, "b", 1).await?;
    Ok(rig.write(&mut fenced.claim(unclaimed.token()).await?, "a", 1).await?)
}

async fn pruning_removes_any_number_of_fences<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let fenced = rig.fenced().await?;
    let tokens = (1..=1200).map(|number| token(&number.to_string(), number));
    let tokens = tokens.collect::<Result<Vec<_>>>()?;
    try_join_all(tokens.chunks(600).map(|tokens| rig.store.claim(tokens))).await?;
    fenced.locks().raise_above(1100).await?;
    ensure!(fenced.prune().await? == 1100);
    ensure!(fenced.prune().await? == 0);
    rig.expect_current(&tokens[1100]).await
}

async fn pruning_under_load_revives_nothing_and_costs_nothing<F: Fixture>(
    rig: Rig<F>,
) -> Result<()> {
    const ROUNDS: i64 = 15;
    let fenced = rig.fenced().await?;
    let (working, pruned) = (Cell::new(true), Cell::new(0));
    let work = async |name: &str| {
        for _ in 0..ROUNDS {
            // A token that is overtaken before it claims, and then tries while its fence goes.
            let guard = fenced.locks().lock(name).await?;
            let overtaken = guard.token().clone();
            guard.release().await?;
            let add = fenced.run(name, async |claim| {
                let seen = rig.read(claim, name).await?;
                rig.write(claim, name, seen + 1).await
            });
            add.await?;
            for _ in 0..3 {
                fails(Stale, rig.rival.claim(&overtaken).await)?;
            }
        }
        rig.expect(name, ROUNDS).await
    };
    let workers = async {
        try_join_all(["a", "b", "c"].map(&work)).await?;
        working.set(false);
        anyhow::Ok(())
    };
    let pruner = async {
        while working.get() {
            pruned.set(pruned.get() + fenced.prune().await?);
            tokio::task::yield_now().await;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(workers, pruner)?;
    ensure!(pruned.get() > 0, "nothing was pruned while the holders worked");
    Ok(())
}

async fn pruning_passes_over_a_fence_in_use<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let fenced = rig.fenced().await?;
    let expired = token("busy", 1)?;
    let mut claim = rig.store.claim(&expired).await?;
    drop(rig.store.claim(token("idle", 2)?).await?);
    let frozen = rig.stage(&mut claim, "a", 1).await?;
    fenced.locks().raise_above(2).await?;
    ensure!(fenced.prune().await? == 1);

    // The floor is above this token now, but that alone does not stop its open transaction.
    rig.rival.revoke(&expired).await?;
    fails(Stale, frozen.commit().await)?;
    // An eviction also moves the fence in the background, and has it in use for that moment.
    crate::eventually("it is pruned", || async { fenced.prune().await.map(|count| count == 1) })
        .await?;
    rig.expect("a", 0).await
}
