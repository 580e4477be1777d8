//! etcd's Lock service.

use anyhow::Result;
use async_trait::async_trait;
use etcd_client::{LockClient, LockOptions};
use tokio::task::JoinSet;

use super::{Client, Lock, TTL};

pub async fn connect(address: &str) -> Result<etcd_client::Client> {
    Ok(etcd_client::Client::connect([address], None).await?)
}

/// One task's lock, with a kept-alive lease of its own. The service lets in everyone who shares
/// the holder's lease.
struct Named {
    service: LockClient,
    lease: i64,
    name: String,
    /// What unlocks it.
    key: Vec<u8>,
    _renewal: JoinSet<()>,
}

#[async_trait]
impl Client for etcd_client::Client {
    async fn prepare(&self, name: &str) -> Result<Box<dyn Lock>> {
        let mut leases = self.lease_client();
        let lease = leases.grant(TTL.as_secs().try_into()?, None).await?.id();
        let renewal = JoinSet::from_iter([async move {
            loop {
                tokio::time::sleep(TTL / 3).await;
                // Opening the stream renews once. If the lease lapses, the next lock says so.
                drop(leases.keep_alive(lease).await);
            }
        }]);
        let (service, name) = (self.lock_client(), name.into());
        Ok(Box::new(Named { service, lease, name, key: Vec::new(), _renewal: renewal }))
    }
}

#[async_trait]
impl Lock for Named {
    async fn acquire(&mut self) -> Result<Option<i64>> {
        let options = LockOptions::new().with_lease(self.lease);
        self.key = self.service.lock(self.name.as_str(), Some(options)).await?.key().to_vec();
        Ok(None)
    }

    async fn release(&mut self) -> Result<()> {
        self.service.unlock(std::mem::take(&mut self.key)).await?;
        Ok(())
    }
}
