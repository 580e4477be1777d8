//! The policy that every back end shares.
//!
//! A [`Client`] has one [`Session`] at a time, which is one lease. Callers never talk to the
//! server: they note what they want in the session's table and watch an [`Entry`](entry::Entry).
//! The session's task does the rest, which is why a caller can vanish at any moment.

mod acquire;
mod entry;
mod grant;
mod mutexes;
mod owned;
mod pump;
mod session;
mod settings;
mod state;
mod table;
mod watchdog;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

pub(crate) use self::acquire::{Wait, busy};
pub(crate) use self::grant::Grant;
pub(crate) use self::mutexes::NameMutexes;
use self::session::Session;
pub(crate) use self::settings::{CallOptions, Settings, check_label};
use crate::backend::Backend;
use crate::runtime::Runtime;
use crate::{Error, Result};

type Opening = Shared<BoxFuture<'static, Result<Arc<Session>>>>;

pub(crate) struct Client {
    pub backend: Arc<dyn Backend>,
    pub runtime: Arc<dyn Runtime>,
    pub settings: Settings,
    latest: Mutex<Option<Opening>>,
    granted_ttl: Mutex<Duration>,
    /// Lets one unfair waiter per name poll while the others rest.
    polling: NameMutexes,
    closed: CancellationToken,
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
            granted_ttl: Mutex::new(settings.ttl),
            settings,
            polling: NameMutexes::default(),
            closed: CancellationToken::new(),
        })
    }

    /// The live session, opened if need be. Callers that arrive together share one attempt.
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
        let session = opening.await?;
        *self.granted_ttl.lock() = session.ttl();
        Ok(session)
    }

    /// Opens a session in a task of its own, so that a cancelled caller orphans no lease.
    fn open(&self) -> Opening {
        let (opened, receiver) = oneshot::channel();
        let (backend, runtime) = (self.backend.clone(), self.runtime.clone());
        let (settings, closed) = (self.settings.clone(), self.closed.clone());
        self.runtime.spawn(Box::pin(async move {
            match Session::open(&*backend, runtime, settings).await {
                Ok((session, lease)) => {
                    drop(opened.send(Ok(session.clone())));
                    session.run(lease, closed).await;
                }
                Err(error) => drop(opened.send(Err(error))),
            }
        }));
        let gone = |_| Err(Error::unavailable("the runtime of the lock client has shut down"));
        receiver.map(move |opened| opened.unwrap_or_else(gone)).boxed().shared()
    }

    pub fn granted_ttl(&self) -> Duration {
        *self.granted_ttl.lock()
    }

    pub async fn close(&self) {
        self.closed.cancel();
        let latest = self.latest.lock().clone();
        if let Some(opening) = latest
            && let Ok(session) = opening.await
        {
            session.finished().await;
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

fn closed() -> Error {
    Error::unavailable("the lock client is closed")
}

/// Bounds one request to the lock service.
pub(crate) async fn within<T>(
    runtime: &dyn Runtime,
    limit: Duration,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    runtime.timeout(limit, request).await.unwrap_or_else(|| Err(silent(limit)))
}

fn silent(limit: Duration) -> Error {
    Error::unavailable(format!("the lock service did not answer within {limit:?}"))
}
