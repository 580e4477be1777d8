//! tower layers, for any stack that speaks `http::Request`.
//!
//! - [`LockLayer`] runs a request under a lock, where the lock holder owns the data.
//! - [`FenceLayer`] guards a resource whose lock holders are in other processes. They send their
//!   tokens signed, with [`Key::sign`] or [`SignLayer`].
//!
//! Both hand the handler a [`Claim`], and the write is checked by the transaction that the handler
//! begins with it: a check in middleware alone would leave a gap. Get it with [`take_claim`] or,
//! with the `axum` feature, by taking `Claim<DB>` as an argument.
//!
//! Both are given a function from a request to the lock names that it needs: an `Option`, an array
//! or a `Vec`. A request with no names passes through without a claim. Two requests for the same
//! data must get the same name, so build it from decoded text, as [`path_segment`] returns.

#[cfg(feature = "axum")]
mod axum;
mod fence;
mod key;
mod lock;
mod problem;
mod sign;

use std::sync::Arc;

use http::Extensions;
use http::request::Parts;
use lock_core::Name;
use parking_lot::Mutex;

pub use self::fence::{FenceLayer, FenceService};
pub use self::key::{FENCING_TOKEN, Key};
pub use self::lock::{LockLayer, LockService};
pub use self::problem::Problem;
pub use self::sign::{SignLayer, SignService};
use crate::{Claim, Database, Result};

/// Takes the claim that a layer left in a request's extensions. It can be taken once.
pub fn take_claim<DB: Database>(extensions: &Extensions) -> Option<Claim<DB>> {
    extensions.get::<Slot<DB>>()?.lock().take()
}

/// Extensions must be `Clone`, which a claim must not be.
type Slot<DB> = Arc<Mutex<Option<Claim<DB>>>>;

fn give_claim<DB: Database>(extensions: &mut Extensions, claim: Claim<DB>) {
    extensions.insert::<Slot<DB>>(Arc::new(Mutex::new(Some(claim))));
}

/// A segment of the request's path, counted from 0 and percent-decoded, as a router would see it.
///
/// `/items/a` and `/items/%61` are the same item, and must not be given two locks.
pub fn path_segment(request: &Parts, index: usize) -> Option<String> {
    let segment = request.uri.path().split('/').skip(1).nth(index)?;
    Some(percent_encoding::percent_decode_str(segment).decode_utf8_lossy().into_owned())
}

/// The caller's naming function, with its result checked and sorted.
type Namer = Arc<dyn Fn(&Parts) -> Result<Vec<Name>> + Send + Sync>;

fn namer<Names>(names: impl Fn(&Parts) -> Names + Send + Sync + 'static) -> Namer
where
    Names: IntoIterator<Item: AsRef<str>>,
{
    Arc::new(move |request| {
        let mut names = names(request).into_iter().peekable();
        if names.peek().is_some() { Name::sorted(names) } else { Ok(Vec::new()) }
    })
}

/// The service that was polled ready, leaving a clone in its place.
fn take_ready<S: Clone>(service: &mut S) -> S {
    let clone = service.clone();
    std::mem::replace(service, clone)
}
