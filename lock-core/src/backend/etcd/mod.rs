//! Locks on etcd: one key per entry, on a lease of the client's, queued by create revision.
//!
//! Joining a queue creates a key and counts the keys of that name in one transaction. A waiter
//! is granted when its watch has reported all older keys deleted, so a hand-off takes no read.

mod connection;
mod error;
mod exchange;
pub(crate) mod for_store;
mod health;
mod interest;
mod keys;
mod keyspace;
mod layout;
mod lease;
mod leases;
mod link;
mod loads;
mod mirror;
mod once;
mod request;
mod shared;
mod wanted;
mod watch;
mod window;

use std::sync::Arc;

use async_trait::async_trait;
use etcd_client::{Client, DeleteOptions, Txn, TxnOp};

use self::connection::{Connection, Target};
use self::keyspace::Keyspace;
use self::layout::Layout;
use self::lease::EtcdLease;
use super::{Backend, Entry, Lease, Scope, Terms};
use crate::{Finding, GrantId, Name, Namespace, Result, Source, Url};

pub(crate) async fn connect(url: &Url, namespace: Namespace) -> Result<Arc<dyn Backend>> {
    start(Target::from_url(url)?, &namespace).await
}

/// Uses the client as it is configured. Switch on its `with_require_leader`. When etcd no longer
/// takes the client's login, it is made to log in again.
impl Source for Client {
    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        start(Target::Given(Box::new(self)), &namespace).await
    }
}

async fn start(target: Target, namespace: &Namespace) -> Result<Arc<dyn Backend>> {
    let layout = Layout::new(namespace);
    let keyspace = Keyspace { connection: Connection::new(target, layout.issuer()), layout };
    Ok(Arc::new(Etcd(Arc::new(keyspace))))
}

struct Etcd(Arc<Keyspace>);

#[async_trait]
impl Backend for Etcd {
    async fn open(&self, terms: Terms) -> Result<Box<dyn Lease>> {
        Ok(Box::new(EtcdLease::grant(self.0.clone(), terms).await?))
    }

    async fn inspect(&self, scope: Scope<'_>) -> Result<Vec<Entry>> {
        let queues = self.0.queues(scope).await?;
        let places = queues.into_iter().flat_map(|queue| queue.into_iter().enumerate());
        Ok(places.map(|(place, entry)| entry.into_entry(place == 0)).collect())
    }

    async fn remove(&self, name: &Name, grant: GrantId) -> Result<bool> {
        self.0.remove(name, grant).await
    }

    async fn watermark(&self) -> Result<i64> {
        let (issuer, revision) = self.0.issuer().await?;
        Ok(revision.saturating_add(issuer.offset))
    }

    async fn raise(&self, floor: i64) -> Result<()> {
        self.0.raise(floor).await
    }

    async fn erase(&self) -> Result<()> {
        let all = TxnOp::delete(self.0.layout.root(), Some(DeleteOptions::new().with_prefix()));
        self.0.connection.repeatable(Txn::new().and_then([all])).await.map(drop)
    }

    async fn watch(&self, scope: Scope<'_>, changed: &(dyn Fn() + Sync)) -> Result<()> {
        watch::from_outside(&self.0, scope, changed).await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        let (_, revision) = self.0.issuer().await?;
        health::check(&self.0.connection, self.0.layout.root(), revision).await
    }
}
