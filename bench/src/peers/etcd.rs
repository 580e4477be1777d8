//! etcd's Lock service.

use anyhow::Result;
use async_trait::async_trait;
use etcd_client::{LockClient, LockOptions};
use tokio::task::JoinSet;

use super::{Client, Lock, TTL};

pub async fn connect(address: &str) -> Result<etcd_client::Client> {
    Ok(etcd_client::Client::connect([address], None).await?)
}

/// A kept-alive lease for one task. The service lets in everyone who shares the holder's lease.
pub struct Session {
    service: LockClient,
    lease: i64,
    _renewal: JoinSet<()>,
}

impl Session {
    pub async fn open(client: &etcd_client::Client) -> Result<Self> {
        let mut leases = client.lease_client();
        let lease = leases.grant(TTL.as_secs().try_into()?, None).await?.id();
        let renewal = JoinSet::from_iter([async move {
            loop {
                tokio::time::sleep(TTL / 3).await;
                // Opening the stream renews once. If the lease lapses, the next lock says so.
                drop(leases.keep_alive(lease).await);
            }
        }]);
        Ok(Self { service: client.lock_client(), lease, _renewal: renewal })
    }

    /// Waits for `name`, and returns the key that unlocks it.
    pub async fn lock(&mut self, name: &str) -> Result<Vec<u8>> {
        let options = LockOptions::new().with_lease(self.lease);
        Ok(self.service.lock(name, Some(options)).await?.key().to_vec())
    }

    pub async fn unlock(&mut self, key: Vec<u8>) -> Result<()> {
        self.service.unlock(key).await?;
        Ok(())
    }
}

#[async_trait]
impl Client for etcd_client::Client {
    async fn prepare(&self, name: &str) -> Result<Box<dyn Lock>> {
        let session = Session::open(self).await?;
        Ok(Box::new(Named { session, name: name.into(), key: Vec::new() }))
    }
}

struct Named {
    session: Session,
    name: String,
    key: Vec<u8>,
}

#[async_trait]
impl Lock for Named {
    async fn acquire(&mut self) -> Result<Option<i64>> {
        self.key = self.session.lock(&self.name).await?;
        Ok(None)
    }

    async fn release(&mut self) -> Result<()> {
        self.session.unlock(std::mem::take(&mut self.key)).await
    }
}
