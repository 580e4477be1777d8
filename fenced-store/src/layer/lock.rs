use std::fmt;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use tokio::sync::oneshot;
use tower::{Layer, Service};
use tracing::Instrument;

use super::{Namer, Problem, give_claim, namer, take_ready};
use crate::retry::Effects;
use crate::{Database, ErrorKind, Fenced};

const DEFAULT_WAIT: Duration = Duration::from_secs(10);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs each request under its locks, and hands the handler the claim.
///
/// A request waits for at most 10 s, or as [`Fenced::wait_at_most`] says, and then gets 503. A bad
/// lock name gets 400. Once the handler has begun, it runs to its end or its
/// [`timeout`](Self::timeout) even if the client leaves. The locks are released when the handler
/// returns, before a streaming body is sent.
pub struct LockLayer<DB: Database> {
    fenced: Fenced<DB>,
    names: Namer,
    timeout: Duration,
}

impl<DB: Database> LockLayer<DB> {
    /// Locks the names that `names` gives for each request.
    pub fn new<Names: IntoIterator<Item: AsRef<str>>>(
        mut fenced: Fenced<DB>,
        names: impl Fn(&Parts) -> Names + Send + Sync + 'static,
    ) -> Self {
        fenced.wait.get_or_insert(DEFAULT_WAIT);
        Self { fenced, names: namer(names), timeout: DEFAULT_TIMEOUT }
    }

    /// How long a handler may keep its locks, reading the request's body included: 60 s by default.
    /// It is then dropped, and the answer is 500.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }
}

impl<DB: Database, S> Layer<S> for LockLayer<DB> {
    type Service = LockService<DB, S>;

    fn layer(&self, inner: S) -> Self::Service {
        LockService { layer: self.clone(), inner }
    }
}

/// The service that [`LockLayer`] makes.
pub struct LockService<DB: Database, S> {
    layer: LockLayer<DB>,
    inner: S,
}

impl<DB, S, In, Out> Service<Request<In>> for LockService<DB, S>
where
    DB: Database,
    S: Service<Request<In>, Response = Response<Out>, Future: Send, Error: Send>,
    S: Clone + Send + 'static,
    In: Send + 'static,
    Out: From<String> + Send + 'static,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Out>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let names = (self.layer.names)(&head);
        let LockLayer { fenced, timeout, .. } = self.layer.clone();
        let mut inner = take_ready(&mut self.inner);
        Box::pin(async move {
            let names = match names {
                Ok(names) if names.is_empty() => {
                    return inner.call(Request::from_parts(head, body)).await;
                }
                Ok(names) => names,
                Err(error) => return Ok(Problem::bad_name(error).to_response()),
            };
            let (guards, claim) = match fenced.lock_all(names).await {
                Ok(held) => held.into_parts(),
                Err(error) => return Ok(advise(Problem::from(error).to_response(), false)),
            };
            let journal = claim.journal.clone();
            give_claim(&mut head.extensions, claim);

            let (reply, response) = oneshot::channel();
            let runtime = fenced.store().runtime.clone();
            let handler = async move {
                let effects = Effects::default();
                let call = effects.of(inner.call(Request::from_parts(head, body)));
                let response = runtime.timeout(timeout, call).await;
                drop(guards);
                // The handler may have given its claim to another task, or committed under another.
                let wrote = journal.has_written() || effects.written().is_some();
                drop(reply.send((response, wrote)));
            };
            fenced.store().runtime.spawn(Box::pin(handler.in_current_span()));
            match response.await {
                Ok((Some(response), wrote)) => Ok(advise(response?, wrote)),
                _ => Ok(failed("the handler did not finish")),
            }
        })
    }
}

/// The client sent no token, so a stale one is the server's trouble. Such a request is worth another
/// try, unless part of it has been committed.
fn advise<Out: From<String>>(response: Response<Out>, wrote: bool) -> Response<Out> {
    match response.extensions().get::<Problem>().and_then(|problem| problem.kind) {
        Some(kind) if wrote && kind.is_transient() => failed("the request may be done in part"),
        Some(ErrorKind::Stale) => {
            let detail = "the lock was lost before the write";
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail).to_response()
        }
        _ => response,
    }
}

fn failed<Out: From<String>>(detail: &str) -> Response<Out> {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, detail).to_response()
}

impl<DB: Database> Clone for LockLayer<DB> {
    fn clone(&self) -> Self {
        Self { fenced: self.fenced.clone(), names: self.names.clone(), timeout: self.timeout }
    }
}

impl<DB: Database, S: Clone> Clone for LockService<DB, S> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<DB: Database> fmt::Debug for LockLayer<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockLayer").field("fenced", &self.fenced).finish_non_exhaustive()
    }
}
