//! The suite for stores.
//!
//! Describe the store in a [`Fixture`], and hand each of the [`cases`] to a test runner. Give every
//! case an empty store of its own, and a multi-threaded tokio runtime.
//!
//! ```
//! use fenced_conformance::stores::{Fixture, cases};
//! use fenced_store::{MemoryConnection, MemoryDb, Result, Store};
//!
//! struct InMemory(MemoryDb);
//!
//! #[async_trait::async_trait]
//! impl Fixture for InMemory {
//!     type Database = MemoryDb;
//!
//!     async fn store(&self) -> Result<Store<MemoryDb>> {
//!         Store::new(self.0.clone()).await
//!     }
//!
//!     async fn read(connection: &mut MemoryConnection, key: &str) -> Result<i64> {
//!         Ok(connection.get(key).unwrap_or(0))
//!     }
//!
//!     async fn write(connection: &mut MemoryConnection, key: &str, value: i64) -> Result<()> {
//!         connection.set(key, value);
//!         Ok(())
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! for case in cases() {
//!     case.run(InMemory(MemoryDb::new())).await?;
//! #   break;
//! }
//! # Ok(()) }
//! ```

mod cases;
mod fixture;
mod rig;

use std::fmt;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

pub use self::fixture::{Fixture, Needs};
use self::rig::Rig;
pub use self::rig::{fails, token};

/// Every case that suits the fixture's [`BLOCKS`](Fixture::BLOCKS) and
/// [`MAX_NAMES`](Fixture::MAX_NAMES).
pub fn cases<F: Fixture>() -> impl Iterator<Item = Case<F>> {
    cases::all().into_iter().flatten()
}

/// One behaviour that a store must show.
pub struct Case<F: Fixture> {
    name: &'static str,
    needs: Needs,
    body: fn(Rig<F>) -> LocalBoxFuture<'static, Result<()>>,
}

impl<F: Fixture> Case<F> {
    /// The behaviour, in snake case.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it asks of the store. On a store that lacks it the case fails, so leave it out or mark
    /// it as ignored.
    pub fn needs(&self) -> Needs {
        self.needs
    }

    /// Runs the case. Cancelling rolls back its open transactions.
    pub async fn run(self, fixture: F) -> Result<()> {
        (self.body)(Rig::new(fixture).await?).await
    }
}

impl<F: Fixture> fmt::Debug for Case<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
