//! The process's TLS provider.

/// The drivers panic if the process has no default provider. One that it has installed is kept.
#[allow(deprecated, reason = "ring builds with a C compiler alone")]
pub(crate) fn ensure_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
