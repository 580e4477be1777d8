//! An [`Atomic`] store as a [`Storage`].

use std::sync::Arc;

use async_trait::async_trait;
use lock_core::runtime::{self, Runtime};
use lock_core::{Finding, Name, Namespace};

use super::{Atomic, Session};
use crate::storage::{Access, Move, Open, Storage};
use crate::{Database, Error, ErrorKind, Fence, Isolation, Job, Result, Token};

type Connection<S> = <<S as Atomic>::Database as Database>::Connection;

pub(crate) fn storage<S: Atomic>(store: Arc<S>) -> Arc<dyn Storage<S::Database>> {
    Arc::new(Buffered { store, runtime: runtime::tokio() })
}

struct Buffered<S> {
    store: Arc<S>,
    runtime: Arc<dyn Runtime>,
}

impl<S> Buffered<S> {
    fn commit_id(&self) -> u64 {
        (self.runtime.random() as u64).max(1)
    }
}

#[async_trait]
impl<S: Atomic> Storage<S::Database> for Buffered<S> {
    async fn advance(&self, namespace: &Namespace, moves: &[Move], _: bool) -> Result<Vec<Fence>> {
        self.store.advance(namespace, moves).await
    }

    async fn evict(&self, _: &Namespace, _: &Move) -> Result<bool> {
        Ok(false)
    }

    fn max_names(&self) -> usize {
        S::MAX_NAMES
    }

    async fn begin(
        &self,
        tokens: &[Token],
        isolation: Option<Isolation>,
    ) -> Result<Option<Box<dyn Open<S::Database>>>> {
        self.enter(Access::new(tokens, isolation)).await
    }

    /// Every transaction is serializable, whatever it asks for.
    async fn enter(&self, access: Access<'_>) -> Result<Option<Box<dyn Open<S::Database>>>> {
        let (count, most) = (S::count_names(access.tokens), S::MAX_NAMES);
        if !(1..=most).contains(&count) {
            return Err(Error::invalid(format!(
                "the claim has {count} lock names, and a read or a transaction on this kind of \
                 store covers {most} at most: put the data under fewer names"
            )));
        }
        if !access.read_only && access.is_unsettled() {
            Session::new(self.store.clone(), access).settle(self.commit_id()).await?;
        }
        let mut session = Session::new(self.store.clone(), access);
        session.journal.checks_later();
        S::begin(&mut session).await?;
        Ok(Some(Box::new(Opened::<S> { connection: session.into(), id: self.commit_id() })))
    }

    async fn fences(&self, namespace: &Namespace, names: &[Name]) -> Result<Vec<Fence>> {
        let records = self.store.records(namespace, names).await?;
        Ok(records.into_iter().map(|record| record.fence).collect())
    }

    async fn highest(&self, namespace: &Namespace) -> Result<(Option<Name>, i64)> {
        self.store.highest(namespace).await
    }

    async fn is_used(&self, namespace: &Namespace) -> Result<bool> {
        self.store.is_used(namespace).await
    }

    async fn prune(&self, namespace: &Namespace, horizon: i64) -> Result<u64> {
        self.store.prune(namespace, horizon).await
    }

    async fn erase(&self, namespace: &Namespace) -> Result<()> {
        self.store.erase(namespace).await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.store.check().await
    }

    async fn has_job(&self, job: &Job) -> Result<bool> {
        Ok(self.store.has_job(job, &[]).await?.1)
    }
}

struct Opened<S: Atomic> {
    connection: Connection<S>,
    id: u64,
}

impl<S: Atomic> Opened<S> {
    fn session(&mut self) -> &mut Session<S> {
        self.connection.as_mut()
    }
}

#[async_trait]
impl<S: Atomic> Open<S::Database> for Opened<S> {
    fn connection(&self) -> &Connection<S> {
        &self.connection
    }

    fn connection_mut(&mut self) -> &mut Connection<S> {
        &mut self.connection
    }

    async fn prepare(&mut self) -> Result<()> {
        let Session { store, buffer, .. } = self.session();
        store.prepare(buffer).await
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        // A store that wraps this one may not have passed that call on.
        self.prepare().await?;
        let id = self.id;
        let committed = self.session().commit(id).await;
        if committed.as_ref().is_err_and(|error| error.kind() != ErrorKind::OutcomeUnknown) {
            self.rollback().await?;
        }
        committed
    }

    async fn rollback(mut self: Box<Self>) -> Result<()> {
        let Session { store, buffer, .. } = self.session();
        store.discard(std::mem::take(buffer)).await;
        Ok(())
    }

    async fn has_job(&mut self, job: &Job) -> Result<bool> {
        self.session().has_job(job).await
    }

    async fn add_job(&mut self, job: &Job, number: i64) -> Result<()> {
        self.session().jobs.push((job.clone(), number));
        Ok(())
    }
}
