//! Each request's id, log line and metrics.

use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::http::header::X_CONTENT_TYPE_OPTIONS;
use axum::http::{HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::Response;
use tracing::Instrument;

use crate::model::Id;
use crate::web::problem::{OVERLOADED, Problem};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

pub async fn observe(request: Request, next: Next) -> Response {
    let started = Instant::now();
    let id = request_id(&request);
    // The pattern and not the path, which would make a time series per item.
    let route = request.extensions().get().map_or("unknown", MatchedPath::as_str).to_owned();
    let (method, path) = (request.method(), request.uri().path());
    // At this level, no filter lets a line through without its id.
    let span = tracing::error_span!("request", id, %method, path);
    let mut response = next.run(request).instrument(span.clone()).await;

    let (status, seconds) = (response.status().as_u16(), started.elapsed().as_secs_f64());
    span.in_scope(|| match response.extensions().get::<Problem>() {
        // A line for each request that is shed would add to the load.
        Some(Problem { code, detail, .. }) if status >= 500 && *code != OVERLOADED => {
            tracing::warn!(status, seconds, code, detail, "failed");
        }
        problem => tracing::debug!(status, seconds, code = problem.map(|p| p.code), "answered"),
    });
    metrics::histogram!("inventory_request_seconds", "route" => route, "status" => status.to_string())
        .record(seconds);

    let headers = response.headers_mut();
    headers.extend(HeaderValue::try_from(id).map(|id| (REQUEST_ID, id)));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// The client's id if it is fit for a log, and otherwise a new one.
fn request_id(request: &Request) -> String {
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok());
    let fit = |id: &&str| (1..=128).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_graphic());
    given.filter(fit).map_or_else(|| Id::generate().to_string(), str::to_owned)
}
