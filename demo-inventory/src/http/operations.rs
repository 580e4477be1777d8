//! The routes for whoever runs the service.

use std::time::Duration;

use axum::extract::State;
use fenced_store::{Error, ErrorKind};

use super::app::App;
use crate::web::problem::Problem;

const READY_TIMEOUT: Duration = Duration::from_secs(3);

/// Whether the process is running
#[utoipa::path(get, path = "/healthz", tag = "operations",
    responses((status = 200, description = "It is", body = String)))]
pub async fn health() -> &'static str {
    "ok\n"
}

/// Whether the store and the lock service answer
#[utoipa::path(get, path = "/readyz", tag = "operations",
    responses((status = 200, description = "They do", body = String)))]
pub async fn ready(State(app): State<App>) -> Result<&'static str, Problem> {
    let late = || Err(Error::unavailable(format!("no answer within {READY_TIMEOUT:?}")));
    let ready = tokio::time::timeout(READY_TIMEOUT, app.service.ready()).await;
    match ready.unwrap_or_else(|_| late()) {
        Ok(()) => Ok("ready\n"),
        Err(error) => Err(error.recast(ErrorKind::Unavailable, "not ready").into()),
    }
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", tag = "operations",
    responses((status = 200, description = "In the text format", body = String)))]
pub async fn metrics(State(app): State<App>) -> String {
    app.options.metrics.as_ref().map(|metrics| metrics.render()).unwrap_or_default()
}
