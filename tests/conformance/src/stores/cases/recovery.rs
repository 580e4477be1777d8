//! Tokens that went backwards are told apart from stale ones, and can be repaired.

use anyhow::{Result, ensure};
use fenced_store::ErrorKind::{Invalid, Regressed, Stale};
use lock_core::Severity;

use crate::stores::{Fixture, Rig, fails, token};

cases!(Nothing: [
    a_rewound_issuer_is_named_and_recovered,
    an_overtaken_holder_is_stale_and_not_regressed,
    recovery_passes_the_prune_floor,
    recovery_refuses_and_names_a_huge_fence,
    breaking_a_lock_shuts_its_holder_out,
    breaking_a_lock_shuts_out_a_holder_that_lapsed_before_it_claimed,
]);

async fn a_rewound_issuer_is_named_and_recovered<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let fenced = rig.fenced().await?;
    let write =
        async |value| fenced.run("a", async |claim| rig.write(claim, "a", value).await).await;
    fenced.locks().raise_above(100).await?;
    // The last number comes again, and then a far lower one.
    for steps in [1, 50] {
        write(1).await?;
        let before = rig.store.fence(fenced.locks().namespace(), "a").await?;
        rig.service.rewind(steps);
        ensure!(fenced.check_tokens().await?.severity == Severity::Problem);
        let error = fails(Regressed, write(-1).await)?;
        ensure!(error.to_string().contains("fencectl recover"), "{error}");
        rig.expect("a", 1).await?;

        ensure!(fenced.recover().await?.fence == before.number);
        ensure!(rig.store.fence(fenced.locks().namespace(), "a").await? == before);
        ensure!(fenced.check_tokens().await?.severity == Severity::Ok);
    }
    write(2).await?;
    rig.expect("a", 2).await
}

async fn an_overtaken_holder_is_stale_and_not_regressed<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let fenced = rig.fenced().await?;
    let paused = fenced.locks().lock("a").await?;
    rig.service.expire("a");
    paused.lost().await;
    fenced.run("a", async |claim| rig.write(claim, "a", 1).await).await?;
    fails(Stale, fenced.claim(paused.token()).await).map(drop)
}

async fn recovery_passes_the_prune_floor<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let fenced = rig.fenced().await?;
    fenced.locks().raise_above(100).await?;
    fenced.run("old", async |claim| rig.write(claim, "a", 1).await).await?;
    ensure!(fenced.prune().await? == 1);
    rig.service.rewind(50);

    let name = if F::HAS_FLOOR { "new" } else { "old" };
    let write = async || fenced.run(name, async |claim| rig.write(claim, "a", 2).await).await;
    fails(Regressed, write().await)?;
    ensure!(fenced.recover().await?.fence > 100);
    Ok(write().await?)
}

async fn recovery_refuses_and_names_a_huge_fence<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let fenced = rig.fenced().await?;
    drop(rig.store.claim(token("large", 1 << 62)?).await?);
    ensure!(fenced.recover().await?.fence == 1 << 62);

    drop(rig.store.claim(token("huge", (1 << 62) + 1)?).await?);
    let error = fails(Invalid, fenced.recover().await)?;
    ensure!(error.to_string().contains("\"huge\""), "{error}");
    ensure!(fenced.locks().watermark().await? == 1 << 62);
    Ok(())
}

async fn breaking_a_lock_shuts_its_holder_out<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let fenced = rig.fenced().await?;
    let guard = fenced.locks().lock("a").await?;
    let mut claim = fenced.claim(guard.token()).await?;
    ensure!(fenced.break_lock("a").await?.as_ref() == Some(guard.token()));
    rig.refuses(&mut claim).await?;
    fails(Stale, fenced.claim(guard.token()).await)?;
    ensure!(fenced.break_lock("a").await?.is_none());

    // A holder whose grant has lapsed with no successor can still write, until it is broken.
    let lapsed = fenced.locks().lock("b").await?;
    let mut claim = fenced.claim(lapsed.token()).await?;
    fenced.locks().break_lock("b").await?;
    rig.read(&mut claim, "b").await?;
    ensure!(fenced.break_lock("b").await?.is_none());
    rig.refuses(&mut claim).await?;
    Ok(())
}

async fn breaking_a_lock_shuts_out_a_holder_that_lapsed_before_it_claimed<F: Fixture>(
    rig: Rig<F>,
) -> Result<()> {
    let fenced = rig.fenced().await?;
    // Once with no fence at all, and once with an earlier holder's.
    for value in [1, 2] {
        let frozen = fenced.locks().lock("a").await?;
        rig.service.expire("a");
        ensure!(fenced.break_lock("a").await?.is_none());
        fails(Stale, fenced.claim(frozen.token()).await)?;
        fenced.run("a", async |claim| rig.write(claim, "a", value).await).await?;
    }
    rig.expect("a", 2).await
}
