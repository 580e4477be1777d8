use std::fmt;
use std::ops::{Deref, DerefMut};

use lock_core::GuardSet;

use crate::{Claim, Database, Result};

/// One name or several, locked and claimed. [`Fenced::lock`](crate::Fenced::lock) makes one.
///
/// It is a [`Claim`], with [`read`](Claim::read), [`begin`](Claim::begin) and
/// [`lost`](Claim::lost), that owns its locks and borrows nothing. Dropping it releases them in
/// the background.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> fenced_store::Result<()> {
/// use fenced_store::{Fenced, Locks, MemoryDb, Store};
///
/// let fenced = Fenced::new(Locks::connect("memory://").await?, Store::new(MemoryDb::new()).await?);
///
/// let mut held = fenced.lock("item/42").await?;
/// let sold = held.read().await?.get("sold").unwrap_or(0);
/// let mut tx = held.begin().await?;
/// tx.set("sold", sold + 1);
/// tx.commit().await?;
/// held.release().await
/// # }
/// ```
#[must_use = "the locks are released when this is dropped"]
pub struct Held<DB: Database> {
    pub(crate) guards: GuardSet,
    pub(crate) claim: Claim<DB>,
}

impl<DB: Database> Held<DB> {
    /// Whether every lock was held an instant ago, as far as this client can tell. Like
    /// [`lost`](Claim::lost), it is advice.
    pub fn is_held(&self) -> bool {
        self.guards.is_held()
    }

    /// Completes when someone else is waiting for any of the locks; see
    /// [`Guard::wanted`](lock_core::Guard::wanted). The future does not borrow this, and is
    /// cancel-safe.
    pub fn wanted(&self) -> impl Future<Output = ()> + Send + use<DB> {
        self.guards.wanted()
    }

    /// Releases the locks, and waits until the server has confirmed it. If this fails or is
    /// cancelled, the release goes on in the background. It has no bearing on what was committed.
    pub async fn release(self) -> Result<()> {
        self.guards.release().await
    }

    /// Separates the locks from the claim, to give the claim away and still decide when to release.
    pub fn into_parts(self) -> (GuardSet, Claim<DB>) {
        (self.guards, self.claim)
    }

    /// Releases after work that may have committed, whose result a failed release must not become.
    pub(crate) async fn finish(self) {
        if let Err(error) = self.release().await {
            tracing::warn!(%error, "the release goes on in the background");
        }
    }
}

impl<DB: Database> Deref for Held<DB> {
    type Target = Claim<DB>;

    fn deref(&self) -> &Claim<DB> {
        &self.claim
    }
}

impl<DB: Database> DerefMut for Held<DB> {
    fn deref_mut(&mut self) -> &mut Claim<DB> {
        &mut self.claim
    }
}

impl<DB: Database> fmt::Debug for Held<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held").field("tokens", &self.tokens()).finish_non_exhaustive()
    }
}
