//! `run --once`.

use anyhow::{Result, ensure};
use fenced_store::Store;
use fenced_store::sql::Job;
use fenced_tests::runner::Suite;
use fenced_tests::servers::Kind;
use lock_core::Locks;

use crate::rig::{HOLD, Rig, cases, mentions, place};

const COUNT: &str = "echo ran >>runs";

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        for Kind::SQL,
        three_hosts_run_the_job_once_and_pruning_keeps_the_record,
        a_waiter_takes_over_after_a_failure,
        a_revoked_holder_cannot_record,
    );
    cases!(
        suite,
        &[],
        a_record_from_rust_stands_or_falls_with_its_transaction,
        a_job_that_is_told_to_stop_is_not_recorded
    );
}

async fn three_hosts_run_the_job_once_and_pruning_keeps_the_record(kind: Kind) -> Result<()> {
    let rig = Rig::on(&place(kind).await?)?;
    let first = rig.run("--once it's-monday job", &format!("{COUNT}; {HOLD}"))?;
    rig.read("started").await?;
    let others =
        [rig.run("--once it's-monday job", COUNT)?, rig.run("--once it's-monday job", COUNT)?];
    rig.until_waiters("job", 2).await?;
    rig.touch("finish")?;
    for host in others.into_iter().chain([first]) {
        ensure!(host.expect(0).await?.is_empty());
    }
    mentions(&rig.expect(0, &["prune"]).await?, "pruned 1 fence ")?;
    rig.run("--once it's-monday job", COUNT)?.expect(0).await?;
    ensure!(rig.read("runs").await? == "ran");

    rig.run("--once IT'S-MONDAY job", COUNT)?.expect(0).await?;
    rig.run("--once it's-monday other", COUNT)?.expect(0).await?;
    ensure!(rig.read("runs").await?.lines().count() == 3);
    Ok(())
}

async fn a_waiter_takes_over_after_a_failure(kind: Kind) -> Result<()> {
    let rig = Rig::on(&place(kind).await?)?;
    let failing = rig.run("--once today job", &format!("{HOLD}; exit 9"))?;
    rig.read("started").await?;
    let waiter = rig.run("--once today job", COUNT)?;
    rig.until_waiters("job", 1).await?;
    rig.touch("finish")?;
    failing.expect(9).await?;
    waiter.expect(0).await?;
    ensure!(rig.read("runs").await? == "ran");
    Ok(())
}

async fn a_revoked_holder_cannot_record(kind: Kind) -> Result<()> {
    let rig = Rig::on(&place(kind).await?)?;
    rig.run("--ttl 1h --once today job", "trap '' TERM; fencectl break job")?.expect(76).await?;
    rig.run("--once today job", COUNT)?.expect(0).await?;
    ensure!(rig.has("runs"));
    Ok(())
}

async fn a_job_that_is_told_to_stop_is_not_recorded() -> Result<()> {
    let rig = Rig::on(&place(Kind::Sqlite).await?)?;
    let graceful = format!("trap 'exit 0' TERM; kill -TERM $PPID; {HOLD}");
    rig.run("--once today job", &graceful)?.expect(143).await?;
    rig.run("--once today job", COUNT)?.expect(0).await?;
    ensure!(rig.has("runs"));
    Ok(())
}

async fn a_record_from_rust_stands_or_falls_with_its_transaction() -> Result<()> {
    let database = place(Kind::Sqlite).await?;
    let pool = sqlx::SqlitePool::connect(&database.for_sqlx()).await?;
    let locks = Locks::connect(database.to_string()).await?;
    let guard = locks.lock("job").await?;
    let mut claim = Store::new(pool.clone()).await?.claim(guard.token()).await?;
    let job = |name: &str| Job::new(locks.namespace().clone(), name.parse()?, "today");

    let mut tx = claim.begin().await?;
    ensure!(job("other")?.record(&mut tx).await.is_err() && job("job")?.record(&mut tx).await?);
    tx.rollback().await?;
    ensure!(!job("job")?.is_done(&pool).await?);

    let mut tx = claim.begin().await?;
    ensure!(job("job")?.record(&mut tx).await? && !job("job")?.record(&mut tx).await?);
    tx.commit().await?;
    // The lock is still held, and a job that is done does not wait for it.
    Rig::on(&database)?.run("--no-wait --once today job", "false")?.expect(0).await.map(drop)
}
