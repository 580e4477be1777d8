//! Freezing one instance while others in the same process run on.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use lock_core::runtime::{self, Runtime};
use tokio::sync::watch;

/// A runtime for a lock client, whose timers can be held up. The client then neither renews its
/// lease nor notices losing it, while the time goes on as it does for a stopped process.
///
/// A request that is already under way finishes, as one sent to a server would. Stopping it halfway
/// would keep the SQLite file locked, and no other instance could take over.
pub struct Freezer {
    inner: Arc<dyn Runtime>,
    frozen: watch::Sender<bool>,
}

impl Freezer {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { inner: runtime::tokio(), frozen: watch::Sender::new(false) })
    }

    /// Holds up every timer for `length`. If cancelled, they stay held up.
    pub async fn freeze(&self, length: Duration) {
        self.frozen.send_replace(true);
        tokio::time::sleep(length).await;
        self.frozen.send_replace(false);
    }
}

impl Runtime for Freezer {
    fn now(&self) -> Duration {
        self.inner.now()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        let (timer, mut frozen) = (self.inner.sleep(duration), self.frozen.subscribe());
        Box::pin(async move {
            timer.await;
            drop(frozen.wait_for(|frozen| !frozen).await);
        })
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.inner.spawn(task);
    }

    fn random(&self) -> u128 {
        self.inner.random()
    }
}
