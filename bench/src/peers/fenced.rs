//! Fenced's own locks and recipes, with the default settings.

use anyhow::{Context, Result};
use async_trait::async_trait;
use lock_core::{GuardSet, Locks};

use super::{Client, LEADER, Lock, Recipe};
use crate::rig::Place;

#[derive(Clone)]
pub struct Ours {
    locks: Locks,
    recipe: Recipe,
}

pub async fn connect(place: &Place, recipe: Recipe) -> Result<Ours> {
    Ok(Ours { locks: Locks::connect(place.link.to_string()).await?, recipe })
}

#[async_trait]
impl Client for Ours {
    async fn prepare(&self, name: &str) -> Result<Box<dyn Lock>> {
        Ok(Box::new(Named { client: self.clone(), name: name.into(), guards: None }))
    }

    async fn close(&self) {
        self.locks.close().await;
    }
}

struct Named {
    client: Ours,
    name: String,
    guards: Option<GuardSet>,
}

#[async_trait]
impl Lock for Named {
    async fn acquire(&mut self) -> Result<Option<i64>> {
        let Self { client: Ours { locks, recipe }, name, guards } = self;
        let guards = guards.insert(match *recipe {
            Recipe::FencedLeader => locks.election(name).campaign(LEADER).await?.into(),
            Recipe::FencedPermit(permits) => locks.semaphore(name, permits).acquire().await?.into(),
            Recipe::FencedReader => locks.rw_lock(name).read().await?.into(),
            Recipe::FencedWriter => locks.rw_lock(name).write().await?,
            _ => locks.lock(name).await?.into(),
        });
        // The tokens of different permits are in no order.
        Ok(guards.tokens().first().filter(|_| recipe.holders() == 1).map(|token| token.number()))
    }

    async fn release(&mut self) -> Result<()> {
        Ok(self.guards.take().context("not held")?.release().await?)
    }
}
