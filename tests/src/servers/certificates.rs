//! Private certificate authorities for the TLS variants.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};

use super::{Sandbox, USER};

/// Paths of PEM files. Keys are ECDSA P-256 in PKCS #8.
#[derive(Debug)]
pub struct Certificates {
    /// The authority that signed every server's certificate, and that servers trust.
    pub ca: String,
    /// The servers' certificate, valid for `127.0.0.1` and `localhost`.
    pub server_cert: String,
    /// The key of `server_cert`.
    pub server_key: String,
    /// A certificate that servers accept, in the name of [`USER`].
    pub client_cert: String,
    /// The key of `client_cert`.
    pub client_key: String,
    /// An unrelated authority. A client that trusts this one must refuse the servers.
    pub untrusted_ca: String,
    /// A client certificate from the unrelated authority, which servers refuse.
    pub untrusted_cert: String,
    /// The key of `untrusted_cert`.
    pub untrusted_key: String,
    _files: Sandbox,
}

/// This process's certificates, made on first use.
pub fn certificates() -> Result<&'static Certificates> {
    static MADE: LazyLock<Result<Certificates>> = LazyLock::new(make);
    MADE.as_ref().map_err(|error| anyhow!("making certificates: {error:#}"))
}

fn make() -> Result<Certificates> {
    let files = Sandbox::new("certificates")?;
    let trusted = authority("Fenced test CA")?;
    let untrusted = authority("Unrelated test CA")?;
    let issue = |file: &str, name: &str, issuer: &CertifiedIssuer<KeyPair>| {
        let mut params = CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?;
        params.distinguished_name.push(DnType::CommonName, name);
        // Servers are each other's clients in a group.
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        anyhow::Ok((
            files.write(&format!("{file}.pem"), params.signed_by(&key, issuer)?.pem())?,
            files.write(&format!("{file}.key"), key.serialize_pem())?,
        ))
    };
    let (server_cert, server_key) = issue("server", "localhost", &trusted)?;
    let (client_cert, client_key) = issue("client", USER, &trusted)?;
    let (untrusted_cert, untrusted_key) = issue("untrusted", USER, &untrusted)?;
    Ok(Certificates {
        ca: files.write("ca.pem", trusted.pem())?,
        server_cert,
        server_key,
        client_cert,
        client_key,
        untrusted_ca: files.write("untrusted-ca.pem", untrusted.pem())?,
        untrusted_cert,
        untrusted_key,
        _files: files,
    })
}

fn authority(name: &str) -> Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}
