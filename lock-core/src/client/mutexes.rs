use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use crate::Name;

/// In-process mutexes by name, which take up room only while in use.
#[derive(Default)]
pub(crate) struct NameMutexes(Mutex<BTreeMap<Name, NameMutex>>);

#[derive(Default)]
struct NameMutex {
    mutex: Arc<AsyncMutex<()>>,
    users: usize,
}

impl NameMutexes {
    pub async fn lock(&self, name: &Name) -> NameGuard<'_> {
        let mutex = {
            let mut mutexes = self.0.lock();
            let named = mutexes.entry(name.clone()).or_default();
            named.users += 1;
            named.mutex.clone()
        };
        // Made before the wait, so that a cancelled caller is counted out too.
        let mut guard = NameGuard { mutexes: self, name: name.clone(), held: None };
        guard.held = Some(mutex.lock_owned().await);
        guard
    }
}

pub(crate) struct NameGuard<'a> {
    mutexes: &'a NameMutexes,
    name: Name,
    held: Option<OwnedMutexGuard<()>>,
}

impl Drop for NameGuard<'_> {
    fn drop(&mut self) {
        let mut mutexes = self.mutexes.0.lock();
        if let Some(named) = mutexes.get_mut(&self.name) {
            named.users -= 1;
            if named.users == 0 {
                mutexes.remove(&self.name);
            }
        }
    }
}
