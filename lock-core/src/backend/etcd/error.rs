//! Sorts the driver's errors by what the caller should do.

use std::error::Error as _;

use tonic::{Code, Status};

use crate::{Error, ErrorKind};

/// How rustls words a refusal by either side. Its error type does not survive the layers above it.
const TLS_REFUSALS: [&str; 3] =
    ["invalid peer certificate", "received fatal alert", "received corrupt message"];

pub(super) fn classify(error: etcd_client::Error) -> Error {
    use etcd_client::Error::*;
    match error {
        GRpcStatus(status) => of_status(&status),
        LeaseKeepAliveError(reason) if reason == "lease not found" => lease_gone(),
        // Only the set-up of an endpoint fails so. A failure to connect arrives as a status.
        TransportError(error) => {
            Error::invalid(format!("bad TLS settings for etcd{}", causes(error.source())))
        }
        InvalidArgs(_) | InvalidUri(_) => Error::wrap(ErrorKind::Invalid, error),
        _ => Error::wrap(ErrorKind::Unavailable, error),
    }
}

fn of_status(status: &Status) -> Error {
    let text = format!("{}{}", status.message(), causes(status.source()));
    let says = |words: &str| text.contains(words);
    match status.code() {
        _ if says("requested lease not found") => lease_gone(),
        _ if TLS_REFUSALS.into_iter().any(says) => {
            Error::invalid(format!("TLS failed; check tls_ca, tls_cert and tls_key: {text}"))
        }
        // Users or roles have changed since the login, and a new login mends that.
        _ if says("revision of auth store is old") => Error::unavailable(text),
        _ if says("user name is empty") => Error::invalid("etcd requires a user and a password"),
        Code::PermissionDenied => Error::invalid(format!(
            "{text}: the user needs readwrite on the prefix /fenced/NAMESPACE/"
        )),
        Code::InvalidArgument | Code::FailedPrecondition | Code::Unimplemented => {
            Error::invalid(text)
        }
        _ => Error::unavailable(text),
    }
}

/// The innermost cause. Those around it say little more than "transport error".
fn causes(first: Option<&(dyn std::error::Error + 'static)>) -> String {
    let chain = std::iter::successors(first, |&cause| cause.source());
    chain.last().map(|cause| format!(": {cause}")).unwrap_or_default()
}

pub(super) fn lease_gone() -> Error {
    Error::new(ErrorKind::Stale, "the etcd lease has expired or was revoked")
}

pub(super) fn malformed() -> Error {
    Error::new(ErrorKind::Other, "etcd's reply does not match the request")
}
