//! What all handles of one client share: the back end, and the current lease.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::session::Session;
use super::settings::Settings;
use super::task;
use crate::backend::Backend;
use crate::runtime::Runtime;
use crate::timeouts::{CALL_TIMEOUT, REQUEST_TIMEOUT};
use crate::{Error, Result};

type Opening = Shared<BoxFuture<'static, Result<Arc<Session>>>>;

pub(crate) struct Client {
    pub backend: Arc<dyn Backend>,
    pub runtime: Arc<dyn Runtime>,
    pub settings: Settings,
    latest: Mutex<Option<Opening>>,
    /// `None` until the first lease.
    granted_ttl: Mutex<Option<Duration>>,
    pub closed: CancellationToken,
}

impl Client {
    pub fn new(
        backend: Arc<dyn Backend>,
        runtime: Arc<dyn Runtime>,
        settings: Settings,
    ) -> Arc<Self> {
        Arc::new(Self {
            backend,
            runtime,
            latest: Mutex::default(),
            granted_ttl: Mutex::default(),
            settings,
            closed: CancellationToken::new(),
        })
    }

    /// The live session, opened if need be. Callers that arrive together share one opening.
    pub async fn session(&self) -> Result<Arc<Session>> {
        let opening = {
            let mut latest = self.latest.lock();
            if self.closed.is_cancelled() {
                return Err(closed());
            }
            match latest.as_ref().map(|opening| (opening, opening.peek())) {
                Some((_, Some(Ok(session)))) if session.is_live() => return Ok(session.clone()),
                Some((opening, None)) => opening.clone(),
                _ => latest.insert(self.open()).clone(),
            }
        };
        let session = opening.await.map_err(|error| self.explain(error))?;
        *self.granted_ttl.lock() = Some(session.ttl());
        Ok(session)
    }

    /// Opens a session in a task of its own. Otherwise: the server starts the lease, the caller is
    /// cancelled before the reply, and no one is left to close it.
    fn open(&self) -> Opening {
        let (opened, receiver) = oneshot::channel();
        let (backend, runtime) = (self.backend.clone(), self.runtime.clone());
        let (settings, closed) = (self.settings.clone(), self.closed.clone());
        // The first may have to set the server up.
        let limit = if self.granted_ttl().is_none() { CALL_TIMEOUT } else { REQUEST_TIMEOUT };
        self.runtime.spawn(Box::pin(async move {
            match task::open(&*backend, runtime, settings, limit).await {
                Ok((session, lease)) => {
                    drop(opened.send(Ok(session.clone())));
                    task::run(&session, &*backend, lease, closed).await;
                }
                Err(error) => drop(opened.send(Err(error))),
            }
        }));
        let gone = |_| Err(Error::unavailable("the runtime of the lock client has shut down"));
        receiver.map(move |opened| opened.unwrap_or_else(gone)).boxed().shared()
    }

    pub fn granted_ttl(&self) -> Option<Duration> {
        *self.granted_ttl.lock()
    }

    /// Names the service in an error from before the first lease, when its URL may be at fault.
    pub fn explain(&self, error: Error) -> Error {
        match self.granted_ttl() {
            None => error.context(&self.settings.cannot_use),
            Some(_) => error,
        }
    }

    pub async fn close(&self) {
        self.closed.cancel();
        let latest = self.latest.lock().clone();
        if let Some(opening) = latest
            && let Ok(session) = opening.await
        {
            session.finished.cancelled().await;
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

pub(super) fn closed() -> Error {
    Error::unavailable("the lock client is closed")
}
