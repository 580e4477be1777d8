use std::fmt;
use std::sync::Arc;

use crate::Name;

/// The result of a Fenced call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, sorted by what the caller should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The grant is over and this transaction wrote nothing. Start again from the lock.
    Stale,
    /// The commit was sent and no answer came, so it may have taken effect. Find out by a guarded
    /// read or transaction: a plain read could run ahead of a commit that is still on its way.
    OutcomeUnknown,
    /// The database gave up on the transaction (a deadlock, a serialization failure) and it wrote
    /// nothing. Run it again.
    Conflict,
    /// Someone else has the lock or the resource, and the wait is over. Try later.
    Busy,
    /// The server cannot be reached or cannot serve now. Try later.
    Unavailable,
    /// The input, the credentials or the set-up is wrong. Trying again will not help.
    Invalid,
    /// The lock service issues tokens below the store's fence, as after a restore or a wipe.
    /// Run `fencectl recover`.
    Regressed,
    /// Any other failure, such as an error in the caller's own SQL.
    Other,
}

impl ErrorKind {
    /// Whether the call had no effect, and may succeed later with no one's help. So it is safe to
    /// retry on.
    ///
    /// It is false for [`OutcomeUnknown`](Self::OutcomeUnknown), where a retry could do the work
    /// twice.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Stale | Self::Conflict | Self::Busy | Self::Unavailable)
    }

    /// A short lower-case label, for metrics and logs.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stale => "stale",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::Conflict => "conflict",
            Self::Busy => "busy",
            Self::Unavailable => "unavailable",
            Self::Invalid => "invalid",
            Self::Regressed => "regressed",
            Self::Other => "other",
        }
    }
}

type Cause = dyn std::error::Error + Send + Sync;

/// An error from a lock or a store. Match on its [`kind`](Self::kind).
///
/// `Display` gives the whole story in one line, the underlying cause included. `source` gives that
/// cause, such as the driver's own error.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    cause: Option<Arc<Cause>>,
    stale_names: Vec<Name>,
}

impl Error {
    /// An error that is described by `message` alone.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner {
            kind,
            message: message.into(),
            cause: None,
            stale_names: Vec::new(),
        }))
    }

    /// Wraps another error, which stays reachable through [`get_ref`](Self::get_ref).
    pub fn wrap(kind: ErrorKind, cause: impl Into<Box<Cause>>) -> Self {
        let cause: Arc<Cause> = cause.into().into();
        Self(Arc::new(Inner {
            kind,
            message: cause.to_string(),
            cause: Some(cause),
            stale_names: Vec::new(),
        }))
    }

    /// An error of kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of kind [`ErrorKind::Unavailable`].
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// Puts `context` in front of the message.
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Self {
        self.recast(self.kind(), context)
    }

    /// Changes the kind, and puts the reason in front of the message.
    #[must_use]
    pub fn recast(&self, kind: ErrorKind, reason: impl fmt::Display) -> Self {
        let message = format!("{reason}: {}", self.0.message);
        Self(Arc::new(Inner { kind, message, ..Inner::clone(&self.0) }))
    }

    /// Records which names a store has rejected.
    #[must_use]
    pub fn with_stale_names(self, stale_names: Vec<Name>) -> Self {
        Self(Arc::new(Inner { stale_names, ..Arc::unwrap_or_clone(self.0) }))
    }

    /// The names whose tokens a store has rejected, in byte order. It is empty for other errors.
    pub fn stale_names(&self) -> &[Name] {
        &self.0.stale_names
    }

    /// What the caller should do about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The driver's or caller's error underneath, for downcasting.
    pub fn get_ref(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.0.cause.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.get_ref().map(|cause| cause as _)
    }
}
