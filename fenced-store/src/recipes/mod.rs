//! The recipes of `lock-core`, with each grant claimed.

mod election;
mod rw_lock;
mod semaphore;

use lock_core::GuardSet;

pub use self::election::Election;
pub use self::rw_lock::RwLock;
pub use self::semaphore::Semaphore;
use crate::{Database, Error, ErrorKind, Fenced, Held, Result};

impl<DB: Database> Fenced<DB> {
    /// The election of this name.
    pub fn election(&self, name: impl AsRef<str>) -> Election<DB> {
        Election { fenced: self.clone(), election: self.locks().election(name) }
    }

    /// The semaphore of this name, with 1 to 256 permits. A bad name or number makes its calls fail
    /// as [`Invalid`](ErrorKind::Invalid).
    pub fn semaphore(&self, name: impl AsRef<str>, permits: usize) -> Semaphore<DB> {
        Semaphore { fenced: self.clone(), semaphore: self.locks().semaphore(name, permits) }
    }

    /// The read-write lock of this name. A bad name makes its calls fail as
    /// [`Invalid`](ErrorKind::Invalid).
    pub fn rw_lock(&self, name: impl AsRef<str>) -> RwLock<DB> {
        RwLock { fenced: self.clone(), lock: self.locks().rw_lock(name) }
    }

    /// [`Admin::break_lock`](crate::Admin::break_lock) finds a recipe's holders by their entries
    /// and their fences. One that is paused before its claim, and loses its lease, has neither. So
    /// it must not go on when it wakes.
    async fn hold_part(&self, guards: impl Into<GuardSet>) -> Result<Held<DB>> {
        let held = self.claim_locked(guards.into()).await?;
        if held.is_held() {
            return Ok(held);
        }
        let name = held.tokens()[0].name();
        Err(Error::new(ErrorKind::Stale, format!("{name:?} was lost before it was claimed")))
    }
}
