//! In a large set of names, each fence still has its own fate.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_store::{ErrorKind::Stale, Fence, Token};
use futures_util::future::try_join_all;
use lock_core::Name;
use tokio::time::timeout;

use crate::stores::{Fixture, Rig, fails, token};

cases!(
    Nothing: [overlapping_sets_of_new_names_leave_the_highest_tokens],
    Eviction if (F::BLOCKS): [
        each_fence_of_a_large_set_has_its_own_fate,
        wanting_one_name_evicts_its_holder_of_many_and_no_other,
    ],
);

/// Tokens for the longest names allowed, in order.
fn tokens(indexes: impl IntoIterator<Item = usize>, number: i64) -> Result<Vec<Token>> {
    indexes.into_iter().map(|index| token(&format!("{index:0256}"), number)).collect()
}

async fn each_fence_of_a_large_set_has_its_own_fate<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let (busy, stale, pruned, below_floor) = (100, 200, 300, 400);
    let fenced = rig.fenced().await?;
    drop(rig.store.claim(tokens([pruned, below_floor], 5)?).await?);
    fenced.locks().raise_above(5).await?;
    ensure!(fenced.prune().await? == 2);
    // Some names have a fence already, and the rest are new.
    drop(rig.store.claim(tokens((500..Name::MAX_PER_CALL).step_by(2), 6)?).await?);
    let (held, later) = (tokens([busy], 6)?, tokens([stale], 9)?);
    drop(rig.store.claim(&later).await?);
    let mut holder = rig.store.claim(&held).await?;
    let open = rig.stage(&mut holder, "a", 1).await?;

    let mut set = tokens(0..Name::MAX_PER_CALL, 7)?;
    set[below_floor] = tokens([below_floor], 5)?.remove(0);
    let mut expected: Vec<_> = set.iter().map(Fence::of).collect();
    expected[busy] = Fence::of(&held[0]);
    expected[stale] = Fence::of(&later[0]);
    expected[below_floor] = Fence { number: 5, grant: None };

    let patient = rig.rival.clone().evict_after(Duration::MAX);
    let moved = async {
        for (token, expected) in set.iter().zip(&expected) {
            while rig.store.fence(token.namespace(), token.name()).await? != *expected {
                tokio::task::yield_now().await;
            }
        }
        open.commit().await.context("the fence in use was moved")
    };
    let both = async { tokio::join!(patient.claim(&set), moved) };
    let (claimed, moved) = timeout(Duration::from_secs(60), both).await.context("names waited")?;
    moved?;
    let error = fails(Stale, claimed)?;
    ensure!(error.stale_names() == [set[stale].name().clone(), set[below_floor].name().clone()]);

    set.retain(|token| !error.stale_names().contains(token.name()));
    rig.write(&mut rig.rival.claim(&set).await?, "a", 2).await?;
    rig.expect("a", 2).await
}

async fn wanting_one_name_evicts_its_holder_of_many_and_no_other<F: Fixture>(
    rig: Rig<F>,
) -> Result<()> {
    let mut old = rig.store.claim(tokens(0..500, 1)?).await?;
    let mut bystander = rig.store.claim(tokens(500..1000, 1)?).await?;
    let frozen = rig.stage(&mut old, "a", 1).await?;
    let open = rig.stage(&mut bystander, "b", 1).await?;

    let mut new = rig.rival.claim(tokens([250], 2)?).await?;
    rig.write(&mut new, "a", 2).await?;
    fails(Stale, frozen.commit().await)?;
    open.commit().await?;
    rig.expect("a", 2).await?;
    rig.expect("b", 1).await
}

async fn overlapping_sets_of_new_names_leave_the_highest_tokens<F: Fixture>(
    rig: Rig<F>,
) -> Result<()> {
    let sets = [tokens(0..200, 1)?, tokens((0..300).step_by(2), 2)?, tokens(100..300, 3)?];
    let stores = [&rig.store, &rig.rival, &rig.store];
    let claim = async |(store, set): (&fenced_store::Store<F::Database>, &Vec<Token>)| match store
        .claim(set)
        .await
    {
        Err(error) if error.kind() != Stale => Err(error),
        _ => Ok(()),
    };
    try_join_all(stores.into_iter().zip(&sets).map(&claim)).await?;
    for token in [&sets[0][1], &sets[1][1], &sets[2][0], &sets[2][199]] {
        rig.expect_current(token).await?;
    }
    Ok(())
}
