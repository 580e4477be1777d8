//! Fenced's own locks, with the default settings.

use anyhow::{Context, Result};
use async_trait::async_trait;
use lock_core::{Guard, Locks};

use super::{Client, Lock};
use crate::rig::Place;

pub async fn connect(place: &Place, fair: bool) -> Result<Locks> {
    Ok(Locks::builder().fair(fair).connect(place.link.to_string()).await?)
}

#[async_trait]
impl Client for Locks {
    async fn prepare(&self, name: &str) -> Result<Box<dyn Lock>> {
        Ok(Box::new(Named { locks: self.clone(), name: name.into(), guard: None }))
    }

    async fn close(&self) {
        Locks::close(self).await;
    }
}

struct Named {
    locks: Locks,
    name: String,
    guard: Option<Guard>,
}

#[async_trait]
impl Lock for Named {
    async fn acquire(&mut self) -> Result<Option<i64>> {
        let guard = self.guard.insert(self.locks.lock(&self.name).await?);
        Ok(Some(guard.token().number()))
    }

    async fn release(&mut self) -> Result<()> {
        Ok(self.guard.take().context("not held")?.release().await?)
    }
}
