//! `run`: wait for a lock, claim it, and keep a command running for no longer than it is held.

mod demand;
mod group;
pub mod helpers;
mod queue;
mod signals;
mod supervisor;
mod terminal;
mod waiting;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use backon::Retryable;
use fenced_store::{AnyDb, Claim, Job};
use lock_core::{Error, ErrorKind, Locks, Name, Result};
use nix::sys::signal::Signal::SIGINT;
use nix::sys::signal::killpg;
use nix::unistd::getpgrp;
use tokio::time::Instant;

use self::demand::{DemandArgs, Guards};
use self::group::Exit;
use self::signals::Signals;
use self::supervisor::{Ending, Loss, Supervisor};
use self::terminal::Terminal;
use self::waiting::{Holding, Waiter};
use crate::connect::{self, LocksArg, StoresArg};
use crate::{exit, output};

const MAX_LABEL: usize = 256;

/// A loss this soon after the command's end was there to be found, and is not for want of a reply.
const AT_ONCE: Duration = Duration::from_secs(1);

/// How long a job that has succeeded keeps trying to say so.
const RECORD_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    demand: DemandArgs,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    locks: LocksArg,
    #[command(flatten)]
    stores: StoresArg,
    /// How long the lock outlives this process if it dies or is cut off
    #[arg(long, value_name = "DUR", default_value = "30s", value_parser = humantime::parse_duration)]
    ttl: Duration,
    /// Give up after waiting this long for the lock or its servers [default: no limit]
    #[arg(long, value_name = "DUR", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// Give up at once if the lock is taken or a server is down
    #[arg(long, conflicts_with = "wait")]
    no_wait: bool,
    /// End the command after this long, as if the lock were lost
    #[arg(long, value_name = "DUR", value_parser = humantime::parse_duration)]
    max_hold: Option<Duration>,
    /// The time between TERM and KILL
    #[arg(long, value_name = "DUR", default_value = "10s", value_parser = humantime::parse_duration)]
    grace: Duration,
    /// Record success in the first store, and skip the command if this lock has such a record for KEY
    #[arg(long, value_name = "KEY", requires = "store")]
    once: Option<String>,
    /// What `list` shows beside this process [default: the command's name]
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
}

impl Args {
    fn settings(&self) -> lock_core::Builder {
        // Only the program's name, because its arguments may be secrets.
        let program = self.command.first().and_then(|program| Path::new(program).file_name());
        let program = program.unwrap_or_default().to_string_lossy();
        let program = &program[..program.floor_char_boundary(MAX_LABEL)];
        let label = self.label.as_deref().unwrap_or(program);
        Locks::builder().ttl(self.ttl).label(label)
    }
}

pub async fn run(args: Args) -> Result<u8> {
    let signal = match run_locked(&args).await? {
        Exit::Code(code) => return Ok(code),
        Exit::Signal(signal) => signal,
        Exit::CtrlC => {
            // The script around this process would have had it too, but for the lent terminal.
            let _ = killpg(getpgrp(), SIGINT);
            SIGINT
        }
    };
    // A shell leaves its loop or script on Ctrl-C only if the interrupt has ended its child.
    if signal == SIGINT && Terminal::open().is_some_and(|terminal| terminal.is_shells_job()) {
        signals::suffer(SIGINT);
    }
    Ok(exit::signalled(signal))
}

async fn run_locked(args: &Args) -> Result<Exit> {
    let (stores, demand) = (args.stores.urls()?, args.demand.check()?);
    if args.max_hold == Some(Duration::ZERO) {
        return Err(Error::invalid("--max-hold must be above zero"));
    }
    let service = args.locks.service(&stores)?;
    let job = |key| demand.job(&service.namespace, key);
    let job = args.once.as_deref().map(job).transpose()?;

    let mut signals = Signals::take_over()?;
    let wait = if args.no_wait { Some(Duration::ZERO) } else { args.wait };
    let waiter = Waiter {
        service: &service,
        settings: args.settings(),
        stores: &stores,
        demand: &demand,
        job: job.as_ref(),
        deadline: wait.and_then(|wait| Instant::now().checked_add(wait)),
    };
    let (run, mut client) = (Run { args, name: &demand.name, job: job.as_ref() }, None);
    let outcome = match signals.unless_interrupted(waiter.acquire(&mut client)).await {
        Ok(Ok(Some(holding))) => match Supervisor::start(args, &demand, &holding.guards) {
            Ok(supervisor) => match supervisor.watch(&mut signals).await {
                Some(Ending { loss: Some(loss), .. }) => Err(run.lost(loss)),
                Some(ending) => run.conclude(holding, ending).await,
                None => return Err(leave_to_expire(holding)),
            },
            Err(error) => Err(error),
        },
        Ok(Ok(None)) => Ok(run.skip()),
        Ok(Err(error)) => Err(error),
        Err(signal) => Ok(Exit::Signal(signal)),
    };
    if let Some(locks) = client {
        connect::close(&locks).await;
    }
    outcome
}

/// A release would let a successor in beside what is left of the command.
fn leave_to_expire(holding: Holding) -> Error {
    std::mem::forget(holding);
    let message = "some of the command's processes survived KILL; the lock is left to expire";
    Error::new(ErrorKind::Other, message)
}

struct Run<'a> {
    args: &'a Args,
    name: &'a Name,
    job: Option<&'a Job>,
}

impl Run<'_> {
    fn skip(&self) -> Exit {
        let key = self.args.once.as_deref().unwrap_or_default();
        output::tell_terminal(format_args!("{:?} has already run for {key:?}", self.name));
        Exit::Code(0)
    }

    /// Settles the result of a command that ended with no loss in sight.
    async fn conclude(&self, holding: Holding, ending: Ending) -> Result<Exit> {
        let Holding { locks, guards, claims } = holding;
        let Ending { exit, cut_short, .. } = ending;
        let unrecorded = self.job.filter(|_| matches!(exit, Exit::Code(0)));
        // Many programs shut down with 0 when asked to, whatever they have left undone.
        if let (Some(_), Some(signal)) = (&unrecorded, cut_short) {
            output::note(format_args!("the job is not recorded, as it was sent {signal}"));
            return Ok(Exit::Signal(signal));
        }
        let recording = async {
            match unrecorded.zip(claims.into_iter().next()) {
                Some((job, first)) => record(job, first).await,
                None => Ok(()),
            }
        };
        let (held, recorded) = tokio::join!(confirm(&locks, &guards), recording);
        recorded.map_err(|error| {
            // The statuses of the other kinds would tell a scheduler that nothing had run.
            let lost = !held || error.kind() == ErrorKind::Stale;
            let kind = if lost { ErrorKind::Stale } else { ErrorKind::Other };
            error.recast(
                kind,
                "the command succeeded, but that is not recorded and it may run again",
            )
        })?;
        if held { Ok(exit) } else { Err(self.lost(Loss::Lease)) }
    }

    fn lost(&self, loss: Loss) -> Error {
        let why = match loss {
            Loss::Lease => "it expired or was broken",
            Loss::MaxHold => "--max-hold ran out",
        };
        let message = format!("the lock {:?} was lost while the command ran: {why}", self.name);
        Error::new(ErrorKind::Stale, message)
    }
}

/// News of a broken lock can take a renewal period to arrive, so ask. If the server is silent, the
/// lease's own deadline has decided.
async fn confirm(locks: &Locks, guards: &Guards) -> bool {
    if !guards.is_held() {
        return false;
    }
    tokio::select! {
        biased;
        // Asking finds that a SQLite file has gone, whatever answer its path then gives.
        Ok(()) = tokio::time::timeout(AT_ONCE, guards.lost()) => false,
        confirmed = guards.confirm(locks) => confirmed.unwrap_or(true),
    }
}

/// Recording twice is harmless, so a commit with an unknown outcome is simply repeated.
async fn record(job: &Job, claim: Claim<AnyDb>) -> Result<()> {
    use ErrorKind::{Busy, Conflict, OutcomeUnknown, Unavailable};

    let claim = tokio::sync::Mutex::new(claim);
    let attempt = || async {
        let mut claim = claim.lock().await;
        let mut tx = claim.begin().await?;
        job.record(&mut tx).await?;
        tx.commit().await
    };
    let started = Instant::now();
    let may_pass = |kind| matches!(kind, Busy | Conflict | OutcomeUnknown | Unavailable);
    attempt
        .retry(waiting::pauses(Duration::from_millis(250), Duration::from_secs(4)))
        .when(|error| may_pass(error.kind()) && started.elapsed() < RECORD_PATIENCE)
        .notify(|error, _| output::note(format_args!("cannot record the job yet: {error}")))
        .await
}
