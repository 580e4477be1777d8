//! TLS settings, and the reason for a failed handshake, which the driver keeps to itself.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use zookeeper_client::TlsOptions;

use crate::backend::pem::Pem;
use crate::url::{Host, TlsFiles};
use crate::{Error, ErrorKind, Result};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Tls {
    pub options: TlsOptions,
    probe: TlsConnector,
    hosts: Vec<Host>,
}

impl Tls {
    #[allow(
        deprecated,
        reason = "ring builds with a C compiler alone, and the driver uses the default"
    )]
    pub fn load(files: &TlsFiles, hosts: &[Host]) -> Result<Self> {
        let Pem { ca, identity } = Pem::read(files)?;
        let text =
            |pem: Vec<u8>| String::from_utf8(pem).map_err(|error| unusable(error.utf8_error()));
        let ca = text(ca.ok_or_else(|| {
            Error::invalid(
                "TLS to ZooKeeper needs the URL parameter tls_ca: a PEM file of the authorities \
                 to trust, which may be the system's bundle",
            )
        })?)?;
        let mut options = TlsOptions::new().with_pem_ca(&ca).map_err(unusable)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
        let config = ClientConfig::builder().with_root_certificates(roots);
        let config = match identity {
            None => config.with_no_client_auth(),
            Some((cert, key)) => {
                let (cert, key) = (text(cert)?, text(key)?);
                // A PEM parser's error can quote the file.
                let no_key = || Error::invalid("tls_cert and tls_key are not a PEM pair");
                options = options.with_pem_identity(&cert, &key).map_err(|_| no_key())?;
                let chain = CertificateDer::pem_slice_iter(cert.as_bytes()).flatten().collect();
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| no_key())?;
                config.with_client_auth_cert(chain, key).map_err(unusable)?
            }
        };
        Ok(Self { options, probe: Arc::new(config).into(), hosts: hosts.to_vec() })
    }

    /// Shakes hands with each server, and returns the first objection from either side.
    pub async fn refusal(&self) -> Option<rustls::Error> {
        let probes = self.hosts.iter().map(|host| timeout(PROBE_TIMEOUT, self.shake_hands(host)));
        let mut errors = join_all(probes).await.into_iter().flatten().filter_map(Result::err);
        errors.find_map(|error| error.downcast().ok())
    }

    async fn shake_hands(&self, host: &Host) -> io::Result<u8> {
        let name = ServerName::try_from(host.name.clone()).map_err(io::Error::other)?;
        let socket = TcpStream::connect((host.name.as_str(), host.port)).await?;
        // In TLS 1.3 the verdict on the client's certificate comes after the handshake.
        self.probe.connect(name, socket).await?.read_u8().await
    }
}

fn unusable(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::wrap(ErrorKind::Invalid, error).context("cannot use a TLS file")
}
