//! Locks inside one process.

mod queues;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use self::queues::Queues;
use super::{Backend, Entry, Lease, LeaseResult, Limits, Op, Reply, Scope, Terms};
use crate::{Error, Finding, GrantId, Name, Namespace, Result, Source};

/// A lock service inside this process, for unit tests. It runs on tokio's clock, so a paused test
/// can skip past any lease.
///
/// Clients that connect to clones of one `Memory` share their locks, whereas each connection to
/// `memory://` gets a service of its own.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> lock_core::Result<()> {
/// use lock_core::{Locks, Memory};
///
/// let service = Memory::new();
/// let locks = Locks::connect(service.clone()).await?;
/// let guard = locks.lock("report").await?;
///
/// service.expire("report");
/// guard.lost().await;
/// assert!(!guard.is_held());
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<std::collections::BTreeMap<Namespace, Queues>>>);

impl Memory {
    /// A service with no locks, whose tokens start at 1.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the current grants of `name` in every namespace, as if their holders had been paused
    /// past their leases. The next waiter gets the lock.
    pub fn expire(&self, name: &str) {
        if let Ok(name) = Name::new(name) {
            for name in name.parts().iter().chain([&name]) {
                self.0.lock().values_mut().for_each(|queues| queues.expire(name));
            }
        }
    }

    /// Sets the issuer back by `steps`, as a restore from backup would: later tokens repeat.
    pub fn rewind(&self, steps: u32) {
        for queues in self.0.lock().values_mut() {
            queues.issued = (queues.issued - i64::from(steps)).max(0);
        }
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}

impl Source for Memory {
    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(MemoryBackend { service: self, namespace }))
    }
}

#[derive(Clone)]
struct MemoryBackend {
    service: Memory,
    namespace: Namespace,
}

impl MemoryBackend {
    /// The namespace's queues, rid of expired leases.
    fn queues(&self) -> MappedMutexGuard<'_, Queues> {
        MutexGuard::map(self.service.0.lock(), |namespaces| {
            let queues = namespaces.entry(self.namespace.clone()).or_default();
            queues.sweep();
            queues
        })
    }
}

#[async_trait]
impl Backend for MemoryBackend {
    async fn open(&self, terms: Terms) -> Result<Box<dyn Lease>> {
        let lease = MemoryLease { backend: self.clone(), id: terms.id, ttl: terms.ttl };
        self.queues().open(terms);
        Ok(Box::new(lease))
    }

    async fn inspect(&self, scope: Scope<'_>) -> Result<Vec<Entry>> {
        Ok(self.queues().inspect(scope))
    }

    async fn remove(&self, name: &Name, grant: GrantId) -> Result<bool> {
        Ok(self.queues().evict(name, grant))
    }

    async fn watermark(&self) -> Result<i64> {
        Ok(self.queues().issued)
    }

    async fn raise(&self, floor: i64) -> Result<()> {
        let mut queues = self.queues();
        queues.issued = queues.issued.max(floor);
        Ok(())
    }

    async fn erase(&self) -> Result<()> {
        self.service.0.lock().remove(&self.namespace);
        Ok(())
    }

    async fn watch(&self, _: Scope<'_>, changed: &(dyn Fn() + Sync)) -> Result<()> {
        let mut changes = self.queues().changes.subscribe();
        loop {
            changed();
            changes.changed().await.map_err(|_| Error::unavailable("the namespace was erased"))?;
        }
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        Ok(vec![Finding::warning(
            "durability",
            "memory locks exclude nobody outside this process, and their tokens restart with it",
            "use them in tests only",
        )])
    }
}

struct MemoryLease {
    backend: MemoryBackend,
    id: u128,
    ttl: Duration,
}

#[async_trait]
impl Lease for MemoryLease {
    fn ttl(&self) -> Duration {
        self.ttl
    }

    fn limits(&self) -> Limits {
        Limits::new(1024, 2).gathering()
    }

    async fn renew(&self) -> LeaseResult<()> {
        self.backend.queues().renew(self.id)
    }

    async fn exchange(&self, ops: &[Op]) -> LeaseResult<Vec<Reply>> {
        let mut queues = self.backend.queues();
        ops.iter().map(|op| queues.apply(self.id, op)).collect()
    }

    async fn entries(&self) -> LeaseResult<Vec<(Name, GrantId)>> {
        self.backend.queues().entries(self.id)
    }

    async fn wanted(&self, held: &[(Name, GrantId)]) -> LeaseResult<Option<Vec<GrantId>>> {
        let queues = self.backend.queues();
        Ok(Some(held.iter().filter(|(name, _)| queues.has_waiter(name)).map(|it| it.1).collect()))
    }

    async fn close(&self) -> LeaseResult<()> {
        self.backend.queues().close(self.id);
        Ok(())
    }
}
