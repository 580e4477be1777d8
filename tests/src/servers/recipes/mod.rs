//! How each server program is set up, started and asked whether it is ready.

mod etcd;
mod minio;
mod mysql;
mod pgbouncer;
mod postgres;
mod redis;
mod zookeeper;

use std::{
    fmt::Debug,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use nix::sys::signal::Signal;

pub(super) use self::{
    minio::BUCKET,
    mysql::MySql,
    redis::{PRIMARY_NAME, Sentinel},
    zookeeper::ZooKeeper,
};
use super::{Kind, Server};

#[async_trait]
pub(super) trait Recipe: Debug + Send + Sync {
    /// The server program, or an error that names what is not installed.
    fn program(&self) -> Result<PathBuf>;

    /// Fills the empty `data` directory and writes the configuration.
    async fn prepare(&self, _server: &Server) -> Result<()> {
        Ok(())
    }

    /// What runs the server in the foreground.
    fn command(&self, server: &Server) -> Result<Command>;

    /// Succeeds once the server answers a real request.
    async fn probe(&self, server: &Server) -> Result<()>;

    /// Finishes setting up a new server that is already running.
    async fn provision(&self, _server: &Server) -> Result<()> {
        Ok(())
    }

    async fn version(&self, server: &Server) -> Result<String>;

    /// Asks for a clean shutdown that does not wait for clients.
    fn stop_signal(&self) -> Signal {
        Signal::SIGTERM
    }

    /// The quickest end that leaves nothing outside the server's directory.
    fn last_signal(&self) -> Signal {
        Signal::SIGKILL
    }

    /// Whether the server gave up only because its killed predecessor had not quite gone.
    fn exited_too_soon(&self, _log: &str) -> bool {
        false
    }
}

/// The recipe for a single server, if the kind has one.
pub(super) fn of(kind: Kind) -> Option<Box<dyn Recipe>> {
    match kind {
        Kind::Memory | Kind::Sqlite | Kind::File => None,
        Kind::Postgres => Some(Box::new(postgres::Postgres)),
        Kind::MySql => Some(Box::new(MySql)),
        Kind::Redis => Some(Box::new(redis::Redis)),
        Kind::Etcd => Some(Box::new(etcd::Etcd)),
        Kind::ZooKeeper => Some(Box::new(ZooKeeper { id: 1 })),
        Kind::S3 => Some(Box::new(minio::Minio)),
    }
}

/// A server's settings, in order.
#[derive(Default)]
pub(super) struct Settings(pub Vec<(String, String)>);

impl Settings {
    fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.0.push((name.into(), value.to_string()));
        self
    }

    /// As `--name=value` arguments, with the test's own settings.
    fn into_flags(self, server: &Server) -> impl Iterator<Item = String> {
        server.settings(self).map(|(name, value)| format!("--{name}={value}"))
    }

    /// As the lines of a file, with the test's own settings.
    fn into_lines(self, server: &Server, separator: &str) -> String {
        server.settings(self).map(|(name, value)| format!("{name}{separator}{value}\n")).collect()
    }
}

/// Runs a short-lived tool and returns what it printed.
async fn output(command: &mut tokio::process::Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("running {program}"))?;
    ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The rest of the first line that starts with `label`.
pub(super) fn field<'a>(text: &'a str, label: &str) -> Result<&'a str> {
    let value = text.lines().find_map(|line| line.strip_prefix(label));
    value.map(str::trim).with_context(|| format!("no {label:?} in {text:?}"))
}
