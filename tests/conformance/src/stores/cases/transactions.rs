//! What a guarded transaction sees, and when it commits.

use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_store::{
    Error,
    ErrorKind::{OutcomeUnknown, Stale},
    Fenced, Isolation,
};
use futures_util::future::{join_all, try_join_all};
use tokio::time::timeout;

use crate::stores::{Fixture, Rig, fails, token};

cases!(
    Nothing: [
        only_a_commit_writes,
        every_isolation_level_sees_the_last_holder_and_rejects_it,
        run_can_be_spawned_and_can_borrow,
        failed_work_is_rolled_back_and_not_repeated,
    ],
    Nothing if (F::BLOCKS): [
        a_claim_waits_for_an_open_transaction_and_sees_its_write,
    ],
    Nothing if (F::MAX_NAMES >= 3): [
        one_overtaken_name_makes_a_whole_claim_stale,
        overlapping_sets_of_names_lose_no_update,
    ],
);

async fn only_a_commit_writes<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let mut claim = rig.store.claim(token("a", 1)?).await?;
    rig.stage(&mut claim, "undone", 1).await?.rollback().await?;
    drop(rig.stage(&mut claim, "dropped", 1).await?);
    let mut tx = rig.stage(&mut claim, "kept", 1).await?;
    ensure!(F::read(&mut tx, "kept").await? == 1);
    tx.commit().await?;

    rig.expect("undone", 0).await?;
    rig.expect("dropped", 0).await?;
    rig.expect("kept", 1).await
}

async fn every_isolation_level_sees_the_last_holder_and_rejects_it<F: Fixture>(
    rig: Rig<F>,
) -> Result<()> {
    let mut previous = rig.store.claim(token("a", 1)?).await?;
    let levels = [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable];
    for (number, level) in (2..).zip(levels) {
        rig.write(&mut previous, "a", number).await?;
        let mut claim = rig.rival.claim(token("a", number)?).await?;
        match previous.begin_with(level).await {
            Ok(tx) if !F::BLOCKS => fails(Stale, tx.commit().await)?,
            begun => fails(Stale, begun)?,
        };
        let mut tx = claim.begin_with(level).await?;
        ensure!(F::read(&mut tx, "a").await? == number);
        F::write(&mut tx, "a", -number).await?;
        tx.commit().await?;
        rig.expect("a", -number).await?;
        previous = claim;
    }
    Ok(())
}

async fn a_claim_waits_for_an_open_transaction_and_sees_its_write<F: Fixture>(
    rig: Rig<F>,
) -> Result<()> {
    let mut old = rig.store.claim(token("a", 1)?).await?;
    let tx = rig.stage(&mut old, "a", 1).await?;
    let (patient, next) = (rig.rival.clone().evict_after(Duration::MAX), token("a", 2)?);
    let mut claiming = tokio::spawn(async move { patient.claim(next).await });
    let early = timeout(Duration::from_millis(700), &mut claiming).await;
    ensure!(early.is_err(), "the claim ended under an open transaction, with {early:?}");

    tx.commit().await?;
    ensure!(rig.read(&mut claiming.await??, "a").await? == 1);
    Ok(())
}

async fn one_overtaken_name_makes_a_whole_claim_stale<F: Fixture>(rig: Rig<F>) -> Result<()> {
    for (number, overtaken) in [(10, "a"), (20, "b"), (30, "c")] {
        let tokens = [token("c", number)?, token("a", number + 1)?, token("b", number + 2)?];
        let mut claim = rig.store.claim(&tokens).await?;
        rig.write(&mut claim, "sum", number).await?;

        drop(rig.rival.claim(token(overtaken, number + 5)?).await?);
        let error = fails(Stale, rig.write(&mut claim, "sum", -1).await)?;
        ensure!(error.to_string().contains(&format!("{overtaken:?}")), "{error}");
        fails(Stale, rig.store.claim(&tokens).await)?;
        rig.expect("sum", number).await?;
    }
    Ok(())
}

/// Every grant expires as soon as it has read, so only the guard keeps the counts.
async fn overlapping_sets_of_names_lose_no_update<F: Fixture>(rig: Rig<F>) -> Result<()> {
    const ROUNDS: i64 = 8;
    let fenced = rig.fenced().await?;
    let add_one = async |names: [&str; 2]| {
        let work = fenced.run_all(names, async |claim| {
            let seen = [rig.read(claim, names[0]).await?, rig.read(claim, names[1]).await?];
            names.iter().for_each(|name| rig.service.expire(name));
            let mut tx = rig.stage(claim, names[0], seen[0] + 1).await?;
            F::write(&mut tx, names[1], seen[1] + 1).await?;
            tx.commit().await
        });
        work.await
    };
    let sets = [["a", "b"], ["c", "b"], ["c", "a"]];
    let outcomes = join_all(sets.map(async |names| {
        let mut outcomes = Vec::new();
        for _ in 0..ROUNDS {
            outcomes.push((names, add_one(names).await));
        }
        outcomes
    }));
    let outcomes = outcomes.await.concat();

    for name in ["a", "b", "c"] {
        let (mut committed, mut unknown) = (0, 0);
        for (_, outcome) in outcomes.iter().filter(|(names, _)| names.contains(&name)) {
            match outcome {
                Ok(()) => committed += 1,
                // It was evicted with its commit on the way.
                Err(error) if error.kind() == OutcomeUnknown => unknown += 1,
                Err(error) => ensure!(error.kind().is_transient(), "{error}"),
            }
        }
        let count = rig.committed(name).await?;
        ensure!(
            (committed..=committed + unknown).contains(&count),
            "{name} is {count} after {outcomes:?}"
        );
    }
    ensure!(outcomes.iter().any(|(_, outcome)| outcome.is_ok()), "nothing was committed");
    Ok(())
}

async fn run_can_be_spawned_and_can_borrow<F: Fixture>(rig: Rig<F>) -> Result<()> {
    async fn add<F: Fixture>(fenced: Fenced<F::Database>, key: String) -> Result<i64> {
        let mut seen = 0;
        let work = fenced.run(&key, async |claim| {
            let mut tx = claim.begin().await?;
            seen = F::read(&mut tx, &key).await?;
            F::write(&mut tx, &key, seen + 1).await?;
            tx.commit().await
        });
        work.await?;
        Ok(seen)
    }
    let fenced = rig.fenced().await?;
    let tasks = (0..10).map(|_| tokio::spawn(add::<F>(fenced.clone(), "a".into())));
    let mut seen = try_join_all(tasks).await?.into_iter().collect::<Result<Vec<_>>>()?;
    seen.sort_unstable();
    ensure!(seen.iter().copied().eq(0..10), "the tasks saw {seen:?}");
    Ok(())
}

async fn failed_work_is_rolled_back_and_not_repeated<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let (fenced, mut runs) = (rig.fenced().await?, 0);
    let work = fenced.run("a", async |claim| {
        runs += 1;
        let _open = rig.stage(claim, "a", 1).await?;
        Err::<(), _>(Error::new(Stale, "given up"))
    });
    fails(Stale, work.await)?;
    ensure!(runs == 1);
    drop(fenced.locks().try_lock("a").await?);
    rig.expect("a", 0).await
}
