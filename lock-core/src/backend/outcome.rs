//! How a call on a lease can fail.

use std::fmt;

use crate::Error;

/// The result of a call on a [`Lease`](super::Lease).
pub type LeaseResult<T> = Result<T, LeaseError>;

/// Why a call on a [`Lease`](super::Lease) did not succeed. `?` makes an [`Error`] into `Failed`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum LeaseError {
    /// The lease is gone for good, for this reason. Its holders are told of their loss.
    Gone(String),
    /// The call may or may not have taken effect, and says nothing of the lease, whatever the
    /// error's kind.
    Failed(Error),
}

impl LeaseError {
    /// [`Gone`](Self::Gone), for this reason.
    pub fn gone(reason: impl Into<String>) -> Self {
        Self::Gone(reason.into())
    }
}

impl From<Error> for LeaseError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// For a call that has no lease to lose. `Gone` becomes an error that may pass.
impl From<LeaseError> for Error {
    fn from(error: LeaseError) -> Self {
        match error {
            LeaseError::Gone(reason) => Self::unavailable(reason),
            LeaseError::Failed(error) => error,
        }
    }
}

impl fmt::Display for LeaseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gone(reason) => f.write_str(reason),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for LeaseError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Gone(_) => None,
            Self::Failed(error) => error.source(),
        }
    }
}
