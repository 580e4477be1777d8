//! A test runner for async cases that may need servers.
//!
//! Give the test target `harness = false` in `Cargo.toml`, and this `main`:
//!
//! ```no_run
//! use fenced_tests::runner::{Need, Suite};
//! use fenced_tests::servers::{self, Kind};
//!
//! fn main() -> std::process::ExitCode {
//!     let mut suite = Suite::new();
//!     for kind in Kind::SQL {
//!         suite.case(format!("{kind}::starts_empty"), &[kind.into()], move || starts_empty(kind));
//!     }
//!     suite.case("page::loads", &[Need::Program("chromium")], || async { Ok(()) });
//!     suite.run()
//! }
//!
//! async fn starts_empty(kind: Kind) -> anyhow::Result<()> {
//!     let url = servers::shared(kind).await?.database().await?;
//!     // ...
//!     Ok(())
//! }
//! ```

use std::{env, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use libtest_mimic::{Arguments, Trial};

use crate::servers::{Kind, find_program};

/// Cases mostly wait for leases to lapse, so more of them run at once than there are cores.
const THREADS: usize = 6;
const TIME_LIMIT: Duration = Duration::from_secs(180);

/// Something that a case cannot run without. A [`Kind`] converts into one.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// A back end. etcd also needs this crate's `etcd` feature.
    Server(Kind),
    /// Another program, such as `pgbouncer`, as [`find_program`] finds it.
    Program(&'static str),
    /// A program of the last release, which cannot be built without the repository's history.
    Released(&'static str),
}

impl From<Kind> for Need {
    fn from(kind: Kind) -> Self {
        Self::Server(kind)
    }
}

impl Need {
    fn is_external(self) -> bool {
        !matches!(self, Self::Server(kind) if !kind.has_server())
    }

    /// Whether this build or checkout cannot have it, so that not even CI asks for it.
    fn is_ruled_out(self) -> bool {
        match self {
            Self::Released(_) => self.check().is_err(),
            _ => matches!(self, Self::Server(Kind::Etcd)) && !cfg!(feature = "etcd"),
        }
    }

    fn check(self) -> Result<()> {
        match self {
            Self::Server(kind) => anyhow::ensure!(kind.installed(), "{kind} is not installed"),
            Self::Program(name) | Self::Released(name) => drop(find_program(name)?),
        }
        Ok(())
    }
}

/// The cases of one test binary.
///
/// A case that needs a server or a program shows as ignored unless `FENCED_TEST_SERVERS=1` or
/// `CI=true`. If what it needs is not installed it is ignored too, but with `CI=true` it fails.
#[derive(Default)]
pub struct Suite {
    trials: Vec<Trial>,
}

impl Suite {
    /// An empty suite.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a case. It runs on a multi-threaded runtime of its own, and fails if it returns an
    /// error, panics or takes more than three minutes.
    pub fn case<F>(
        &mut self,
        name: impl Into<String>,
        needs: &[Need],
        body: impl FnOnce() -> F + Send + 'static,
    ) where
        F: Future<Output = Result<()>>,
    {
        self.case_within(TIME_LIMIT, name, needs, body);
    }

    /// Adds a case with a time limit of its own.
    pub fn case_within<F>(
        &mut self,
        limit: Duration,
        name: impl Into<String>,
        needs: &[Need],
        body: impl FnOnce() -> F + Send + 'static,
    ) where
        F: Future<Output = Result<()>>,
    {
        let installed = needs.iter().try_for_each(|need| need.check());
        let allowed = is_set("FENCED_TEST_SERVERS") && installed.is_ok() || is_set("CI");
        let ignored = needs.iter().any(|need| need.is_ruled_out())
            || needs.iter().any(|need| need.is_external()) && !allowed;
        let trial = Trial::test(name, move || {
            let outcome = installed.and_then(|()| run_alone(limit, body));
            outcome.map_err(|error| format!("{error:?}").into())
        });
        self.trials.push(trial.with_ignored_flag(ignored));
    }

    /// Adds a ready-made trial, such as a synchronous one.
    pub fn trial(&mut self, trial: Trial) {
        self.trials.push(trial);
    }

    /// Runs the cases that the command line selects, with the options of `cargo test`.
    pub fn run(self) -> ExitCode {
        let mut arguments = Arguments::from_args();
        let chosen = env::var("RUST_TEST_THREADS").ok().and_then(|text| text.parse().ok());
        arguments.test_threads = arguments.test_threads.or(chosen).or(Some(THREADS));
        libtest_mimic::run(&arguments, self.trials).exit_code()
    }
}

fn is_set(variable: &str) -> bool {
    env::var(variable).is_ok_and(|value| value == "1" || value.eq_ignore_ascii_case("true"))
}

fn run_alone<F: Future<Output = Result<()>>>(
    limit: Duration,
    body: impl FnOnce() -> F,
) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(async { tokio::time::timeout(limit, Box::pin(body())).await });
    // Dropping the runtime would wait without limit for a task that blocks.
    runtime.shutdown_timeout(Duration::from_secs(10));
    outcome.with_context(|| format!("the case did not finish within {limit:?}"))?
}
