//! `run`: wait for a lock, claim it, and keep a command running for no longer than it is held.

mod group;
pub mod helpers;
mod signals;
mod supervisor;
mod terminal;
mod waiting;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use fenced_store::{AnyDb, Claim, Fenced, Held, Job, MemoryDb, Store};
use lock_core::{Error, ErrorKind, GuardSet, Locks, Name, Result};
use nix::sys::signal::Signal::SIGINT;
use nix::sys::signal::killpg;
use nix::unistd::getpgrp;

use self::group::Exit;
use self::signals::Signals;
use self::supervisor::{Ending, Loss, Supervisor};
use self::terminal::Terminal;
use crate::connect::{self, LocksArg, OptionalStoreArg};
use crate::{exit, output};

const MAX_LABEL: usize = 256;

/// A loss this soon after the command's end was there to be found, and is not for want of a reply.
const AT_ONCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The lock
    name: String,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    locks: LocksArg,
    #[command(flatten)]
    store: OptionalStoreArg,
    /// How long the lock outlives this process if it dies or is cut off
    #[arg(long, value_name = "DUR", default_value = "30s", value_parser = humantime::parse_duration)]
    ttl: Duration,
    /// Give up after waiting this long for the lock [default: no limit]
    #[arg(long, value_name = "DUR", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// Give up at once if the lock is taken
    #[arg(long, conflicts_with = "wait")]
    no_wait: bool,
    /// End the command after this long, as if the lock were lost
    #[arg(long, value_name = "DUR", value_parser = humantime::parse_duration)]
    max_hold: Option<Duration>,
    /// The time between TERM and KILL
    #[arg(long, value_name = "DUR", default_value = "10s", value_parser = humantime::parse_duration)]
    grace: Duration,
    /// Record success in the store, and skip the command if this lock has such a record for KEY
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
    let store = args.store.url()?;
    let name = Name::new(&args.name)?;
    if args.max_hold == Some(Duration::ZERO) {
        return Err(Error::invalid("--max-hold must be above zero"));
    }
    let service = args.locks.service(store.as_slice())?;
    let job = |key| Job::new(service.namespace.clone(), name.clone(), key);
    let job = args.once.as_deref().map(job).transpose()?;

    let mut signals = Signals::take_over()?;
    let connect = async {
        let store = match &store {
            Some(url) => Store::new(url).await?,
            // Its claims succeed at once, and guard nothing.
            None => Store::new(MemoryDb::new()).await?.into_any(),
        };
        Ok::<_, Error>(Fenced::new(service.connect(args.settings()).await?, store))
    };
    let fenced = match signals.unless_interrupted(connect).await {
        Ok(connected) => connected?,
        Err(signal) => return Ok(Exit::Signal(signal)),
    };
    let run = Run { args, name, fenced, job };

    let held = match signals.unless_interrupted(run.acquire()).await {
        Ok(Ok(Some(held))) => held,
        Ok(Ok(None)) => return run.close(Ok(Exit::Code(0))).await,
        Ok(Err(error)) => return run.close(Err(error)).await,
        Err(signal) => return run.close(Ok(Exit::Signal(signal))).await,
    };
    let ending = match Supervisor::start(args, &held) {
        Ok(supervisor) => supervisor.watch(&mut signals).await,
        Err(error) => return run.close(Err(error)).await,
    };
    let Some(ending) = ending else {
        // A release would let a successor in beside them at once.
        std::mem::forget(held);
        let message = "some of the command's processes survived KILL; the lock is left to expire";
        return Err(Error::new(ErrorKind::Other, message));
    };
    let outcome = match ending.loss {
        Some(loss) => Err(run.lost(loss)),
        None => run.conclude(held, ending).await,
    };
    run.close(outcome).await
}

struct Run<'a> {
    args: &'a Args,
    name: Name,
    fenced: Fenced<AnyDb>,
    job: Option<Job>,
}

impl Run<'_> {
    /// Locks and claims. `None` means that the job has been done.
    async fn acquire(&self) -> Result<Option<Held<AnyDb>>> {
        // A job that is done need not queue behind one with another key.
        if let Some(job) = &self.job
            && job.is_done_in(self.fenced.store()).await?
        {
            return Ok(self.skip());
        }
        let wait = if self.args.no_wait { Some(Duration::ZERO) } else { self.args.wait };
        let mut held = waiting::lock(&self.fenced, &self.name, wait).await?;
        // The pool may lead to a server that has not seen the last holder's record.
        if let Some(job) = &self.job
            && job.is_done_under(&mut held).await?
        {
            return Ok(self.skip());
        }
        Ok(Some(held))
    }

    fn skip(&self) -> Option<Held<AnyDb>> {
        let key = self.args.once.as_deref().unwrap_or_default();
        waiting::tell_terminal(format_args!("{:?} has already run for {key:?}", self.name));
        None
    }

    /// Settles the result of a command that ended with no loss in sight.
    async fn conclude(&self, held: Held<AnyDb>, ending: Ending) -> Result<Exit> {
        let (guard, claim) = held.into_parts();
        let Ending { exit, cut_short, .. } = ending;
        let unrecorded = self.job.as_ref().filter(|_| matches!(exit, Exit::Code(0)));
        // Many programs shut down with 0 when asked to, whatever they have left undone.
        if let (Some(_), Some(signal)) = (&unrecorded, cut_short) {
            output::note(format_args!("the job is not recorded, as it was sent {signal}"));
            return Ok(Exit::Signal(signal));
        }
        let recording = async {
            let Some(job) = unrecorded else { return Ok(()) };
            record(job, claim).await
        };
        let (held, recorded) = tokio::join!(self.confirm(&guard), recording);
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

    /// News of a broken lock can take a renewal period to arrive, so ask. If the server is silent,
    /// the lease's own deadline has decided.
    async fn confirm(&self, guard: &GuardSet) -> bool {
        if !guard.is_held() {
            return false;
        }
        tokio::select! {
            biased;
            // Asking finds that a SQLite file has gone, whatever answer its path then gives.
            Ok(()) = tokio::time::timeout(AT_ONCE, guard.lost()) => false,
            confirmed = self.fenced.locks().confirm(&guard.tokens()[0]) => confirmed.unwrap_or(true),
        }
    }

    fn lost(&self, loss: Loss) -> Error {
        let why = match loss {
            Loss::Lease => "it expired or was broken",
            Loss::MaxHold => "--max-hold ran out",
        };
        let message = format!("the lock {:?} was lost while the command ran: {why}", self.name);
        Error::new(ErrorKind::Stale, message)
    }

    async fn close(&self, outcome: Result<Exit>) -> Result<Exit> {
        connect::close(self.fenced.locks()).await;
        outcome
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
    attempt
        .retry(ExponentialBuilder::new())
        .when(|error| matches!(error.kind(), Busy | Conflict | OutcomeUnknown | Unavailable))
        .notify(|error, _| output::note(format_args!("cannot record the job yet: {error}")))
        .await
}
