use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use crate::Name;

/// In-process mutexes by name, which take up room only while in use.
#[derive(Default)]
pub(crate) struct Gates(Mutex<BTreeMap<Name, Gate>>);

#[derive(Default)]
struct Gate {
    mutex: Arc<AsyncMutex<()>>,
    users: usize,
}

impl Gates {
    pub async fn enter(&self, name: &Name) -> Pass<'_> {
        let mutex = {
            let mut gates = self.0.lock();
            let gate = gates.entry(name.clone()).or_default();
            gate.users += 1;
            gate.mutex.clone()
        };
        // Made before the wait, so that a cancelled caller is counted out too.
        let mut pass = Pass { gates: self, name: name.clone(), held: None };
        pass.held = Some(mutex.lock_owned().await);
        pass
    }
}

pub(crate) struct Pass<'a> {
    gates: &'a Gates,
    name: Name,
    held: Option<OwnedMutexGuard<()>>,
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let mut gates = self.gates.0.lock();
        if let Some(gate) = gates.get_mut(&self.name) {
            gate.users -= 1;
            if gate.users == 0 {
                gates.remove(&self.name);
            }
        }
    }
}
