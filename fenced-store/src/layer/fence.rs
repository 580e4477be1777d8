use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use lock_core::{Name, Namespace};
use tower::{Layer, Service};

use super::{FENCING_TOKEN, Key, Namer, Problem, give_claim, namer, take_ready};
use crate::{Claim, Database, Store, Token};

/// Guards a resource whose lock holders are in other processes, and hands the handler the claim.
///
/// A read claims its token. A write never does, and is refused unless its token is the current
/// claim, so a holder reads before it writes. If writes could claim, two holders could both read
/// and then both write, in token order.
///
/// | Request | Answer |
/// |---|---|
/// | no `Fencing-Token` header | 428 |
/// | a bad signature, or the token of another name or namespace | 403 |
/// | a stale token, or a write whose token has not claimed | 412 |
///
/// The layer cannot tell stale tokens from regressed ones. The holder can: they have regressed if
/// a read gets 412 and [`Locks::confirm`](lock_core::Locks::confirm) still says yes.
pub struct FenceLayer<DB: Database> {
    store: Store<DB>,
    keys: Arc<[Key]>,
    namespace: Namespace,
    names: Namer,
    is_read: fn(&Parts) -> bool,
}

impl<DB: Database> FenceLayer<DB> {
    /// Requires of each request a token, signed with `key`, for every name that `names` gives.
    pub fn new<Names: IntoIterator<Item: AsRef<str>>>(
        store: Store<DB>,
        key: Key,
        names: impl Fn(&Parts) -> Names + Send + Sync + 'static,
    ) -> Self {
        let is_read = |request: &Parts| request.method.is_safe();
        Self {
            store,
            keys: [key].into(),
            namespace: Namespace::default(),
            names: namer(names),
            is_read,
        }
    }

    /// Accepts a second key, while holders move from one to the other.
    #[must_use]
    pub fn also_accept(mut self, key: Key) -> Self {
        self.keys = self.keys.iter().cloned().chain([key]).collect();
        self
    }

    /// The namespace of the holders' locks, if it is not the default.
    #[must_use]
    pub fn namespace(mut self, namespace: Namespace) -> Self {
        self.namespace = namespace;
        self
    }

    /// Says which requests are reads, for an API that sends them by `POST`. By default they are
    /// those with a safe method, such as `GET`. A request that writes must never count as one.
    #[must_use]
    pub fn reads(mut self, is_read: fn(&Parts) -> bool) -> Self {
        self.is_read = is_read;
        self
    }

    async fn admit(&self, request: &Parts) -> Result<Option<Claim<DB>>, Problem> {
        let names = (self.names)(request).map_err(Problem::bad_name)?;
        if names.is_empty() {
            return Ok(None);
        }
        let tokens = self.tokens(request, &names)?;
        Ok(Some(match (self.is_read)(request) {
            true => self.store.claim(tokens).await?,
            false => self.store.resume(tokens).await?,
        }))
    }

    /// The request's tokens, if they are authentic and are for exactly `names`.
    fn tokens(&self, request: &Parts, names: &[Name]) -> Result<Vec<Token>, Problem> {
        if !request.headers.contains_key(FENCING_TOKEN) {
            let detail = "this resource needs a Fencing-Token header";
            return Err(Problem::new(StatusCode::PRECONDITION_REQUIRED, detail));
        }
        // A proxy may join repeated headers with commas.
        let headers = request.headers.get_all(FENCING_TOKEN).iter();
        let signed = headers.flat_map(|header| header.to_str().unwrap_or_default().split(','));
        let verify = |signed| self.keys.iter().find_map(|key| key.verify(signed));
        let mut tokens: Vec<_> = (signed.take(names.len() + 1).map(verify).collect::<Option<_>>())
            .ok_or_else(|| {
                Problem::new(StatusCode::FORBIDDEN, "the token's signature is not valid")
            })?;

        tokens.sort_by(|a, b| a.name().cmp(b.name()));
        let ours = tokens.iter().all(|token| *token.namespace() == self.namespace);
        if !ours || !tokens.iter().map(Token::name).eq(names) {
            let detail = format!(
                "this needs one token each for {names:?} in namespace {:?}",
                self.namespace
            );
            return Err(Problem::new(StatusCode::FORBIDDEN, detail));
        }
        Ok(tokens)
    }
}

impl<DB: Database, S> Layer<S> for FenceLayer<DB> {
    type Service = FenceService<DB, S>;

    fn layer(&self, inner: S) -> Self::Service {
        FenceService { layer: self.clone(), inner }
    }
}

/// The service that [`FenceLayer`] makes.
pub struct FenceService<DB: Database, S> {
    layer: FenceLayer<DB>,
    inner: S,
}

impl<DB, S, In, Out> Service<Request<In>> for FenceService<DB, S>
where
    DB: Database,
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
    Out: From<String>,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Out>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (layer, mut inner) = (self.layer.clone(), take_ready(&mut self.inner));
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            match layer.admit(&head).await {
                Ok(Some(claim)) => give_claim(&mut head.extensions, claim),
                Ok(None) => {}
                Err(problem) => return Ok(problem.to_response()),
            }
            inner.call(Request::from_parts(head, body)).await
        })
    }
}

impl<DB: Database> Clone for FenceLayer<DB> {
    fn clone(&self) -> Self {
        Self {
            store: self.store.clone(),
            keys: self.keys.clone(),
            namespace: self.namespace.clone(),
            names: self.names.clone(),
            is_read: self.is_read,
        }
    }
}

impl<DB: Database, S: Clone> Clone for FenceService<DB, S> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<DB: Database> fmt::Debug for FenceLayer<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FenceLayer").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
