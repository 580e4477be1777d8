//! The rslock crate, on one server.

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use rslock::LockManager;

use super::{Client, Lock, TTL};
use crate::rig::Place;

pub fn connect(place: &Place) -> LockManager {
    let mut manager = LockManager::new(vec![format!("redis://{}", place.address)]);
    // Its default of 200 ms would leave a contended lock idle nearly all the time.
    manager.set_retry(u32::MAX, Duration::from_millis(2));
    manager
}

#[async_trait]
impl Client for LockManager {
    async fn prepare(&self, name: &str) -> Result<Box<dyn Lock>> {
        Ok(Box::new(Named { manager: self.clone(), name: name.into(), held: None }))
    }
}

struct Named {
    manager: LockManager,
    name: String,
    held: Option<rslock::Lock>,
}

#[async_trait]
impl Lock for Named {
    async fn acquire(&mut self) -> Result<Option<i64>> {
        self.held = Some(self.manager.lock(self.name.as_str(), TTL).await?);
        Ok(None)
    }

    async fn release(&mut self) -> Result<()> {
        self.held.take().context("not held")?.release().await;
        Ok(())
    }
}
