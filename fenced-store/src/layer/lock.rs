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
use crate::{Database, Fenced};

const DEFAULT_WAIT: Duration = Duration::from_secs(10);

/// Runs each request under its locks, and hands the handler the claim.
///
/// A request waits for at most 10 s, or as [`Fenced::wait_at_most`] says, and then gets 503. A bad
/// lock name gets 400. Once the handler has begun it runs to its end even if the client leaves, so
/// put any timeout *inside* this layer, where it also covers a slow request body. The locks are
/// released when the handler returns, before a streaming body is sent.
pub struct LockLayer<DB: Database> {
    fenced: Fenced<DB>,
    names: Namer,
}

impl<DB: Database> LockLayer<DB> {
    /// Locks the names that `names` gives for each request.
    pub fn new<Names: IntoIterator<Item: AsRef<str>>>(
        mut fenced: Fenced<DB>,
        names: impl Fn(&Parts) -> Names + Send + Sync + 'static,
    ) -> Self {
        fenced.wait.get_or_insert(DEFAULT_WAIT);
        Self { fenced, names: namer(names) }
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
        let (fenced, mut inner) = (self.layer.fenced.clone(), take_ready(&mut self.inner));
        Box::pin(async move {
            let names = match names {
                Ok(names) if names.is_empty() => {
                    return inner.call(Request::from_parts(head, body)).await;
                }
                Ok(names) => names,
                Err(error) => return Ok(Problem::bad_name(error).to_response()),
            };
            let (guards, claim) = match fenced.hold(&names).await {
                Ok(held) => held,
                Err(error) => return Ok(retry_if_stale(Problem::from(error).to_response())),
            };
            give_claim(&mut head.extensions, claim);

            let (reply, response) = oneshot::channel();
            let handler = async move {
                let response = inner.call(Request::from_parts(head, body)).await;
                drop(guards);
                drop(reply.send(response));
            };
            fenced.store().runtime.spawn(Box::pin(handler.in_current_span()));
            let panicked =
                Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the handler did not finish");
            response.await.unwrap_or_else(|_| Ok(panicked.to_response())).map(retry_if_stale)
        })
    }
}

/// The client sent no token, so a stale one is the server's trouble and worth another try.
fn retry_if_stale<Out: From<String>>(response: Response<Out>) -> Response<Out> {
    match response.extensions().get::<Problem>() {
        Some(problem) if problem.stale => {
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the lock was lost before the write")
                .to_response()
        }
        _ => response,
    }
}

impl<DB: Database> Clone for LockLayer<DB> {
    fn clone(&self) -> Self {
        Self { fenced: self.fenced.clone(), names: self.names.clone() }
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
