//! Watches the lock, the signals and the command, until the command's whole group has ended.

use std::pin::pin;
use std::time::Duration;

use lock_core::Result;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::killpg;
use nix::unistd::getpgrp;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep};

use super::Args;
use super::demand::{Demand, Guards};
use super::group::{Change, Exit, Group};
use super::signals::{self, Signals};
use super::terminal::{self, Terminal};
use crate::{exit, output};

/// What the command leaves behind gets this long to end by itself, as a `tee` of its output will.
const LINGER: Duration = Duration::from_secs(1);
/// How long a process may take to die of KILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);
/// Nothing announces that a group has become empty.
const POLL: Duration = Duration::from_millis(10);

pub struct Ending {
    pub exit: Exit,
    pub loss: Option<Loss>,
    /// The signal, if any, with which this process asked the command to end.
    pub cut_short: Option<Signal>,
}

/// Why the group's right to run ended before it did.
#[derive(Clone, Copy)]
pub enum Loss {
    Lease,
    /// Timed here and not by the lock client, which would release before the group has ended.
    MaxHold,
}

/// How far the ending of the group has come, in order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Running,
    Lingering,
    Terminated,
    Killed,
}

pub struct Supervisor<'a> {
    args: &'a Args,
    guards: &'a Guards,
    group: Group,
    children: unix::Signal,
    terminal: Option<Terminal>,
    stage: Stage,
    stage_began: Instant,
    /// Whether the launcher has been let go.
    launched: bool,
    /// The signal that suspended the command, while it is ours to resume.
    suspended: Option<Signal>,
    /// Whether an interrupt has come through this process.
    interrupted: bool,
    cut_short: Option<Signal>,
    exit: Option<Exit>,
    loss: Option<Loss>,
}

impl<'a> Supervisor<'a> {
    pub fn start(args: &'a Args, demand: &Demand, guards: &'a Guards) -> Result<Self> {
        let failed = || exit::system("cannot start the command");
        let mut environment = demand.environment(guards);
        environment.extend(args.stores.for_put().map(|url| ("FENCED_STORE", Some(url.into()))));
        Ok(Self {
            args,
            guards,
            children: unix::signal(SignalKind::child()).map_err(failed())?,
            group: Group::start(&args.command, &environment).map_err(failed())?,
            terminal: Terminal::open(),
            stage: Stage::Running,
            stage_began: Instant::now(),
            launched: false,
            suspended: None,
            interrupted: false,
            cut_short: None,
            exit: None,
            loss: None,
        })
    }

    /// Returns once the group is empty, or with `None` if even KILL does not empty it.
    pub async fn watch(mut self, signals: &mut Signals) -> Option<Ending> {
        let mut lost = pin!(self.guards.lost());
        let mut exit = loop {
            while let Some(change) = self.group.next_change() {
                self.on_change(change);
            }
            if let Some(exit) = self.exit.filter(|_| self.group.is_empty()) {
                break Some(exit);
            }
            let time_left = self.time_left();
            tokio::select! {
                biased;
                () = &mut lost, if self.loss.is_none() => self.on_loss(Loss::Lease),
                () = sleep(time_left) => match self.stage {
                    Stage::Running => self.on_loss(Loss::MaxHold),
                    Stage::Lingering => self.terminate(),
                    Stage::Terminated => self.kill(),
                    Stage::Killed => break None,
                },
                Some(signal) = signals.next() => self.on_signal(signal),
                _ = self.children.recv() => {}
                () = sleep(POLL), if self.exit.is_some() => {}
            }
        };
        if self.reclaim_terminal() && !matches!(exit, Some(Exit::Code(_))) {
            self.terminal.iter().for_each(Terminal::restore_modes);
            if exit == Some(Exit::Signal(SIGINT)) && !self.interrupted {
                exit = Some(Exit::CtrlC);
            }
        }
        let ending = Ending { exit: exit?, loss: self.loss, cut_short: self.cut_short };
        self.group.forget();
        Some(ending)
    }

    fn on_change(&mut self, change: Change) {
        match change {
            Change::Ended(exit) => {
                self.exit.get_or_insert(exit);
                self.enter(Stage::Lingering);
            }
            Change::Continued => self.suspended = None,
            Change::Stopped(_) if !self.launched => self.resume(),
            // It wants the terminal, and this job is entitled to it.
            Change::Stopped(SIGTTIN | SIGTTOU) if self.lend_terminal() => self.resume(),
            // A stopped wrapper could not follow TERM with KILL.
            Change::Stopped(_) if self.stage >= Stage::Terminated => {}
            Change::Stopped(signal) => self.follow_stop(signal),
        }
    }

    /// The shell regains control only once the whole job has stopped, the wrapper included.
    fn follow_stop(&mut self, signal: Signal) {
        let from_terminal = self.reclaim_terminal() || matches!(signal, SIGTTIN | SIGTTOU);
        if from_terminal {
            self.suspended = Some(signal);
            // For the rest of the pipeline or script. It comes back to `on_signal` too.
            let _ = killpg(getpgrp(), SIGTSTP);
        } else if signal == SIGTSTP {
            self.suspended = Some(signal);
            self.suspend();
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        self.interrupted |= signal == SIGINT;
        if matches!(signal, SIGTERM | SIGINT | SIGQUIT) && self.exit.is_none() {
            self.cut_short = Some(signal);
        }
        match signal {
            SIGTERM => self.terminate(),
            SIGTSTP if self.suspended.is_some() => self.suspend(),
            SIGCONT if self.suspended.is_some() => self.resume(),
            SIGCONT => {}
            // Another process of this job, such as a pager, wants the terminal back.
            SIGTTIN | SIGTTOU if self.reclaim_terminal() => drop(killpg(getpgrp(), SIGCONT)),
            SIGTTIN | SIGTTOU => self.group.signal(SIGTSTP),
            _ => self.group.signal(signal),
        }
    }

    fn suspend(&mut self) {
        signals::suffer(SIGTSTP);
        // Where no shell could resume this job, the kernel ignores TSTP and no CONT will come.
        if self.suspended == Some(SIGTSTP) {
            self.resume();
        }
    }

    fn resume(&mut self) {
        (self.launched, self.suspended) = (true, None);
        if terminal::is_interactive() {
            self.lend_terminal();
        }
        // Nothing renewed the lease while this process was stopped. TERM has to be there first.
        if self.loss.is_none() && !self.guards.is_held() {
            self.on_loss(Loss::Lease);
        }
        self.group.signal(SIGCONT);
    }

    fn on_loss(&mut self, loss: Loss) {
        self.loss = Some(loss);
        self.terminate();
    }

    fn terminate(&mut self) {
        self.group.signal(SIGTERM);
        // A stopped process would not act on it.
        self.group.signal(SIGCONT);
        self.enter(Stage::Terminated);
    }

    fn kill(&mut self) {
        self.group.signal(SIGKILL);
        self.enter(Stage::Killed);
        let grace = humantime::format_duration(self.args.grace);
        output::note(format_args!("killed the processes that outlasted TERM by {grace}"));
    }

    fn enter(&mut self, stage: Stage) {
        if stage > self.stage {
            (self.stage, self.stage_began) = (stage, Instant::now());
        }
    }

    fn time_left(&self) -> Duration {
        let allowed = match self.stage {
            Stage::Running => self.args.max_hold.unwrap_or(Duration::MAX),
            Stage::Lingering => LINGER,
            Stage::Terminated => self.args.grace,
            Stage::Killed => KILL_TIMEOUT,
        };
        allowed.saturating_sub(self.stage_began.elapsed())
    }

    fn lend_terminal(&mut self) -> bool {
        self.terminal.as_mut().is_some_and(|terminal| terminal.lend(self.group.id()))
    }

    fn reclaim_terminal(&self) -> bool {
        self.terminal.as_ref().is_some_and(|terminal| terminal.reclaim(self.group.id()))
    }
}
