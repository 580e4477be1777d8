//! Sorts the driver's errors by what the caller should do.

use std::str::FromStr;

use redis::RedisError;

use crate::{Error, ErrorKind, Result};

/// Mistakes in the set-up that come with no code of their own.
const MISTAKES: &[&str] = &[
    "ACL failure",
    "The user executing the script",
    "refused to switch database",
    "No such master",
    "unknown command",
    "invalid peer certificate",
    "received fatal alert",
    "received corrupt message",
];

pub(super) fn classify(error: RedisError) -> Error {
    use redis::ErrorKind::{AuthenticationFailed, InvalidClientConfig, RESP3NotSupported};

    let text = error.to_string();
    let kind = match (error.kind(), error.code()) {
        // The server's words would quote the command, which has the password in it.
        (RESP3NotSupported, _) => return Error::invalid("the server does not speak RESP3"),
        (_, Some("STALE")) => ErrorKind::Stale,
        (AuthenticationFailed | InvalidClientConfig, _)
        | (_, Some("NOAUTH" | "WRONGPASS" | "NOPERM" | "DENIED" | "WRONGTYPE" | "FORMAT")) => {
            ErrorKind::Invalid
        }
        _ if MISTAKES.iter().any(|mistake| text.contains(mistake)) => ErrorKind::Invalid,
        _ if text.contains("would overflow") => ErrorKind::Other,
        _ => ErrorKind::Unavailable,
    };
    Error::wrap(kind, error)
}

/// Of two failures, the one that someone has to mend.
pub(super) fn graver(earlier: Error, later: Error) -> Error {
    if earlier.kind().is_transient() { later } else { earlier }
}

/// Reads one field of a script's reply.
pub(super) fn parse<T: FromStr>(field: &str) -> Result<T> {
    field.parse().map_err(|_| Error::new(ErrorKind::Other, "the locks in Redis are damaged"))
}
