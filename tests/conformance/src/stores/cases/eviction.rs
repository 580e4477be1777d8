//! A holder inside an open transaction delays its successor a little, and no one else.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_store::{
    Error,
    ErrorKind::{OutcomeUnknown, Stale},
    Isolation,
};
use futures_util::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};

use crate::stores::{Fixture, Rig, fails, token};

cases!(
    Nothing: [a_busy_old_holder_cannot_starve_a_claim],
    Eviction if (F::BLOCKS): [
        a_frozen_holder_is_evicted_and_its_commit_is_stale,
        revoking_evicts,
        eviction_frees_all_the_names_of_its_victim,
        only_a_later_token_evicts,
        a_blocked_name_holds_up_no_other,
    ],
);

/// The time within which a successor gets past a frozen holder.
const PROMISED: Duration = Duration::from_secs(5);

async fn a_frozen_holder_is_evicted_and_its_commit_is_stale<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let levels = [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable];
    for (number, level) in (1..).step_by(2).zip(levels) {
        let mut old = rig.store.claim(token("a", number)?).await?;
        let mut frozen = old.begin_with(level).await?;
        F::write(&mut frozen, "a", -1).await?;

        let claiming = timeout(PROMISED, rig.rival.claim(token("a", number + 1)?));
        let mut new = claiming.await.context("the holder was not evicted")??;
        rig.write(&mut new, "a", number).await?;
        fails(Stale, frozen.commit().await)?;
        rig.expect("a", number).await?;
    }
    Ok(())
}

async fn revoking_evicts<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let token = token("a", 1)?;
    let mut claim = rig.store.claim(&token).await?;
    let frozen = rig.stage(&mut claim, "a", 1).await?;
    rig.rival.revoke(&token).await?;
    fails(Stale, frozen.commit().await)?;
    rig.expect("a", 0).await
}

async fn eviction_frees_all_the_names_of_its_victim<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let mut old = rig.store.claim([token("a", 1)?, token("b", 2)?]).await?;
    let frozen = rig.stage(&mut old, "a", 1).await?;
    drop(rig.rival.claim(token("b", 3)?).await?);
    let patient = rig.rival.clone().evict_after(Duration::MAX);
    drop(timeout(PROMISED, patient.claim(token("a", 4)?)).await??);
    fails(Stale, frozen.commit().await)?;
    rig.expect("a", 0).await
}

async fn only_a_later_token_evicts<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let (earlier, current) = (token("a", 6)?, token("a", 7)?);
    let hasty = rig.rival.clone().evict_after(Duration::ZERO);
    let mut stale = hasty.claim(&earlier).await?;
    let mut claim = rig.store.claim(&current).await?;
    let open = rig.stage(&mut claim, "a", 1).await?;

    fails(Stale, stale.begin().await)?;
    fails(Stale, hasty.claim(&earlier).await)?;
    fails(Stale, hasty.claim(token("a", 7)?).await)?;
    hasty.revoke(&earlier).await?;
    drop(hasty.claim(token("b", 9)?).await?);
    let mut twin = hasty.claim(&current).await?;
    let beside = timeout(Duration::from_millis(700), twin.begin()).await;
    ensure!(beside.is_err(), "a second transaction of one grant did not wait: {beside:?}");

    open.commit().await?;
    rig.expect("a", 1).await
}

async fn a_blocked_name_holds_up_no_other<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let (held, next) = (token("m", 1)?, token("m", 2)?);
    let mut old = rig.store.claim(&held).await?;
    let open = rig.stage(&mut old, "m", 1).await?;

    // On one client, whose claims share round trips, and on both sides of the blocked name.
    let patient = rig.rival.clone().evict_after(Duration::MAX);
    let others = async {
        for number in 1..=20 {
            let tokens = [token("l", number)?, token("n", number)?];
            try_join_all(tokens.iter().map(|token| patient.claim(token))).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        biased;
        early = patient.claim(&next) => anyhow::bail!("the claim was not blocked: {early:?}"),
        early = patient.revoke(&held) => anyhow::bail!("the revocation was not blocked: {early:?}"),
        others = timeout(3 * PROMISED, others) => others.context("the other names waited")??,
    }
    Ok(open.commit().await?)
}

async fn a_busy_old_holder_cannot_starve_a_claim<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let (old, new) = (token("a", 1)?, token("a", 2)?);
    let working = tokio::sync::Notify::new();
    // Two tasks with one token leave no moment at which the fence is idle.
    let work = async || {
        let mut claim = rig.store.claim(&old).await?;
        loop {
            let tx = rig.stage(&mut claim, "a", 1).await?;
            working.notify_one();
            sleep(Duration::from_millis(20)).await;
            tx.commit().await?;
        }
    };
    let successor = async {
        working.notified().await;
        rig.store.claim(&new).await.map(drop)
    };
    let holders = timeout(3 * PROMISED, join_all([work(), work()]));
    let (claimed, holders) = tokio::join!(successor, holders);
    claimed?;
    for stopped in holders? {
        let stopped: fenced_store::Result<()> = stopped;
        let kind = stopped.as_ref().map_err(Error::kind).err();
        ensure!(kind.is_some_and(|it| it.is_transient() || it == OutcomeUnknown), "{stopped:?}");
    }
    rig.expect_current(&new).await
}
