use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Fault, MemoryDb};
use crate::storage::{Move, Open};
use crate::{Error, ErrorKind, Result};

/// A transaction's view of a [`MemoryDb`]: what is committed, under its own writes.
pub struct MemoryConnection {
    pub(super) db: MemoryDb,
    pub(super) id: u64,
    /// For a read: the values as they were when it was admitted.
    pub(super) snapshot: Option<Arc<BTreeMap<String, i64>>>,
    pub(super) writes: BTreeMap<String, i64>,
}

impl MemoryConnection {
    /// Reads a value.
    pub fn get(&self, key: &str) -> Option<i64> {
        match &self.snapshot {
            Some(snapshot) => snapshot.get(key).copied(),
            None => self.writes.get(key).copied().or_else(|| self.db.get(key)),
        }
    }

    /// Writes a value, which others see once the transaction commits. In a
    /// [`Read`](crate::Read) it has no effect.
    pub fn set(&mut self, key: impl Into<String>, value: i64) {
        self.writes.insert(key.into(), value);
    }
}

#[async_trait]
impl Open<MemoryDb> for MemoryConnection {
    fn connection(&self) -> &Self {
        self
    }

    fn connection_mut(&mut self) -> &mut Self {
        self
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        let writes = std::mem::take(&mut self.writes);
        let mut state = self.db.0.lock();
        let evicted = || Error::unavailable("the transaction was evicted");
        let tokens = state.open.remove(&self.id).ok_or_else(evicted)?;
        let fault = state.faults.pop_front();
        if matches!(fault, None | Some(Fault::UnknownCommitted)) {
            Arc::make_mut(&mut state.values).extend(writes);
        }
        match fault {
            None => Ok(()),
            Some(Fault::Stale) => {
                for token in tokens {
                    state.make(token.namespace(), &Move::revoking(token.name(), token.number()));
                }
                Err(evicted())
            }
            Some(Fault::Conflict) => Err(Error::new(ErrorKind::Conflict, "an injected conflict")),
            Some(Fault::UnknownCommitted | Fault::UnknownRolledBack) => {
                Err(Error::new(ErrorKind::OutcomeUnknown, "the commit's reply was lost on request"))
            }
        }
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

impl Drop for MemoryConnection {
    fn drop(&mut self) {
        self.db.0.lock().open.remove(&self.id);
    }
}

impl fmt::Debug for MemoryConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryConnection").field("writes", &self.writes).finish_non_exhaustive()
    }
}
