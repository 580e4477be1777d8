//! The memory lock service as one server, with notifications that cross the network.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use lock_core::backend::{Backend, Entry, Lease, Notifier, Scope, Terms};
use lock_core::runtime::Runtime;
use lock_core::{GrantId, Memory, Namespace, Result, Source};
use parking_lot::Mutex;

use crate::link::Link;
use crate::process::Process;
use crate::schedule::Step;
use crate::world::World;

pub struct LockService {
    memory: Memory,
    pub backend: Arc<dyn Backend>,
    leases: Mutex<Vec<Arc<dyn Lease>>>,
    first_notifier: OnceLock<Notifier>,
    /// Whom to tell about each entry.
    owners: Mutex<BTreeMap<GrantId, (Process, Notifier)>>,
    /// The entries after the previous request.
    known: Mutex<Vec<Entry>>,
}

impl LockService {
    pub async fn new() -> Self {
        let memory = Memory::new();
        let backend = memory.clone().into_backend(Namespace::default()).await;
        Self {
            memory,
            backend: backend.expect("memory needs no connection"),
            leases: Mutex::default(),
            first_notifier: OnceLock::new(),
            owners: Mutex::default(),
            known: Mutex::default(),
        }
    }

    /// `Memory` notifies by a direct call, which cannot be lost. So all its news goes to the run's
    /// first lease, which ignores that of others, and [`publish`](Self::publish) sends it anew.
    pub async fn open(&self, mut terms: Terms) -> Result<Arc<dyn Lease>> {
        terms.notifier = self.first_notifier.get_or_init(|| terms.notifier.clone()).clone();
        let lease: Arc<dyn Lease> = self.backend.open(terms).await?.into();
        self.leases.lock().push(lease.clone());
        Ok(lease)
    }

    pub fn subscribe(&self, grant: GrantId, process: &Process, notifier: &Notifier) {
        self.owners.lock().insert(grant, (process.clone(), notifier.clone()));
    }

    pub fn unsubscribe(&self, grant: GrantId) {
        self.owners.lock().remove(&grant);
    }

    pub fn is_wanted(&self, grant: GrantId) -> bool {
        self.owners.lock().contains_key(&grant)
    }

    /// Tells the owners of the entries that were promoted or removed since the last call.
    pub async fn publish(&self, world: &Arc<World>) {
        let entries = self.entries().await;
        world.observer.lock().compare_with_server(&entries);
        let mut known = self.known.lock();
        for before in known.iter() {
            match entries.iter().find(|entry| entry.grant == before.grant) {
                Some(entry) if entry.holds == before.holds => {}
                entry => self.notify(world, before.grant, entry.and_then(|entry| entry.number)),
            }
        }
        *known = entries;
    }

    fn notify(&self, world: &Arc<World>, grant: GrantId, number: Option<i64>) {
        let Some((process, notifier)) = self.owners.lock().get(&grant).cloned() else { return };
        // Some back ends push the grant itself, and others only a hint.
        let number = number.filter(|_| world.draw(2) == 0);
        let link = Link { world: world.clone(), process: process.clone() };
        process.spawn(Box::pin(async move {
            match (link.pass(Step::Notify).await, number) {
                (false, _) => {}
                (true, Some(number)) => notifier.granted(grant, number),
                (true, None) => notifier.wake(grant),
            }
        }));
    }

    pub async fn entries(&self) -> Vec<Entry> {
        self.backend.inspect(Scope::Prefix("")).await.expect("memory always answers")
    }

    pub async fn issued(&self) -> i64 {
        self.backend.watermark().await.expect("memory always answers")
    }

    pub fn rewind(&self, steps: u32) {
        self.memory.rewind(steps);
    }

    pub async fn end_every_lease(&self) {
        let leases = std::mem::take(&mut *self.leases.lock());
        for lease in leases {
            lease.close().await.expect("memory always answers");
        }
    }
}
