//! The lock in the zookeeper-client crate.

use std::mem::ManuallyDrop;

use anyhow::Result;
use async_trait::async_trait;
use zookeeper_client::{self as zk, Acls, CreateMode, LockPrefix};

use super::{Client, Lock, TTL};
use crate::rig::Place;

pub async fn connect(place: &Place) -> Result<zk::Client> {
    Ok(zk::Client::connector().with_session_timeout(TTL).connect(&place.address).await?)
}

#[async_trait]
impl Client for zk::Client {
    async fn prepare(&self, name: &str) -> Result<Box<dyn Lock>> {
        // A persistent parent spares each acquire from making one.
        let parent = format!("/{name}");
        self.mkdir(&parent, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
        Ok(Box::new(Named { client: self.clone(), parent, node: String::new() }))
    }
}

struct Named {
    client: zk::Client,
    parent: String,
    node: String,
}

#[async_trait]
impl Lock for Named {
    async fn acquire(&mut self) -> Result<Option<i64>> {
        // This is the prefix that the crate advises for tasks that share a session.
        let prefix = LockPrefix::new_curator(&self.parent, "lock-")?;
        // Its guard would delete the node in the background, where nothing can wait for that.
        let guard = ManuallyDrop::new(self.client.lock(prefix, b"", Acls::anyone_all()).await?);
        guard.lock_path().clone_into(&mut self.node);
        Ok(None)
    }

    async fn release(&mut self) -> Result<()> {
        Ok(self.client.delete(&self.node, None).await?)
    }
}
