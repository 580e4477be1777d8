//! Sorts the driver's errors by what the caller should do.

use std::str::FromStr;

use redis::RedisError;

use crate::backend::{LeaseError, pem};
use crate::{Error, ErrorKind, Result};

/// A reply with which a server that is up says "not now", and that may need an operator.
pub(super) struct Refusal {
    /// Words of the reply. The driver drops the code of one that it gets while it connects.
    words: &'static [&'static str],
    pub cause: &'static str,
    pub remedy: &'static str,
}

const REFUSALS: &[Refusal] = &[
    Refusal {
        words: &["used memory > 'maxmemory'"],
        cause: "Redis is out of memory",
        remedy: "raise `maxmemory`, or delete other keys",
    },
    Refusal {
        words: &["unable to persist to disk", "Errors writing to the AOF"],
        cause: "Redis cannot write to its disk",
        remedy: "free space there, or mend what the server's log names",
    },
    Refusal {
        words: &["Not enough good replicas"],
        cause: "Redis has too few replicas to take writes",
        remedy: "bring them back, or lower `min-replicas-to-write`",
    },
    Refusal {
        words: &["max number of clients"],
        cause: "Redis takes no more connections",
        remedy: "raise `maxclients`, or close other clients",
    },
    Refusal {
        words: &["is busy running"],
        cause: "a slow script or module holds Redis up",
        remedy: "wait for it, or end it with SCRIPT KILL or FUNCTION KILL",
    },
];

/// The codes that waiting cannot mend. All the server's others that a request of ours can meet say
/// "not now": `LOADING`, `BUSY`, `MASTERDOWN`, `READONLY`, `MISCONF`, `NOREPLICAS`, `OOM`,
/// `UNBLOCKED`, `TRYAGAIN`, `CLUSTERDOWN`, `MOVED`, `ASK` and `REDIRECT`.
const MISTAKE_CODES: &[&str] =
    &["NOAUTH", "WRONGPASS", "NOPERM", "DENIED", "NOPROTO", "CROSSSLOT", "WRONGTYPE", "FORMAT"];

/// Mistakes in the set-up that come with no code of their own.
const MISTAKES: &[&str] = &[
    "ACL failure",
    "The user executing the script",
    "command called from script",
    "undeclared key",
    "refused to switch database",
    "No such master",
];

impl Refusal {
    pub fn of(error: &RedisError) -> Option<&'static Self> {
        // A failed login keeps the server's words in its source.
        let source = std::error::Error::source(error).map(ToString::to_string);
        let text = format!("{error} {}", source.unwrap_or_default());
        REFUSALS.iter().find(|refusal| refusal.words.iter().any(|words| text.contains(words)))
    }
}

pub(super) fn classify(error: RedisError) -> Error {
    use redis::ErrorKind::{AuthenticationFailed, InvalidClientConfig, RESP3NotSupported};

    let text = error.to_string();
    // The server goes on to quote the arguments, which may be a password or a grant id.
    if let Some((_, quoted)) = text.split_once("unknown command ") {
        let command = quoted.trim_start_matches(['\'', '`']);
        let command = command.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        return Error::invalid(format!(
            "the server does not know the command {command}, which Fenced needs: has it been renamed?"
        ));
    }
    if let Some(Refusal { cause, remedy, .. }) = Refusal::of(&error) {
        return Error::wrap(ErrorKind::Unavailable, error)
            .context(format_args!("{cause} ({remedy})"));
    }
    let kind = match (error.kind(), error.code()) {
        // The server's words would quote the command, which has the password in it.
        (RESP3NotSupported, _) => return Error::invalid("the server does not speak RESP3"),
        (AuthenticationFailed | InvalidClientConfig, _) => ErrorKind::Invalid,
        (_, Some(code)) if MISTAKE_CODES.contains(&code) => ErrorKind::Invalid,
        _ if pem::is_refusal(&text) => ErrorKind::Invalid,
        _ if MISTAKES.iter().any(|mistake| text.contains(mistake)) => ErrorKind::Invalid,
        _ if text.contains("would overflow") => ErrorKind::Other,
        _ => ErrorKind::Unavailable,
    };
    crate::crypto::with_remedy(Error::wrap(kind, error))
}

/// Sorts a failure to connect. A server with too many clients hangs up at once, and that usually
/// discards its words.
pub(super) fn of_connecting(error: RedisError) -> Error {
    let hung_up = error.is_connection_dropped() && !error.is_connection_refusal();
    match classify(error) {
        error if hung_up && error.kind().is_transient() => {
            error.context("the server hung up, as it does at `maxclients`")
        }
        error => error,
    }
}

/// The driver's error under `error`, if there is one.
pub(super) fn cause(error: &Error) -> Option<&RedisError> {
    error.get_ref()?.downcast_ref()
}

/// The server's code for `error`, such as `OOM`.
pub(super) fn code(error: &Error) -> Option<&str> {
    cause(error)?.code()
}

/// Sorts the failure of a script that acts for a lease.
pub(super) fn of_lease(error: Error) -> LeaseError {
    match code(&error) {
        Some("STALE") => LeaseError::gone(error.to_string()),
        _ => error.into(),
    }
}

/// Of two failures, the one that someone has to mend.
pub(super) fn graver(earlier: Error, later: Error) -> Error {
    if earlier.kind().is_transient() { later } else { earlier }
}

/// Reads one field of a script's reply.
pub(super) fn parse<T: FromStr>(field: &str) -> Result<T> {
    field.parse().map_err(|_| Error::new(ErrorKind::Other, "the locks in Redis are damaged"))
}
