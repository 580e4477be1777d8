use std::time::Duration;

use super::line::Line;
use super::part::Part;
use crate::client::Wait;
use crate::{Error, Guard, Locks, Name, Result};

/// Admits a number of holders at a time. [`Locks::semaphore`] makes one.
///
/// Each permit is a lock with its own tokens, and so with its own fence. However many holders have
/// been paused past their leases, no more can commit than there are permits.
///
/// The number is not stored. While clients differ on it, as in a rolling deploy, no more run than
/// the largest number allows.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> lock_core::Result<()> {
/// # let locks = lock_core::Locks::connect("memory://").await?;
/// let exports = locks.semaphore("exports", 2);
/// let (one, two) = (exports.acquire().await?, exports.acquire().await?);
/// assert!(exports.try_acquire().await.is_err());
/// # Ok(()) }
/// ```
///
/// Its calls fail, and are cancel-safe, like those of [`Locks`].
#[derive(Clone, Debug)]
pub struct Semaphore(Result<Line>);

impl Semaphore {
    /// The most permits that a semaphore can have.
    pub const MAX_PERMITS: usize = 256;

    pub(super) fn new(locks: &Locks, name: &str, permits: usize) -> Self {
        if !(1..=Self::MAX_PERMITS).contains(&permits) {
            let message =
                format!("a semaphore has 1 to {} permits, not {permits}", Self::MAX_PERMITS);
            return Self(Err(Error::invalid(message)));
        }
        let permits = (0..permits).map(Part::Permit);
        Self(Name::picked(name).and_then(|name| Line::new(locks, &name, Part::PermitLine, permits)))
    }

    /// Waits for a permit. Waiters are served in order of arrival.
    pub async fn acquire(&self) -> Result<Guard> {
        self.take(Wait::Forever).await
    }

    /// Takes a permit if one is free, and not needed by those who wait.
    pub async fn try_acquire(&self) -> Result<Guard> {
        self.take(Wait::No).await
    }

    /// Waits at most `timeout` for a permit; see [`Locks::lock_timeout`].
    pub async fn acquire_timeout(&self, timeout: Duration) -> Result<Guard> {
        self.take(Wait::at_most(timeout)).await
    }

    async fn take(&self, wait: Wait) -> Result<Guard> {
        self.0.as_ref().map_err(Error::clone)?.take_one(wait).await
    }
}
