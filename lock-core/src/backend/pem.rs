//! The TLS files that a URL names.

use std::path::Path;

use crate::url::TlsFiles;
use crate::{Error, ErrorKind, Result};

/// The files' contents. It has no `Debug`, because of the key.
pub(super) struct Pem {
    pub ca: Option<Vec<u8>>,
    /// The client's certificate and its private key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Pem {
    /// Also makes sure of the TLS provider, which whoever uses the contents needs.
    pub fn read(files: &TlsFiles) -> Result<Self> {
        crate::crypto::ensure_provider();
        let identity = match &files.identity {
            Some((certificate, key)) => Some((read(certificate)?, read(key)?)),
            None => None,
        };
        Ok(Self { ca: files.ca.as_deref().map(read).transpose()?, identity })
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| {
        Error::wrap(ErrorKind::Invalid, error).context(format_args!("cannot read {path:?}"))
    })
}

/// Whether `message` has rustls's words for a refusal by either side. Its error type does not
/// survive the layers above it.
#[cfg(any(feature = "etcd", feature = "redis"))]
pub(super) fn is_refusal(message: &str) -> bool {
    ["invalid peer certificate", "received fatal alert", "received corrupt message"]
        .iter()
        .any(|words| message.contains(words))
}
