//! Inspection and repair, apart from the calls that serve requests.

mod breaking;
mod shorthand;
mod store;

use std::fmt;

use lock_core::{Finding, Locks};

pub use self::store::{Enforcement, StoreAdmin};
use crate::{Database, Result, Store};

/// Inspection and repair of a lock service and a store together. [`Fenced::admin`] makes one.
///
/// [`Fenced::admin`]: crate::Fenced::admin
pub struct Admin<'a, DB: Database> {
    locks: &'a Locks,
    store: &'a Store<DB>,
}

/// What [`Admin::recover`] found.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Recovery {
    /// How far the issuer had come.
    pub issuer: i64,
    /// The highest fence in the store. Every token from now on is above it.
    pub fence: i64,
}

impl<'a, DB: Database> Admin<'a, DB> {
    pub(crate) fn new(locks: &'a Locks, store: &'a Store<DB>) -> Self {
        Self { locks, store }
    }

    /// Raises the lock service's tokens above every fence of its namespace in this store.
    ///
    /// It is safe to repeat, to cancel and to run under load, and running clients need no restart.
    /// It refuses a fence above 2^62, which only a forged token could have set.
    pub async fn recover(self) -> Result<Recovery> {
        let (name, fence) = self.store.storage.highest(self.locks.namespace()).await?;
        let issuer = self.locks.admin().watermark().await?;
        self.locks.admin().raise_above(fence).await.map_err(|error| match &name {
            Some(name) => error.context(format_args!("cannot pass the fence of {name:?}")),
            None => error.context("cannot pass the prune floor"),
        })?;
        Ok(Recovery { issuer, fence })
    }

    /// Removes the fences of idle names, and returns how many. A floor takes their place, so no
    /// pruned token can claim again. It stays below every live holder and waiter, so a lock that
    /// is held for long keeps younger fences from being pruned. Safe to cancel.
    pub async fn prune(self) -> Result<u64> {
        let horizon = self.locks.admin().horizon().await?;
        self.store.storage.prune(self.locks.namespace(), horizon).await
    }

    /// Checks that the issuer is not behind the fences. Cancel-safe.
    pub async fn check_tokens(self) -> Result<Finding> {
        // In this order: the issuer only rises, so load cannot make it look behind.
        let (_, fence) = self.store.storage.highest(self.locks.namespace()).await?;
        let issuer = self.locks.admin().position().await?;
        let detail = format!("the issuer is at {issuer} and the highest fence at {fence}");
        Ok(match issuer >= fence {
            true => Finding::ok("tokens", detail),
            false => Finding::problem("tokens", detail, "run `fencectl recover`"),
        })
    }
}

impl<DB: Database> Clone for Admin<'_, DB> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<DB: Database> Copy for Admin<'_, DB> {}

impl<DB: Database> fmt::Debug for Admin<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("locks", self.locks).field("store", self.store).finish()
    }
}
