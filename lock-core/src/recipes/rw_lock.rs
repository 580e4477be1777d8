use std::time::Duration;

use super::line::Line;
use super::part::Part;
use crate::client::Wait;
use crate::{Error, Guard, GuardSet, Locks, Name, Result};

/// Admits up to [`MAX_READERS`](Self::MAX_READERS) readers at a time, or one writer.
/// [`Locks::rw_lock`] makes one.
///
/// A reader holds one of that many locks, and a writer all of them. So in a store a writer's claim
/// shuts out every earlier reader, and a reader's claim every earlier writer. For that, a writer
/// has to present *all* of its tokens.
///
/// Readers and writers are served in one order of arrival, so neither starves the other. A reader
/// that asks a second time can therefore deadlock behind a writer, and none can become a writer.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> lock_core::Result<()> {
/// # let locks = lock_core::Locks::connect("memory://").await?;
/// let ledger = locks.rw_lock("ledger");
/// let postings = (ledger.read().await?, ledger.read().await?);
/// assert!(ledger.try_write().await.is_err());
///
/// drop(postings);
/// let closing = ledger.write().await?;
/// # Ok(()) }
/// ```
///
/// Its calls fail, and are cancel-safe, like those of [`Locks`].
#[derive(Clone, Debug)]
pub struct RwLock(Result<Parts>);

#[derive(Clone, Debug)]
struct Parts {
    line: Line,
    /// What a writer takes, in byte order.
    all: Vec<Name>,
}

impl RwLock {
    /// The most readers at a time. Further ones wait.
    pub const MAX_READERS: usize = 32;

    pub(super) fn new(locks: &Locks, name: &str) -> Self {
        Self(Name::picked(name).and_then(|name| {
            let line =
                Line::new(locks, &name, Part::RwLine, (0..Self::MAX_READERS).map(Part::Seat))?;
            let all =
                [Part::Exclusive.name(&name)?].into_iter().chain(line.seats.clone()).collect();
            Ok(Parts { line, all })
        }))
    }

    /// Waits to read.
    pub async fn read(&self) -> Result<Guard> {
        self.parts()?.line.take_one(Wait::Forever).await
    }

    /// Reads if no writer has the lock or is first in line, and there is room for a reader.
    pub async fn try_read(&self) -> Result<Guard> {
        self.read_timeout(Duration::ZERO).await
    }

    /// Waits at most `timeout` to read; see [`Locks::lock_timeout`].
    pub async fn read_timeout(&self, timeout: Duration) -> Result<Guard> {
        self.parts()?.line.take_one(Wait::at_most(timeout)).await
    }

    /// Waits to write.
    pub async fn write(&self) -> Result<GuardSet> {
        self.take_all(Wait::Forever).await
    }

    /// Writes if no one holds the lock or waits for it.
    pub async fn try_write(&self) -> Result<GuardSet> {
        self.take_all(Wait::No).await
    }

    /// Waits at most `timeout` to write; see [`Locks::lock_timeout`].
    pub async fn write_timeout(&self, timeout: Duration) -> Result<GuardSet> {
        self.take_all(Wait::at_most(timeout)).await
    }

    async fn take_all(&self, wait: Wait) -> Result<GuardSet> {
        let Parts { line, all } = self.parts()?;
        let taken = async {
            let (_front, left) = line.reach_front(wait).await?;
            line.locks.take(all, left).await
        };
        taken.await.map_err(|error| line.explain(error, wait))
    }

    fn parts(&self) -> Result<&Parts> {
        self.0.as_ref().map_err(Error::clone)
    }
}
