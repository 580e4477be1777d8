//! etcd's Lock and Election services.

use anyhow::{Context, Result};
use async_trait::async_trait;
use etcd_client::{ElectionClient, LeaderKey, LockClient, LockOptions, ResignOptions};
use tokio::task::JoinSet;

use super::{Client, LEADER, Lock, TTL};

pub async fn connect(address: &str) -> Result<etcd_client::Client> {
    Ok(etcd_client::Client::connect([address], None).await?)
}

async fn kept_alive(client: &etcd_client::Client) -> Result<(i64, JoinSet<()>)> {
    let mut leases = client.lease_client();
    let lease = leases.grant(TTL.as_secs().try_into()?, None).await?.id();
    let renewal = JoinSet::from_iter([async move {
        loop {
            tokio::time::sleep(TTL / 3).await;
            // Opening the stream renews once. If the lease lapses, the next lock says so.
            drop(leases.keep_alive(lease).await);
        }
    }]);
    Ok((lease, renewal))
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
        let (lease, renewal) = kept_alive(self).await?;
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

pub struct Elections(pub etcd_client::Client);

struct Candidate {
    service: ElectionClient,
    lease: i64,
    name: String,
    term: Option<LeaderKey>,
    _renewal: JoinSet<()>,
}

#[async_trait]
impl Client for Elections {
    async fn prepare(&self, name: &str) -> Result<Box<dyn Lock>> {
        let (lease, renewal) = kept_alive(&self.0).await?;
        let (service, name) = (self.0.election_client(), name.into());
        Ok(Box::new(Candidate { service, lease, name, term: None, _renewal: renewal }))
    }
}

#[async_trait]
impl Lock for Candidate {
    async fn acquire(&mut self) -> Result<Option<i64>> {
        self.term =
            self.service.campaign(self.name.as_str(), LEADER, self.lease).await?.take_leader();
        Ok(self.term.as_ref().map(LeaderKey::rev))
    }

    async fn release(&mut self) -> Result<()> {
        let term = self.term.take().context("not leading")?;
        self.service.resign(Some(ResignOptions::new().with_leader(term))).await?;
        Ok(())
    }
}
