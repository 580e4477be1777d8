//! The command's process group.

use std::ffi::OsString;
use std::io;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::demand::Environment;
use super::helpers::{self, Sentinel};

/// How the command ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Code(u8),
    Signal(Signal),
    /// By an interrupt that went from the terminal straight to its group.
    CtrlC,
}

/// Something that happened to the command itself, the leader of the group.
pub enum Change {
    Stopped(Signal),
    Continued,
    Ended(Exit),
}

/// Dropping it kills whatever is left of the group, and so does the death of this process.
pub struct Group {
    id: Pid,
    sentinel: Sentinel,
}

impl Group {
    /// Starts the group. Its leader first stops, and becomes the command when it is continued.
    pub fn start(command: &[OsString], environment: &Environment) -> io::Result<Self> {
        // Orphans would go to init, and in a container that may leave them as zombies, which count
        // as members of the group for ever.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_child_subreaper(true)?;

        // The launcher goes first, since the command has to wait for it and not for the sentinel.
        let id = helpers::launch(command, environment)?;
        let sentinel = Sentinel::start(id).inspect_err(|_| _ = killpg(id, Signal::SIGKILL))?;
        Ok(Self { id, sentinel })
    }

    pub fn id(&self) -> Pid {
        self.id
    }

    pub fn signal(&self, signal: Signal) {
        // It fails if all have ended, or if the rest belong to another user. Neither has a remedy.
        let _ = killpg(self.id, signal);
    }

    pub fn is_empty(&self) -> bool {
        killpg(self.id, None) == Err(Errno::ESRCH)
    }

    /// Collects ended children up to the leader's next change, if there is one.
    pub fn next_change(&self) -> Option<Change> {
        let flags = WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED | WaitPidFlag::WCONTINUED;
        loop {
            return Some(match waitpid(None, Some(flags)) {
                Ok(WaitStatus::StillAlive) => return None,
                Ok(status) if status.pid() != Some(self.id) => continue,
                Ok(WaitStatus::Exited(_, code)) => Change::Ended(Exit::Code(code as u8)),
                Ok(WaitStatus::Signaled(_, signal, _)) => Change::Ended(Exit::Signal(signal)),
                Ok(WaitStatus::Stopped(_, signal)) => Change::Stopped(signal),
                Ok(_) => Change::Continued,
                // nix has collected a child, but cannot name the real-time signal that ended it.
                Err(Errno::EINVAL) if kill(self.id, None) == Err(Errno::ESRCH) => {
                    Change::Ended(Exit::Code(u8::MAX))
                }
                Err(Errno::EINVAL) => continue,
                Err(_) => return None,
            });
        }
    }

    /// Lets go of a group that is empty.
    pub fn forget(self) {
        self.sentinel.dismiss();
    }
}
