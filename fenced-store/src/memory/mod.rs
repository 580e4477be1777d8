//! A store inside one process.

mod connection;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use lock_core::{Finding, Name, Namespace};
use parking_lot::Mutex;

pub use self::connection::MemoryConnection;
use crate::storage::{Access, Move, Open, Storage};
use crate::{Database, Fence, Isolation, Result, Source, Token};

/// A guarded map from strings to integers, for unit tests. Clones share their contents.
#[derive(Clone, Default)]
pub struct MemoryDb(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Shared with the reads that are open, and copied when it changes under one.
    values: Arc<BTreeMap<String, i64>>,
    namespaces: BTreeMap<Namespace, Fences>,
    /// The open transactions. Each keeps the fences of its tokens from moving.
    open: BTreeMap<u64, Vec<Token>>,
    begun: u64,
    faults: VecDeque<Fault>,
}

/// What a test can make a commit meet. See [`MemoryDb::inject`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Its claim goes stale just before, so that nothing is written then or later.
    Stale,
    /// The database gives up on the transaction, as in a deadlock.
    Conflict,
    /// It takes effect, and fails as [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
    UnknownCommitted,
    /// It has no effect, and fails in the same way.
    UnknownRolledBack,
}

#[derive(Default)]
struct Fences {
    floor: i64,
    rows: BTreeMap<Name, Fence>,
}

impl State {
    fn fence(&self, namespace: &Namespace, name: &Name) -> Fence {
        let Some(fences) = self.namespaces.get(namespace) else { return Fence::default() };
        fences.rows.get(name).copied().unwrap_or(Fence { number: fences.floor, grant: None })
    }

    /// The transaction that is open on a fence.
    fn user(&self, namespace: &Namespace, name: &Name) -> Option<u64> {
        let uses = |token: &Token| token.namespace() == namespace && token.name() == name;
        self.open.iter().find(|(_, tokens)| tokens.iter().any(uses)).map(|(id, _)| *id)
    }

    fn wants_to_move(&self, namespace: &Namespace, Move { name, to }: &Move) -> bool {
        let fence = self.fence(namespace, name);
        fence != *to && fence.admits(*to)
    }

    fn make(&mut self, namespace: &Namespace, Move { name, to }: &Move) {
        self.namespaces.entry(namespace.clone()).or_default().rows.insert(name.clone(), *to);
    }
}

impl MemoryDb {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a committed value, outside any guard.
    pub fn get(&self, key: &str) -> Option<i64> {
        self.0.lock().values.get(key).copied()
    }

    /// Writes a value outside any guard, to set a test up.
    pub fn set(&self, key: impl Into<String>, value: i64) {
        Arc::make_mut(&mut self.0.lock().values).insert(key.into(), value);
    }

    /// Makes the next commit meet `fault`. Several are met in order, one by each commit.
    pub fn inject(&self, fault: Fault) {
        self.0.lock().faults.push_back(fault);
    }

    /// Every committed value.
    pub fn snapshot(&self) -> BTreeMap<String, i64> {
        BTreeMap::clone(&self.0.lock().values)
    }
}

impl fmt::Debug for MemoryDb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryDb").finish_non_exhaustive()
    }
}

impl Database for MemoryDb {
    type Connection = MemoryConnection;
}

impl Source for MemoryDb {
    type Database = Self;

    async fn into_storage(self) -> Result<Arc<dyn Storage<Self>>> {
        Ok(Arc::new(self))
    }
}

#[async_trait]
impl Storage<MemoryDb> for MemoryDb {
    async fn advance(&self, namespace: &Namespace, moves: &[Move], _: bool) -> Result<Vec<Fence>> {
        let mut state = self.0.lock();
        for step in moves {
            if state.wants_to_move(namespace, step) && state.user(namespace, &step.name).is_none() {
                state.make(namespace, step);
            }
        }
        Ok(moves.iter().map(|step| state.fence(namespace, &step.name)).collect())
    }

    async fn evict(&self, namespace: &Namespace, blocked: &Move) -> Result<bool> {
        let mut state = self.0.lock();
        let victim = state
            .user(namespace, &blocked.name)
            .filter(|_| state.wants_to_move(namespace, blocked));
        let Some(victim) = victim else { return Ok(false) };
        state.open.remove(&victim);
        state.make(namespace, blocked);
        Ok(true)
    }

    async fn begin(
        &self,
        tokens: &[Token],
        isolation: Option<Isolation>,
    ) -> Result<Option<Box<dyn Open<Self>>>> {
        self.enter(Access::new(tokens, isolation)).await
    }

    async fn enter(&self, access: Access<'_>) -> Result<Option<Box<dyn Open<Self>>>> {
        let Access { tokens, read_only, .. } = access;
        let mut state = self.0.lock();
        let may_enter = |token: &Token| {
            state.fence(token.namespace(), token.name()) == Fence::of(token)
                && (read_only || state.user(token.namespace(), token.name()).is_none())
        };
        if !tokens.iter().all(may_enter) {
            return Ok(None);
        }
        state.begun += 1;
        let (id, snapshot) = (state.begun, read_only.then(|| state.values.clone()));
        if !read_only {
            state.open.insert(id, tokens.to_vec());
        }
        let writes = BTreeMap::new();
        Ok(Some(Box::new(MemoryConnection { db: self.clone(), id, snapshot, writes })))
    }

    async fn fences(&self, namespace: &Namespace, names: &[Name]) -> Result<Vec<Fence>> {
        let state = self.0.lock();
        Ok(names.iter().map(|name| state.fence(namespace, name)).collect())
    }

    async fn highest(&self, namespace: &Namespace) -> Result<(Option<Name>, i64)> {
        let state = self.0.lock();
        let Some(Fences { floor, rows }) = state.namespaces.get(namespace) else {
            return Ok((None, 0));
        };
        let above = rows.iter().filter(|(_, fence)| fence.number > *floor);
        let highest = above.max_by_key(|(_, fence)| fence.number);
        Ok(highest.map_or((None, *floor), |(name, fence)| (Some(name.clone()), fence.number)))
    }

    async fn prune(&self, namespace: &Namespace, horizon: i64) -> Result<u64> {
        let mut state = self.0.lock();
        let Some(mut fences) = state.namespaces.remove(namespace) else { return Ok(0) };
        let idle = |name: &Name, fence: &mut Fence| {
            fence.number <= horizon && state.user(namespace, name).is_none()
        };
        let pruned: Vec<_> =
            fences.rows.extract_if(.., idle).map(|(_, fence)| fence.number).collect();
        fences.floor = pruned.iter().copied().fold(fences.floor, i64::max);
        state.namespaces.insert(namespace.clone(), fences);
        Ok(pruned.len() as u64)
    }

    async fn erase(&self, namespace: &Namespace) -> Result<()> {
        self.0.lock().namespaces.remove(namespace);
        Ok(())
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        Ok(vec![Finding::warning(
            "durability",
            "a memory store ends with its process",
            "use it in tests only",
        )])
    }
}
