//! What the lock back ends and their drivers write to the most detailed log.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, PASSWORD, Server};
use fenced_tests::service::{self, Instance};
use lock_core::backend::Scope;
use lock_core::{Namespace, Source};

use crate::rig::{self, BINARY, cases};

pub fn register(suite: &mut Suite) {
    let kinds = Kind::ALL.into_iter().filter(|&kind| kind != Kind::Memory);
    cases!(suite, on kinds => the_locks_log_neither_a_password_nor_a_grant);
}

async fn the_locks_log_neither_a_password_nor_a_grant(kind: Kind) -> Result<()> {
    let builder = Server::builder(kind);
    let server = if kind.has_server() { builder.login() } else { builder }.start().await?;
    let mut command = service::command(BINARY)?;
    command.env("RUST_LOG", "trace").args(["--allow-faults", "--locks", &server.url()]);
    // With the guard off the store never sees a token.
    command.args(["--guard=off", &format!("--store={}", rig::place(Kind::Sqlite).await?)]);
    let instance = Instance::start_with(command).await?;
    let backend = server.url().into_backend(Namespace::default()).await?;

    instance.client().create_item("book", 1).await?;
    let order = instance.client().order("book", 1).pause(Duration::from_secs(3));
    let order = rig::paused(&instance, order).await?;
    let held = backend.inspect(Scope::Prefix("item/")).await?;
    let grant = held.first().context("no lock is held")?.grant.to_string();
    order.await??.expect(201)?;
    instance.stop().await?;

    let log = instance.log();
    ensure!(log.contains("TRACE") || log.contains("DEBUG"), "the log is not detailed");
    for line in log.lines() {
        ensure!(!line.contains(PASSWORD), "{line}");
        // That driver logs the paths of its requests, and an entry is named after its grant.
        let is_path = line.contains("DEBUG") && line.contains("zookeeper_client");
        ensure!(is_path || !line.to_lowercase().contains(&grant), "{line}");
    }
    Ok(())
}
