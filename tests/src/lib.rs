//! What Fenced's tests, chaos runs and benchmarks share.

pub mod chaos;
pub mod history;
pub mod runner;
pub mod servers;
pub mod service;

pub use fenced_conformance::{eventually, eventually_within, proxy};

/// An HTTP client for loopback.
///
/// The object stores build reqwest with TLS and no provider, and it then panics without one.
#[allow(deprecated, reason = "ring builds with a C compiler alone")]
pub fn http_client() -> reqwest::ClientBuilder {
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy()
}
