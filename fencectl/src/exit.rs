//! Exit statuses. Those from 69 up follow `sysexits.h`.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use lock_core::{Error, ErrorKind};
use nix::sys::signal::Signal;

pub const FAILURE: u8 = 1;
pub const USAGE: u8 = 2;
const UNREACHABLE: u8 = 69;
const NOT_ACQUIRED: u8 = 75;
const LOST: u8 = 76;
const REGRESSED: u8 = 78;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

pub fn status_of(error: &Error) -> u8 {
    match error.kind() {
        ErrorKind::Invalid => USAGE,
        ErrorKind::Unavailable | ErrorKind::OutcomeUnknown => UNREACHABLE,
        ErrorKind::Busy | ErrorKind::Conflict => NOT_ACQUIRED,
        ErrorKind::Stale => LOST,
        ErrorKind::Regressed => REGRESSED,
        _ => FAILURE,
    }
}

/// What a shell reports for a process that `signal` ended.
pub fn signalled(signal: Signal) -> u8 {
    128 + signal as u8
}

/// What a shell reports for a process that has ended.
pub fn of_process(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(FAILURE)
}

/// What a shell reports for a command that it could not start.
pub fn not_started(error: &std::io::Error) -> u8 {
    if error.kind() == std::io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }
}

/// Turns an error from the operating system into one that exits with [`FAILURE`].
pub fn system<E: Into<std::io::Error>>(context: &str) -> impl FnOnce(E) -> Error {
    move |error| Error::wrap(ErrorKind::Other, error.into()).context(context)
}
