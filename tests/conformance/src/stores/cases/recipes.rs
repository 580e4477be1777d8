//! The fences of permits, readers and writers.

use anyhow::{Result, ensure};
use fenced_store::ErrorKind::Stale;
use fenced_store::Held;

use crate::stores::{Fixture, Rig, fails};

cases!(
    Nothing: [
        no_more_holders_commit_than_there_are_permits,
        breaking_a_semaphore_shuts_out_live_and_lapsed_holders,
        pruning_spares_a_permit_in_use_and_revives_no_other,
    ],
    Nothing if (F::MAX_NAMES > 32): [readers_and_writers_shut_each_other_out],
);

/// How many of `holders` can commit.
async fn committers<F: Fixture>(rig: &Rig<F>, holders: &mut [Held<F::Database>]) -> Result<usize> {
    let mut count = 0;
    for holder in holders {
        match rig.write(holder, "a", 1).await {
            Ok(()) => count += 1,
            refused => drop(fails(Stale, refused)?),
        }
    }
    Ok(count)
}

async fn no_more_holders_commit_than_there_are_permits<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let (semaphore, mut holders) = (rig.fenced().await?.semaphore("exports", 2), Vec::new());
    for _ in 0..3 {
        rig.service.expire("exports");
        holders.extend([semaphore.acquire().await?, semaphore.acquire().await?]);
    }
    ensure!(committers(&rig, &mut holders[..4]).await? == 0);
    ensure!(committers(&rig, &mut holders[4..]).await? == 2);
    Ok(())
}

async fn breaking_a_semaphore_shuts_out_live_and_lapsed_holders<F: Fixture>(
    rig: Rig<F>,
) -> Result<()> {
    let fenced = rig.fenced().await?;
    let semaphore = fenced.semaphore("exports", 3);
    let mut holders = [semaphore.acquire().await?, semaphore.acquire().await?];
    fenced.locks().admin().break_grant(&holders[0].tokens()[0]).await?;
    ensure!(committers(&rig, &mut holders).await? == 2);

    ensure!(fenced.admin().break_across("exports", &[]).await? == holders[1].tokens());
    ensure!(committers(&rig, &mut holders).await? == 0);
    ensure!(committers(&rig, &mut [semaphore.acquire().await?]).await? == 1);
    Ok(())
}

async fn pruning_spares_a_permit_in_use_and_revives_no_other<F: Fixture>(
    rig: Rig<F>,
) -> Result<()> {
    let fenced = rig.fenced().await?;
    let semaphore = fenced.semaphore("exports", 2);
    let (idle, live) = (semaphore.acquire().await?, semaphore.acquire().await?);
    let token = idle.tokens()[0].clone();
    idle.release().await?;
    ensure!(fenced.admin().prune().await? == 1);
    fails(Stale, rig.rival.claim(token).await)?;
    ensure!(committers(&rig, &mut [live, semaphore.acquire().await?]).await? == 2);
    Ok(())
}

async fn readers_and_writers_shut_each_other_out<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let lock = rig.fenced().await?.rw_lock("ledger");
    let mut readers = [lock.read().await?, lock.read().await?];
    ensure!(committers(&rig, &mut readers).await? == 2);

    rig.service.expire("ledger");
    let mut writer = lock.write().await?;
    ensure!(committers(&rig, &mut readers).await? == 0);
    rig.write(&mut writer, "a", 2).await?;

    rig.service.expire("ledger");
    let _reader = lock.read().await?;
    rig.refuses(&mut writer).await?;
    rig.expect("a", 2).await
}
