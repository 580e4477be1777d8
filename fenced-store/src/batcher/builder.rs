use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::{Batcher, Handler, Inbox, Shared};
use crate::retry::in_chain;
use crate::{Database, Fenced, Retry, WorkError};

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub capacity: usize,
    pub max_batch: usize,
    pub wait: Duration,
    pub turn: Duration,
    pub timeout: Duration,
    pub retry: Retry,
}

/// Configures a [`Batcher`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct BatcherBuilder(Settings);

impl Default for BatcherBuilder {
    fn default() -> Self {
        Self(Settings {
            capacity: 4096,
            max_batch: 256,
            wait: Duration::from_secs(10),
            turn: Duration::from_secs(1),
            timeout: Duration::from_secs(60),
            retry: Retry::attempts(1).max_pause(Duration::from_millis(100)),
        })
    }
}

impl BatcherBuilder {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most requests that may be queued or running, over all names: 4,096 by default.
    /// Those that are waiting for a name that stays blocked may fill seven eighths of that.
    pub fn capacity(mut self, requests: usize) -> Self {
        self.0.capacity = requests.clamp(1, Semaphore::MAX_PERMITS.min(u32::MAX as usize));
        self
    }

    /// The most requests in one batch: 256 by default. It also has at most 1,024 names, or as many
    /// as one transaction of the store covers.
    ///
    /// A [mixed](Handler::MIXED) batch starts beside a running one, on other names, once it has a
    /// quarter of this many or the other has run for 20 ms.
    pub fn max_batch(mut self, requests: usize) -> Self {
        self.0.max_batch = requests.max(1);
        self
    }

    /// How long each attempt at a request may wait for its batch to begin: 10 s by default.
    pub fn wait(mut self, wait: Duration) -> Self {
        (self.0.wait, self.0.retry.max_pause) = (wait, wait / 100);
        self
    }

    /// For how long further batches may start under one grant: 1 s by default. With zero, each batch
    /// takes a grant of its own.
    ///
    /// A grant goes sooner when someone waits for it, and within 250 ms of its last use. A
    /// `try_lock` does not wait, so it can find a busy name taken for this long.
    pub fn turn(mut self, turn: Duration) -> Self {
        self.0.turn = turn;
        self
    }

    /// How long the handler may take over one batch before it is dropped: 60 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = timeout;
        self
    }

    /// How many times a request is tried, from the lock on, when its batch turns out stale, meets
    /// a conflict or loses its connection: once by default.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.0.retry.attempts = attempts.max(1);
        self
    }

    /// Declares that the handler recognises a request that it has already committed. Further
    /// [`attempts`](Self::attempts) then also settle a commit whose outcome was unknown.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.0.retry.idempotent = idempotent;
        self
    }

    /// Makes the batcher.
    pub fn build<DB: Database, H: Handler<DB, E>, E: WorkError<Via> + Send + 'static, Via>(
        self,
        fenced: Fenced<DB>,
        handler: H,
    ) -> Batcher<DB, H, E> {
        let room = Arc::new(Semaphore::new(self.0.capacity));
        Batcher(Arc::new(Shared {
            fenced,
            handler,
            settings: self.0,
            room,
            inbox: Inbox::default(),
            closed: false.into(),
            pace: Default::default(),
            in_chain: |error| in_chain(error.as_error()),
        }))
    }
}
