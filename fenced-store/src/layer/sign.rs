use std::task::{Context, Poll};

use http::Request;
use tower::{Layer, Service};

use super::{FENCING_TOKEN, Key};
use crate::Token;

/// The client's side of a [`FenceLayer`](super::FenceLayer): signs and sends the [`Token`], or the
/// `Vec<Token>`, that it finds in a request's extensions.
///
/// With a client that is not a tower service, set the header from [`Key::sign`].
#[derive(Clone, Debug)]
pub struct SignLayer(Key);

impl SignLayer {
    /// Signs with `key`.
    pub fn new(key: Key) -> Self {
        Self(key)
    }
}

impl<S> Layer<S> for SignLayer {
    type Service = SignService<S>;

    fn layer(&self, inner: S) -> SignService<S> {
        SignService { key: self.0.clone(), inner }
    }
}

/// The service that [`SignLayer`] makes.
#[derive(Clone, Debug)]
pub struct SignService<S> {
    key: Key,
    inner: S,
}

impl<S: Service<Request<Body>>, Body> Service<Request<Body>> for SignService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> S::Future {
        let (mut head, body) = request.into_parts();
        let several = head.extensions.get::<Vec<Token>>().into_iter().flatten();
        for token in several.chain(head.extensions.get::<Token>()) {
            head.headers.append(FENCING_TOKEN, self.key.sign(token));
        }
        self.inner.call(Request::from_parts(head, body))
    }
}
