//! Election, semaphore and read-write lock. They are made of plain locks, so every back end has
//! them and none knows of them.

mod election;
mod line;
pub(crate) mod part;
mod rw_lock;
mod semaphore;

pub use self::election::{Election, Leader};
pub use self::part::{Kind, Role};
pub use self::rw_lock::RwLock;
pub use self::semaphore::Semaphore;
use crate::Locks;

impl Locks {
    /// The election of this name.
    pub fn election(&self, name: impl AsRef<str>) -> Election {
        Election::new(self, name.as_ref())
    }

    /// The semaphore of this name, with 1 to [`Semaphore::MAX_PERMITS`] permits. A bad name or
    /// number makes its calls fail as [`Invalid`](crate::ErrorKind::Invalid).
    pub fn semaphore(&self, name: impl AsRef<str>, permits: usize) -> Semaphore {
        Semaphore::new(self, name.as_ref(), permits)
    }

    /// The read-write lock of this name. A bad name makes its calls fail as
    /// [`Invalid`](crate::ErrorKind::Invalid).
    pub fn rw_lock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock::new(self, name.as_ref())
    }
}
