//! Tells a connection that has fallen silent from one whose callers gave up early.

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::timeouts::REQUEST_TIMEOUT;
use crate::{Error, ErrorKind, Result};

/// Since when a connection has been asked something, and has answered nothing.
///
/// The wait carries over from a request that was cancelled to the next. Callers with a short
/// deadline would otherwise keep a dead connection for ever.
#[derive(Default)]
pub(super) struct Silence(Mutex<Option<Instant>>);

impl Silence {
    /// Fails as unknown if no answer comes.
    pub async fn bound<T>(&self, request: impl Future<Output = T>) -> Result<T> {
        self.0.lock().get_or_insert_with(Instant::now);
        let answer = timeout(REQUEST_TIMEOUT, request).await.map_err(|_| {
            Error::new(ErrorKind::OutcomeUnknown, format!("no answer within {REQUEST_TIMEOUT:?}"))
        })?;
        *self.0.lock() = None;
        Ok(answer)
    }

    pub fn is_too_long(&self) -> bool {
        self.0.lock().is_some_and(|since| since.elapsed() >= REQUEST_TIMEOUT)
    }
}
