//! Passes each step on to a store of some kind.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use lock_core::{Finding, Name, Namespace};

use super::{AnyConnection, AnyDb};
use crate::storage::{Access, Move, Open, Protection, Storage, Watch};
use crate::{Database, Fence, Isolation, Job, Result, Token};

pub(super) struct Erased<T>(pub T);

pub(super) fn storage<DB: Database>(storage: Arc<dyn Storage<DB>>) -> Arc<dyn Storage<AnyDb>> {
    Arc::new(Erased(storage))
}

#[async_trait]
impl<DB: Database> Storage<AnyDb> for Erased<Arc<dyn Storage<DB>>> {
    async fn advance(&self, space: &Namespace, moves: &[Move], wait: bool) -> Result<Vec<Fence>> {
        self.0.advance(space, moves, wait).await
    }

    async fn evict(&self, namespace: &Namespace, blocked: &Move) -> Result<bool> {
        self.0.evict(namespace, blocked).await
    }

    fn can_evict(&self) -> bool {
        self.0.can_evict()
    }

    fn max_names(&self) -> usize {
        self.0.max_names()
    }

    async fn begin(
        &self,
        tokens: &[Token],
        isolation: Option<Isolation>,
    ) -> Result<Option<Box<dyn Open<AnyDb>>>> {
        self.enter(Access::new(tokens, isolation)).await
    }

    async fn enter(&self, access: Access<'_>) -> Result<Option<Box<dyn Open<AnyDb>>>> {
        let open = self.0.enter(access).await?;
        Ok(open.map(|open| Box::new(AnyConnection(Box::new(Erased(open)))) as _))
    }

    fn admission(&self, access: Access<'_>) -> Result<String> {
        self.0.admission(access)
    }

    async fn fences(&self, namespace: &Namespace, names: &[Name]) -> Result<Vec<Fence>> {
        self.0.fences(namespace, names).await
    }

    async fn highest(&self, namespace: &Namespace) -> Result<(Option<Name>, i64)> {
        self.0.highest(namespace).await
    }

    async fn is_used(&self, namespace: &Namespace) -> Result<bool> {
        self.0.is_used(namespace).await
    }

    async fn prune(&self, namespace: &Namespace, horizon: i64) -> Result<u64> {
        self.0.prune(namespace, horizon).await
    }

    async fn erase(&self, namespace: &Namespace) -> Result<()> {
        self.0.erase(namespace).await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.0.check().await
    }

    async fn protect(&self, protection: Protection<'_>) -> Result<String> {
        self.0.protect(protection).await
    }

    async fn unprotect(&self, table: &str) -> Result<bool> {
        self.0.unprotect(table).await
    }

    async fn has_job(&self, job: &Job) -> Result<bool> {
        self.0.has_job(job).await
    }
}

/// [`Open`], less what names the driver's connection.
#[async_trait]
pub(super) trait AnyOpen: Any + Send {
    async fn prepare(&mut self) -> Result<()>;
    async fn commit(self: Box<Self>) -> Result<()>;
    async fn rollback(self: Box<Self>) -> Result<()>;
    fn watch(&mut self) -> Option<Watch>;
    async fn has_job(&mut self, job: &Job) -> Result<bool>;
    async fn add_job(&mut self, job: &Job, number: i64) -> Result<()>;
}

#[async_trait]
impl<DB: Database> AnyOpen for Erased<Box<dyn Open<DB>>> {
    async fn prepare(&mut self) -> Result<()> {
        self.0.prepare().await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.0.commit().await
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        self.0.rollback().await
    }

    fn watch(&mut self) -> Option<Watch> {
        self.0.watch()
    }

    async fn has_job(&mut self, job: &Job) -> Result<bool> {
        self.0.has_job(job).await
    }

    async fn add_job(&mut self, job: &Job, number: i64) -> Result<()> {
        self.0.add_job(job, number).await
    }
}

#[async_trait]
impl Open<AnyDb> for AnyConnection {
    fn connection(&self) -> &Self {
        self
    }

    fn connection_mut(&mut self) -> &mut Self {
        self
    }

    async fn prepare(&mut self) -> Result<()> {
        self.0.prepare().await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.0.commit().await
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        self.0.rollback().await
    }

    fn watch(&mut self) -> Option<Watch> {
        self.0.watch()
    }

    async fn has_job(&mut self, job: &Job) -> Result<bool> {
        self.0.has_job(job).await
    }

    async fn add_job(&mut self, job: &Job, number: i64) -> Result<()> {
        self.0.add_job(job, number).await
    }
}
