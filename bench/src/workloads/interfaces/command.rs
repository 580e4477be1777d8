//! A whole process that runs `true` under a lock in etcd.

use std::env;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_tests::servers::Kind;
use tokio::process::Command;

use crate::load::{self, Sample, Worker};
use crate::report::Outcome;
use crate::rig::Rig;
use crate::rounds::{self, Pace, Side};

pub async fn against_etcdctl(rig: &mut Rig, pace: Pace) -> Result<Outcome> {
    let place = rig.place(Kind::Etcd).await?;
    // This program is in the folder `examples` beside it.
    let mut ours = Command::new(env::current_exe()?.with_file_name("../fencectl"));
    ours.args(["run", "--locks", &place.link.to_string(), "job", "--", "true"]);
    ours.env_remove("FENCED_STORE");
    let mut theirs = Command::new("etcdctl");
    theirs.args(["--endpoints", &place.address, "lock", "job", "true"]).env("ETCDCTL_API", "3");
    let figures = rounds::duel(vec![ours], vec![theirs], pace).await?;
    Ok(Outcome::new("etcdctl lock", "runs/s", figures))
}

impl Worker for Command {
    async fn step(&mut self) -> Result<bool> {
        let status = self.stdin(Stdio::null()).status().await;
        let program = self.as_std().get_program().display();
        let status = status.with_context(|| format!("cannot run {program}"))?;
        ensure!(status.success(), "{program} ended with {status}");
        Ok(true)
    }
}

impl Side for Vec<Command> {
    async fn run(&mut self, length: Duration) -> Result<Sample> {
        load::drive(self, length).await
    }

    async fn close(self) {}
}
