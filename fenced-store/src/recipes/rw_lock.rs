use std::fmt;
use std::time::Duration;

use crate::{Database, Fenced, Held, Result};

/// Admits up to 32 readers at a time, or one writer. [`Fenced::rw_lock`] makes one.
///
/// A writer's claim shuts out every earlier reader, and a reader's claim every earlier writer.
/// *Reader* is the usual word for one that shares: it can commit too, and is not kept from the data
/// of other readers. See [`lock_core::RwLock`] for the rest.
///
/// Dropping the future of a call withdraws the attempt, and holds nothing.
pub struct RwLock<DB: Database> {
    pub(super) fenced: Fenced<DB>,
    pub(super) lock: lock_core::RwLock,
}

impl<DB: Database> RwLock<DB> {
    /// Waits to hold the lock beside other readers, and claims it.
    pub async fn read(&self) -> Result<Held<DB>> {
        match self.fenced.wait {
            Some(wait) => self.read_timeout(wait).await,
            None => self.fenced.hold_part(self.lock.read().await?).await,
        }
    }

    /// Like [`read`](Self::read), but fails as [`Busy`](crate::ErrorKind::Busy) where that waits.
    pub async fn try_read(&self) -> Result<Held<DB>> {
        self.read_timeout(Duration::ZERO).await
    }

    /// Like [`read`](Self::read), but waits at most `timeout`.
    pub async fn read_timeout(&self, timeout: Duration) -> Result<Held<DB>> {
        self.fenced.hold_part(self.lock.read_timeout(timeout).await?).await
    }

    /// Waits to hold the lock alone, and claims it.
    pub async fn write(&self) -> Result<Held<DB>> {
        match self.fenced.wait {
            Some(wait) => self.write_timeout(wait).await,
            None => self.fenced.hold_part(self.lock.write().await?).await,
        }
    }

    /// Like [`write`](Self::write), but fails as [`Busy`](crate::ErrorKind::Busy) where that waits.
    pub async fn try_write(&self) -> Result<Held<DB>> {
        self.write_timeout(Duration::ZERO).await
    }

    /// Like [`write`](Self::write), but waits at most `timeout`.
    pub async fn write_timeout(&self, timeout: Duration) -> Result<Held<DB>> {
        self.fenced.hold_part(self.lock.write_timeout(timeout).await?).await
    }
}

impl<DB: Database> Clone for RwLock<DB> {
    fn clone(&self) -> Self {
        Self { fenced: self.fenced.clone(), lock: self.lock.clone() }
    }
}

impl<DB: Database> fmt::Debug for RwLock<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lock.fmt(f)
    }
}
