use std::fmt;
use std::time::Duration;

use crate::{Database, Fenced, Held, Result};

/// Admits a number of holders at a time. [`Fenced::semaphore`] makes one.
///
/// Each permit has its own fence, so no more holders can commit than there are permits, however
/// many have been paused. They are not kept from each other's data. See [`lock_core::Semaphore`]
/// for the rest.
///
/// Dropping the future of a call withdraws the attempt, and holds nothing.
pub struct Semaphore<DB: Database> {
    pub(super) fenced: Fenced<DB>,
    pub(super) semaphore: lock_core::Semaphore,
}

impl<DB: Database> Semaphore<DB> {
    /// Waits for a permit, in order of arrival, and claims it.
    pub async fn acquire(&self) -> Result<Held<DB>> {
        match self.fenced.wait {
            Some(wait) => self.acquire_timeout(wait).await,
            None => self.fenced.hold_part(self.semaphore.acquire().await?).await,
        }
    }

    /// Takes and claims a permit if one is free, and otherwise fails as
    /// [`Busy`](crate::ErrorKind::Busy).
    pub async fn try_acquire(&self) -> Result<Held<DB>> {
        self.acquire_timeout(Duration::ZERO).await
    }

    /// Waits at most `timeout` for a permit, and claims it.
    pub async fn acquire_timeout(&self, timeout: Duration) -> Result<Held<DB>> {
        self.fenced.hold_part(self.semaphore.acquire_timeout(timeout).await?).await
    }
}

impl<DB: Database> Clone for Semaphore<DB> {
    fn clone(&self) -> Self {
        Self { fenced: self.fenced.clone(), semaphore: self.semaphore.clone() }
    }
}

impl<DB: Database> fmt::Debug for Semaphore<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.semaphore.fmt(f)
    }
}
