//! One service process, and the one order that it is sent.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use reqwest::StatusCode;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;

use super::heat::Heat;
use super::track::{TTL, Track};
use crate::Stage;
use crate::cli::serve::LISTENING;
use crate::cli::stepped::Step;
use crate::model::Id;

/// Dropping it kills the process.
pub struct Buyer {
    process: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    url: String,
}

/// An order on its way.
pub type Pending = JoinHandle<reqwest::Result<StatusCode>>;

impl Buyer {
    pub async fn start(track: &Track, heat: Heat) -> Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .args(["serve", "--listen=127.0.0.1:0", "--wait=2m", "--allow-faults", "--stepped"])
            .args([format!("--ttl={TTL:?}"), format!("--guard={}", heat.guard)])
            .args((!heat.watchdog).then_some("--no-watchdog"))
            // Not arguments, where other users of the machine could read a password.
            .envs([("FENCED_STORE", &track.store), ("FENCED_LOCKS", &track.locks)])
            .env("RUST_LOG", "off")
            .env_remove("INVENTORY_API_KEY")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C then reaches the race alone, which ends its buyers and cleans up.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start a buyer")?;
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (input, output) = pipes.context("a buyer has no pipes")?;
        let mut output = BufReader::new(output).lines();
        let greeting = output.next_line().await?.unwrap_or_default();
        let url = greeting.strip_prefix(LISTENING).and_then(|rest| rest.split(' ').next());
        Ok(Self { url: url.context("a buyer did not start")?.to_owned(), process, input, output })
    }

    /// Sends it an order. It takes the lock, reads, and waits for [`go`](Self::go).
    pub fn order(&self, sku: &Id) -> Result<Pending> {
        // A build that has the object stores gives reqwest TLS, for which it needs a provider.
        #[allow(deprecated, reason = "ring builds with a C compiler alone")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let request = (reqwest::Client::builder().no_proxy().build()?)
            .post(format!("{}/orders", self.url))
            .json(&json!({ "items": [{ "sku": sku, "quantity": 1 }] }));
        Ok(tokio::spawn(async { Ok(request.send().await?.status()) }))
    }

    /// Waits until it next reports `stage`. Cancel-safe.
    pub async fn reached(&mut self, stage: Stage) -> Result<Step> {
        while let Some(line) = self.output.next_line().await? {
            match serde_json::from_str::<Step>(&line) {
                Ok(step) if step.stage == stage => return Ok(step),
                _ => {}
            }
        }
        bail!("a buyer ended early")
    }

    /// Lets it write.
    pub async fn go(&mut self) -> Result<()> {
        Ok(self.input.write_all(b"\n").await?)
    }

    /// Returns once every thread of it has stopped.
    pub async fn freeze(&self) -> Result<()> {
        kill(self.pid()?, Signal::SIGSTOP)?;
        loop {
            match waitpid(self.pid()?, Some(WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG))? {
                WaitStatus::Stopped(..) => return Ok(()),
                WaitStatus::StillAlive => tokio::time::sleep(Duration::from_millis(1)).await,
                _ => bail!("a buyer ended early"),
            }
        }
    }

    pub fn thaw(&self) -> Result<()> {
        Ok(kill(self.pid()?, Signal::SIGCONT)?)
    }

    /// Shuts it down, which leaves the lock service nothing to expire.
    pub async fn stop(mut self) -> Result<()> {
        kill(self.pid()?, Signal::SIGTERM)?;
        self.process.wait().await?;
        Ok(())
    }

    fn pid(&self) -> Result<Pid> {
        Ok(Pid::from_raw(self.process.id().context("a buyer ended early")?.try_into()?))
    }
}
