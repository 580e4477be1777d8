//! A lease's background work.

use std::fmt;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::runtime::Runtime;

/// Runs a lease's background tasks on the client's [`Runtime`], and ends them with the lease.
#[derive(Clone)]
pub struct Tasks {
    runtime: Arc<dyn Runtime>,
    ended: CancellationToken,
}

impl Tasks {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, ended: CancellationToken) -> Self {
        Self { runtime, ended }
    }

    /// Runs `task` until it returns, the lease fails to open, or the client is done closing it.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let ended = self.ended.clone();
        self.runtime.spawn(Box::pin(async move {
            ended.run_until_cancelled(task).await;
        }));
    }

    /// The client's runtime, for its clock and for a task that has to outlive the lease.
    pub fn runtime(&self) -> &Arc<dyn Runtime> {
        &self.runtime
    }
}

impl fmt::Debug for Tasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks").finish_non_exhaustive()
    }
}
