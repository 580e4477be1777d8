//! The lock service as one client sees it: each request crosses that client's [`Link`].

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use lock_core::backend::{
    self, Backend, Entry, Lease, LeaseError, LeaseResult, Limits, Notifier, Op, Reply, Scope, Terms,
};
use lock_core::{ErrorKind, Finding, GrantId, Name, Namespace, Result, Source};

use crate::link::Link;
use crate::observer::Seen;
use crate::schedule::Step;
use crate::world::World;

#[derive(Clone)]
pub struct RemoteLocks(pub Link);

impl RemoteLocks {
    async fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        step: Step,
        request: impl FnOnce(Arc<World>) -> F,
    ) -> Result<T> {
        let world = self.0.world.clone();
        let request = request(world.clone());
        let served = async move {
            let reply = request.await;
            world.locks.publish(&world).await;
            reply
        };
        self.0.call(step, served).await
    }

    /// A call on a lease. The network's failures say nothing of the lease.
    async fn call_lease<T: Send + 'static, F: Future<Output = LeaseResult<T>> + Send + 'static>(
        &self,
        step: Step,
        request: impl FnOnce(Arc<World>) -> F,
    ) -> LeaseResult<T> {
        self.call(step, |world| request(world).map(Ok)).await?
    }
}

impl Source for RemoteLocks {
    async fn into_backend(self, _: Namespace) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(self))
    }
}

#[async_trait]
impl Backend for RemoteLocks {
    async fn open(&self, terms: Terms) -> Result<Box<dyn Lease>> {
        let notifier = terms.notifier.clone();
        let lease = self.call(Step::Open, async |world| world.locks.open(terms).await).await?;
        Ok(Box::new(RemoteLease { locks: self.clone(), lease, notifier }))
    }

    async fn inspect(&self, scope: Scope<'_>) -> Result<Vec<Entry>> {
        let all = self.call(Step::Inspect, async |world| Ok(world.locks.entries().await)).await?;
        Ok(all.into_iter().filter(|entry| scope.covers(&entry.name)).collect())
    }

    async fn remove(&self, name: &Name, grant: GrantId) -> Result<bool> {
        let name = name.clone();
        self.call(Step::Remove, |world| async move {
            world.observer.lock().broken(grant);
            world.locks.backend.remove(&name, grant).await
        })
        .await
    }

    async fn watermark(&self) -> Result<i64> {
        self.call(Step::Watermark, async |world| Ok(world.locks.issued().await)).await
    }

    async fn raise(&self, floor: i64) -> Result<()> {
        self.call(Step::Raise, |world| async move { world.locks.backend.raise(floor).await }).await
    }

    async fn erase(&self) -> Result<()> {
        self.0.world.locks.backend.erase().await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.0.world.locks.backend.check().await
    }
}

struct RemoteLease {
    locks: RemoteLocks,
    lease: Arc<dyn Lease>,
    notifier: Notifier,
}

#[async_trait]
impl Lease for RemoteLease {
    fn ttl(&self) -> Duration {
        self.lease.ttl()
    }

    fn limits(&self) -> Limits {
        self.lease.limits()
    }

    async fn renew(&self) -> LeaseResult<()> {
        let lease = self.lease.clone();
        self.locks.call_lease(Step::Renew, |_| async move { lease.renew().await }).await
    }

    async fn exchange(&self, ops: &[Op]) -> LeaseResult<Vec<Reply>> {
        let Link { world, process } = &self.locks.0;
        for op in ops {
            match op.action {
                backend::Action::Release => world.locks.unsubscribe(op.grant),
                _ => world.locks.subscribe(op.grant, process, &self.notifier),
            }
        }
        let step = match ops[0].action {
            backend::Action::Join => Step::Join,
            backend::Action::Try => Step::Try,
            backend::Action::Check => Step::Check,
            backend::Action::Release => Step::Release,
            unknown => panic!("no step stands for {unknown:?}"),
        };
        let (lease, sent) = (self.lease.clone(), ops.to_vec());
        match self.locks.call_lease(step, |_| async move { lease.exchange(&sent).await }).await {
            Err(LeaseError::Failed(error)) if error.kind() == ErrorKind::Busy => {
                Ok(vec![Reply::Again; ops.len()])
            }
            replies => replies,
        }
    }

    async fn entries(&self) -> LeaseResult<Vec<(Name, GrantId)>> {
        let lease = self.lease.clone();
        self.locks
            .call_lease(Step::Entries, |world| async move {
                let entries = lease.entries().await?;
                if entries.iter().any(|(_, grant)| !world.locks.is_wanted(*grant)) {
                    world.saw(Seen::AbandonedEntryListed);
                }
                Ok(entries)
            })
            .await
    }

    async fn wanted(&self, held: &[(Name, GrantId)]) -> LeaseResult<Option<Vec<GrantId>>> {
        let (lease, held) = (self.lease.clone(), held.to_vec());
        let ask = |world: Arc<World>| async move {
            let wanted = lease.wanted(&held).await?;
            world.observer.lock().wanted(wanted.iter().flatten());
            Ok(wanted)
        };
        self.locks.call_lease(Step::Wanted, ask).await
    }

    async fn close(&self) -> LeaseResult<()> {
        let lease = self.lease.clone();
        self.locks.call_lease(Step::Close, |_| async move { lease.close().await }).await
    }
}
