//! `put` of large objects, by processes that are killed or frozen.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_tests::eventually;
use fenced_tests::runner::Suite;
use fenced_tests::servers::Kind;
use nix::sys::signal::{Signal, killpg};
use tokio::io::AsyncWriteExt;

use crate::rig::{FENCECTL, Process, Rig, cases};

const MIB: usize = 1 << 20;

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        for Kind::OBJECTS,
        an_upload_takes_little_memory_and_its_death_leaves_the_old_object_whole,
    );
    cases!(suite, &[], a_writer_frozen_anywhere_in_a_directory_neither_blocks_nor_overwrites);
}

async fn an_upload_takes_little_memory_and_its_death_leaves_the_old_object_whole(
    kind: Kind,
) -> Result<()> {
    let (rig, store) = Rig::with_store(kind).await?;
    rig.run("job", "echo old | fencectl put report; echo $FENCED_TOKEN >token")?.expect(0).await?;
    let mut command = rig.command(FENCECTL);
    command.args(["put", "report"]).env("FENCED_TOKEN", rig.read("token").await?);
    let mut put = Process::start(command.stdin(Stdio::piped()))?;
    let (mut input, piece) = (put.child.stdin.take().context("no input")?, vec![7; MIB]);
    for _ in 0..150 {
        input.write_all(&piece).await?;
    }

    let status = std::fs::read_to_string(format!("/proc/{}/status", put.pid()?))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let peak: usize = peak.context("no VmHWM")?.trim().parse()?;
    ensure!(peak * 1024 < 100 * MIB, "it took {peak} KiB");
    put.signal(Signal::SIGKILL)?;
    put.expect(-9).await?;

    ensure!(store.stored_data().await? > 100 * MIB as u64);
    ensure!(rig.expect(0, &["get", "report", "--name", "job"]).await? == "old\n");
    // A part that the server had received can still appear.
    eventually("the upload is pruned", || async {
        rig.expect(0, &["prune"]).await?;
        anyhow::Ok(store.stored_data().await? == 4)
    })
    .await?;
    ensure!(rig.expect(0, &["get", "report", "--name", "job"]).await? == "old\n");
    Ok(())
}

async fn a_writer_frozen_anywhere_in_a_directory_neither_blocks_nor_overwrites() -> Result<()> {
    let (rig, _) = Rig::with_store(Kind::File).await?;
    for round in 0..6 {
        rig.run("job", "echo $FENCED_TOKEN >token")?.expect(0).await?;
        let writer =
            format!("while :; do echo old | fencectl put report || exit; echo >wrote{round}; done");
        let old = rig.shell(&format!("export FENCED_TOKEN=$(cat token); {writer}"))?;
        rig.read(&format!("wrote{round}")).await?;
        tokio::time::sleep(Duration::from_micros(fastrand::u64(..30_000))).await;
        let group = old.pid()?;
        killpg(group, Signal::SIGSTOP)?;
        let thaw = scopeguard::guard((), |()| _ = killpg(group, Signal::SIGCONT));

        rig.run("job", "echo new | fencectl put report")?.expect(0).await?;
        drop(thaw);
        old.expect(76).await?;
        ensure!(rig.expect(0, &["get", "report", "--name", "job"]).await? == "new\n");
    }
    Ok(())
}
