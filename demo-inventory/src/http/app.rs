//! The settings and the state that handlers and middleware share.

use std::sync::Arc;

use metrics_exporter_prometheus::PrometheusHandle;
use tokio::sync::Semaphore;

use super::key::ApiKey;
use crate::Service;

/// The settings of the HTTP API.
#[derive(Clone)]
pub struct Options {
    /// The bearer token that requests must carry. Without one, only loopback hosts are served.
    pub api_key: Option<ApiKey>,
    /// Whether the `Fault-Pause` headers are obeyed.
    pub allow_faults: bool,
    /// The most requests in progress. Any more get 503 at once; probes and metrics do not count.
    pub capacity: usize,
    /// What `/metrics` shows.
    pub metrics: Option<PrometheusHandle>,
}

impl Default for Options {
    fn default() -> Self {
        Self { api_key: None, allow_faults: false, capacity: 1024, metrics: None }
    }
}

pub struct Shared {
    pub service: Service,
    pub options: Options,
    pub room: Semaphore,
}

pub type App = Arc<Shared>;
