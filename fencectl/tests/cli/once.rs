//! `run --once`.

use anyhow::{Result, ensure};
use fenced_tests::runner::Suite;
use fenced_tests::servers::Kind;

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
