//! The memory back end.

use std::sync::Arc;

use async_trait::async_trait;
use fenced_conformance::locks::{Fixture, Needs};
use fenced_tests::runner::Suite;
use lock_core::{Memory, Namespace, Source, backend::Backend};

use crate::conformance;

pub fn register(suite: &mut Suite) {
    conformance::topology(suite, "memory", &[], &[Needs::Nothing], || async {
        Ok(InMemory(Memory::new()))
    });
}

struct InMemory(Memory);

#[async_trait]
impl Fixture for InMemory {
    async fn backend(&self, namespace: Namespace) -> lock_core::Result<Arc<dyn Backend>> {
        self.0.clone().into_backend(namespace).await
    }
}
