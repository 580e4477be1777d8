//! Sharing the controlling terminal with the command.
//!
//! Only one process group at a time may read a terminal, and the command has its own. So the
//! wrapper lends it the foreground, as a shell does for a job.

use std::fs::File;
use std::io::{IsTerminal, stdin, stdout};

use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, getsid, tcgetpgrp, tcsetpgrp};

pub struct Terminal {
    device: File,
    /// As they were when the terminal was first lent.
    modes: Option<Termios>,
}

/// Whether the command is all that uses the terminal. In a pipeline or behind a script's `&`
/// others do too, so there the command gets it only when it tries to use it.
pub fn is_interactive() -> bool {
    stdin().is_terminal() && stdout().is_terminal()
}

impl Terminal {
    /// `None` if there is no controlling terminal, as under cron.
    pub fn open() -> Option<Self> {
        Some(Self { device: File::open("/dev/tty").ok()?, modes: None })
    }

    /// Puts `group` in the foreground if this process is there, and returns whether it did.
    pub fn lend(&mut self, group: Pid) -> bool {
        if !self.is_with(getpgrp()) {
            return false;
        }
        self.modes = self.modes.take().or_else(|| tcgetattr(&self.device).ok());
        tcsetpgrp(&self.device, group).is_ok()
    }

    /// Takes the foreground if `group` has it, and returns whether it did.
    pub fn reclaim(&self, group: Pid) -> bool {
        self.is_with(group) && tcsetpgrp(&self.device, getpgrp()).is_ok()
    }

    /// For a command that was killed, and so could not switch the echo back on.
    pub fn restore_modes(&self) {
        if let Some(modes) = &self.modes {
            let _ = tcsetattr(&self.device, SetArg::TCSANOW, modes);
        }
    }

    /// Whether this process is in the foreground, with something such as a shell above it.
    pub fn is_shells_job(&self) -> bool {
        self.is_with(getpgrp()) && getsid(None) != Ok(Pid::this())
    }

    fn is_with(&self, group: Pid) -> bool {
        tcgetpgrp(&self.device) == Ok(group)
    }
}
