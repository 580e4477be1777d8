//! Two small roles that this binary plays for `run`, chosen by the name that it is started under.
//!
//! The *sentinel* outlives the wrapper and kills the command's process group if the wrapper dies.
//! The *launcher* becomes the command, but stops first, so that the sentinel knows of the group and
//! the terminal is in place before the command's first instruction.

use std::ffi::OsString;
use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use lock_core::Result;
use nix::sys::signal::{Signal, killpg, raise};
use nix::unistd::{Pid, getppid};

use super::demand::Environment;
use super::signals;
use crate::{exit, output};

// Neither contains "fencectl", so that killing every wrapper by name spares the sentinels.
const SENTINEL: &str = "fenced-sentinel";
const LAUNCHER: &str = "fenced-launcher";

/// Plays the role that this process was started for, if any, and returns its exit status.
pub fn play_role() -> Option<Result<u8>> {
    let mut arguments = std::env::args_os();
    match arguments.next()?.to_str()? {
        SENTINEL => Some(keep_watch().map_err(exit::system("cannot watch the wrapper"))),
        LAUNCHER => Some(become_command(arguments).map_err(exit::system("cannot launch"))),
        _ => None,
    }
}

/// This program in a role, in a process group of its own.
fn myself(role: &str) -> io::Result<Command> {
    // The link still works if an upgrade has replaced the file during a long wait.
    let linux = cfg!(target_os = "linux");
    let mut command =
        Command::new(if linux { "/proc/self/exe".into() } else { std::env::current_exe()? });
    command.arg0(role).process_group(0);
    Ok(command)
}

/// The wrapper's end of the pipe to a sentinel. When it closes, be it by a drop or by the death of
/// the wrapper, the sentinel kills the group that it was last told of.
pub struct Sentinel(PipeWriter);

impl Sentinel {
    pub fn start(group: Pid) -> io::Result<Self> {
        let (reader, mut writer) = io::pipe()?;
        writer.write_all(format!("{group}\n").as_bytes())?;
        myself(SENTINEL)?.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self(writer))
    }

    /// For a group that has ended, whose id may go to a stranger.
    pub fn dismiss(mut self) {
        let _ = self.0.write_all(b"none\n");
    }
}

fn keep_watch() -> io::Result<u8> {
    let orders = io::read_to_string(io::stdin())?;
    // No grace: nothing renews the lease any more.
    if let Some(group @ 2..) = orders.lines().last().and_then(|line| line.parse().ok()) {
        killpg(Pid::from_raw(group), Signal::SIGKILL)?;
    }
    Ok(0)
}

/// Starts a launcher for `command`, and returns the id of its process and group. It stops itself,
/// and runs the command once it is continued.
pub fn launch(command: &[OsString], environment: &Environment) -> io::Result<Pid> {
    let mut launcher = myself(LAUNCHER)?;
    launcher.arg(Pid::this().to_string()).args(command);
    for (variable, value) in environment {
        launcher.env_remove(variable).envs(value.iter().map(|value| (variable, value)));
    }
    let launcher = launcher.spawn()?;
    Ok(Pid::from_raw(launcher.id().cast_signed()))
}

fn become_command(mut arguments: impl Iterator<Item = OsString>) -> io::Result<u8> {
    let (wrapper, program) = (arguments.next(), arguments.next().unwrap_or_default());
    let wrapper_lives = || wrapper == Some(getppid().to_string().into());
    // The kernel also continues a stopped process whose parent has died.
    if !(wrapper_lives() && raise(Signal::SIGSTOP).is_ok() && wrapper_lives()) {
        return Ok(exit::FAILURE);
    }
    signals::taken().thread_unblock()?;
    let error = Command::new(&program).args(arguments).exec();
    output::note(format_args!("cannot run {program:?}: {error}"));
    Ok(exit::not_started(&error))
}
