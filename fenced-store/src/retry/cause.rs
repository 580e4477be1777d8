//! What is behind an error of the caller's own type.

use std::error::Error as StdError;
use std::ops::Deref;

use crate::{Claim, Database, Error, ErrorKind};

/// An error type that work can return and still be retried: one that Fenced's errors convert into,
/// and whose sources can be followed.
///
/// It is implemented for every [`std::error::Error`], and for those that point to one, such as
/// `anyhow::Error` and `Box<dyn Error + Send + Sync>`. `Via` tells the two apart, and is inferred.
#[diagnostic::on_unimplemented(
    note = "derive `std::error::Error` for it, and convert from `fenced_store::Error` with `#[from]`"
)]
pub trait WorkError<Via>: From<Error> {
    /// The start of its chain of sources.
    fn as_error(&self) -> &(dyn StdError + 'static);
}

#[doc(hidden)]
#[derive(Debug)]
pub enum Itself {}

#[doc(hidden)]
#[derive(Debug)]
pub enum Pointer {}

impl<E: From<Error> + StdError + 'static> WorkError<Itself> for E {
    fn as_error(&self) -> &(dyn StdError + 'static) {
        self
    }
}

impl<E: From<Error> + Deref<Target = dyn StdError + Send + Sync>> WorkError<Pointer> for E {
    fn as_error(&self) -> &(dyn StdError + 'static) {
        &**self
    }
}

/// The error of Fenced's or of the driver's in a chain of sources.
pub(crate) fn in_chain(error: &(dyn StdError + 'static)) -> Option<Error> {
    std::iter::successors(Some(error), |&error| error.source()).find_map(|error| {
        #[cfg(feature = "sqlx")]
        if let Some(kind) = lock_core::sql::error_kind(error) {
            return Some(Error::new(kind, error.to_string()));
        }
        error.downcast_ref().cloned()
    })
}

/// Why work under `claim` failed, given what was [`in_chain`] of its error.
///
/// A variant with `#[error(transparent)]` leaves the very error that it wraps out of the chain, so
/// the claim's journal fills in. It also knows better than the chain that a write may have landed.
pub(crate) async fn diagnose<DB: Database>(claim: &Claim<DB>, in_chain: Option<Error>) -> Error {
    claim.journal.await_ending(&*claim.store.runtime).await;
    match (claim.journal.take_failure(), in_chain) {
        (Some(noted), _) if noted.kind() == ErrorKind::OutcomeUnknown => noted,
        (_, Some(error)) | (Some(error), None) => error,
        (None, None) => Error::new(ErrorKind::Other, "the work failed"),
    }
}
