//! The suite for lock back ends.
//!
//! Describe the service in a [`Fixture`], and hand each of the [`cases`] to a test runner. Every
//! case works in a namespace of its own and spends most of its time waiting, so run them side by
//! side, each on a multi-threaded tokio runtime.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use fenced_conformance::locks::{Fixture, Needs, cases};
//! use lock_core::{Memory, Namespace, Source, backend::Backend};
//!
//! struct InMemory(Memory);
//!
//! #[async_trait::async_trait]
//! impl Fixture for InMemory {
//!     async fn backend(&self, namespace: Namespace) -> lock_core::Result<Arc<dyn Backend>> {
//!         self.0.clone().into_backend(namespace).await
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! for case in cases().filter(|case| case.needs() == Needs::Nothing) {
//!     case.run(InMemory(Memory::new())).await?;
//! }
//! # Ok(()) }
//! ```

mod cases;
mod fixture;
mod rig;

use std::{fmt, sync::Arc};

use anyhow::Result;
use futures_util::future::BoxFuture;

pub use self::fixture::{Fixture, Needs};
use self::rig::Rig;

/// Every case of the suite.
pub fn cases() -> impl Iterator<Item = Case> {
    cases::ALL.iter().copied().flatten().copied()
}

/// One behaviour that a back end must show.
#[derive(Clone, Copy)]
pub struct Case {
    name: &'static str,
    needs: Needs,
    body: fn(Rig) -> BoxFuture<'static, Result<()>>,
}

impl Case {
    /// The behaviour, in snake case.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it asks of the fixture. On a fixture that lacks it the case fails, so leave it out or
    /// mark it as ignored.
    pub fn needs(&self) -> Needs {
        self.needs
    }

    /// Runs the case. Cancelling leaves its leases to expire.
    pub async fn run(self, fixture: impl Fixture) -> Result<()> {
        (self.body)(Rig::new(Arc::new(fixture))?).await
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
