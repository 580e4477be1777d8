//! Sorts the driver's errors by what the caller should do.

use std::error::Error as Cause;

use tonic::{Code, ConnectError, Status};

use crate::backend::{LeaseError, pem};
use crate::{Error, ErrorKind};

// etcd's errors are listed in its `api/v3rpc/rpctypes/error.go`. Only their words tell them apart,
// and some have changed their code between versions.
const NO_SPACE: &str = "database space exceeded";
const AUTH_OFF: &str = "authentication is not enabled";
const OLD_LOGIN: &str = "revision of auth store is old";
const NO_USER: &str = "user name is empty";

/// These have the code of a mistake, and yet pass with another member, login or lease id.
const PASSING: [&str; 6] = [
    "rpc not supported for learner",
    "not leader",
    "not capable",
    "lease already exists",
    AUTH_OFF,
    OLD_LOGIN,
];

pub(super) const MAKE_ROOM: &str = "run `etcdctl compact REVISION`, `etcdctl defrag --cluster` and \
    `etcdctl alarm disarm`, and turn on --auto-compaction-retention";

/// Sorts the failure of a request that may name a lease.
pub(super) fn of_lease(error: etcd_client::Error) -> LeaseError {
    use etcd_client::Error::*;
    match error {
        GRpcStatus(status) if status.message().contains("requested lease not found") => {
            lease_gone()
        }
        LeaseKeepAliveError(reason) if reason == "lease not found" => lease_gone(),
        error => classify(error).into(),
    }
}

pub(super) fn classify(error: etcd_client::Error) -> Error {
    use etcd_client::Error::*;
    match error {
        GRpcStatus(status) => crate::crypto::with_remedy(of_status(&status)),
        // Only the set-up of an endpoint fails so. A failure to connect arrives as a status.
        TransportError(error) => Error::invalid(describe("bad TLS files", &error)),
        InvalidArgs(_) | InvalidUri(_) => Error::wrap(ErrorKind::Invalid, error),
        _ => Error::wrap(ErrorKind::Unavailable, error),
    }
}

fn of_status(status: &Status) -> Error {
    let text = describe(status.message(), status);
    let says = |words: &str| text.contains(words);
    match status.code() {
        _ if pem::is_refusal(&text) => {
            Error::invalid(format!("TLS failed; check tls_ca, tls_cert and tls_key: {text}"))
        }
        _ if PASSING.into_iter().any(says) => Error::unavailable(text),
        _ if says(NO_SPACE) => {
            Error::unavailable(format!("{text}: etcd is at its storage quota; {MAKE_ROOM}"))
        }
        _ if says("corrupt cluster") => Error::unavailable(format!(
            "{text}: replace the member that `etcdctl alarm list` names, then disarm the alarm"
        )),
        _ if says(NO_USER) => Error::invalid("etcd requires a user and a password"),
        _ if says("too large lease TTL") => Error::invalid(format!("{text}: ask for less")),
        _ if says("too many operations") => {
            Error::invalid(format!("{text}: etcd's --max-txn-ops must be at least 128"))
        }
        // The second is gRPC's, for a request that is well over the limit.
        _ if says("request is too large") || says("received message larger than max") => {
            Error::invalid(format!("{text}: etcd's --max-request-bytes must be at least 1572864"))
        }
        Code::PermissionDenied => Error::invalid(format!(
            "{text}: the user needs readwrite on the prefix /fenced/NAMESPACE/"
        )),
        Code::InvalidArgument | Code::FailedPrecondition | Code::Unimplemented => {
            Error::invalid(text)
        }
        _ => Error::unavailable(text),
    }
}

/// Whether etcd has refused a write for its quota.
pub(super) fn is_full(error: &Error) -> bool {
    error.to_string().contains(NO_SPACE)
}

/// Whether a login was refused because etcd has no use for one.
pub(super) fn auth_is_off(error: &etcd_client::Error) -> bool {
    status(error).is_some_and(|status| status.message().contains(AUTH_OFF))
}

/// Whether a request without a login was refused for that. With a client certificate, it was
/// judged by the certificate's name.
pub(super) fn wants_login(error: &etcd_client::Error) -> bool {
    status(error)
        .is_some_and(|s| s.code() == Code::PermissionDenied || s.message().contains(NO_USER))
}

/// Whether the login has expired, or is from before a change to the users or roles.
pub(super) fn login_is_outdated(error: &etcd_client::Error) -> bool {
    status(error)
        .is_some_and(|s| s.code() == Code::Unauthenticated || s.message().contains(OLD_LOGIN))
}

fn status(error: &etcd_client::Error) -> Option<&Status> {
    match error {
        etcd_client::Error::GRpcStatus(status) => Some(status),
        _ => None,
    }
}

/// Whether a connection was made, and then broke before the reply.
pub(super) fn hung_up(error: &etcd_client::Error) -> bool {
    status(error).is_some_and(|status| status.source().is_some()) && !was_not_sent(error)
}

/// Whether there was no connection to send the request on.
pub(super) fn was_not_sent(error: &etcd_client::Error) -> bool {
    status(error).is_some_and(|status| causes(status).any(|cause| cause.is::<ConnectError>()))
}

/// The error and its innermost cause. Those in between say little more than "transport error".
fn describe(summary: &str, error: &dyn Cause) -> String {
    match causes(error).last().map(ToString::to_string) {
        Some(cause) if cause != summary => format!("{summary}: {cause}"),
        _ => summary.to_owned(),
    }
}

fn causes(error: &dyn Cause) -> impl Iterator<Item = &(dyn Cause + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

pub(super) fn lease_gone() -> LeaseError {
    LeaseError::gone("the etcd lease has expired or was revoked")
}

pub(super) fn malformed() -> Error {
    Error::new(ErrorKind::Other, "etcd's reply does not match the request")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From etcd's `api/v3rpc/rpctypes/error.go`, with the codes of 3.6.
    #[test]
    fn what_passes_by_itself_is_unavailable_whatever_its_code() {
        use ErrorKind::{Invalid, Unavailable};
        for (code, message, kind) in [
            (Code::FailedPrecondition, "rpc not supported for learner", Unavailable),
            (Code::FailedPrecondition, "not leader", Unavailable),
            (Code::FailedPrecondition, "not capable", Unavailable),
            (Code::FailedPrecondition, "lease already exists", Unavailable),
            (Code::FailedPrecondition, "authentication is not enabled", Unavailable),
            (Code::InvalidArgument, "revision of auth store is old", Unavailable),
            (Code::Unauthenticated, "invalid auth token", Unavailable),
            (Code::ResourceExhausted, "too many requests", Unavailable),
            (Code::ResourceExhausted, "mvcc: database space exceeded", Unavailable),
            (Code::DataLoss, "corrupt cluster", Unavailable),
            (Code::Unavailable, "no leader", Unavailable),
            (Code::OutOfRange, "too large lease TTL", Invalid),
            (Code::InvalidArgument, "too many operations in txn request", Invalid),
            (Code::InvalidArgument, "request is too large", Invalid),
            (Code::InvalidArgument, "authentication failed, invalid user ID or password", Invalid),
            (Code::FailedPrecondition, "user name not found", Invalid),
            (Code::PermissionDenied, "permission denied", Invalid),
        ] {
            let error = of_status(&Status::new(code, format!("etcdserver: {message}")));
            assert_eq!(error.kind(), kind, "{error}");
            assert!(error.to_string().contains(message), "{error}");
        }
    }
}
