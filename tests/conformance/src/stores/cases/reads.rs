//! A guarded read shows what a write may depend on, and nothing else.

use anyhow::{Result, ensure};
use fenced_store::ErrorKind::Stale;

use crate::stores::{Fixture, Rig, fails, token};

cases!(
    Nothing: [
        a_read_sees_earlier_holders_and_its_own_commits,
        nothing_is_written_through_a_read,
        a_stale_claim_stays_stale_when_the_store_forgets_why,
    ],
    Nothing if (F::MAX_NAMES >= 2): [
        one_overtaken_name_refuses_the_read,
    ],
);

async fn a_read_sees_earlier_holders_and_its_own_commits<F: Fixture>(rig: Rig<F>) -> Result<()> {
    rig.write(&mut rig.rival.claim(token("a", 1)?).await?, "a", 1).await?;
    let mut claim = rig.store.claim(token("a", 2)?).await?;
    for value in 1..=3 {
        ensure!(F::read(&mut *claim.read().await?, "a").await? == value);
        rig.write(&mut claim, "a", value + 1).await?;
    }
    Ok(())
}

async fn one_overtaken_name_refuses_the_read<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let mut claim = rig.store.claim([token("a", 1)?, token("b", 1)?]).await?;
    drop(claim.read().await?);
    drop(rig.rival.claim(token("b", 2)?).await?);
    let error = fails(Stale, claim.read().await)?;
    ensure!(error.to_string().contains("\"b\""), "{error}");
    Ok(())
}

async fn nothing_is_written_through_a_read<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let mut claim = rig.store.claim(token("a", 1)?).await?;
    drop(F::write(&mut *claim.read().await?, "a", 1).await);
    rig.write(&mut claim, "b", 1).await?;
    rig.expect("a", 0).await?;
    rig.expect("b", 1).await
}

async fn a_stale_claim_stays_stale_when_the_store_forgets_why<F: Fixture>(
    rig: Rig<F>,
) -> Result<()> {
    let old = token("a", 1)?;
    let mut claim = rig.store.claim(&old).await?;
    drop(rig.rival.claim(token("a", 2)?).await?);
    rig.refuses(&mut claim).await?;

    // The store is back where it was before the successor claimed.
    rig.rival.erase_namespace(old.namespace()).await?;
    drop(rig.rival.claim(&old).await?);
    fails(Stale, claim.read().await)?;
    rig.refuses(&mut claim).await.map(drop)
}
