//! Connection URLs, read the same way for every back end and store.
//!
//! General URL parsers print passwords and take a single host, so Fenced has its own.

mod conceal;
mod host;
mod libpq;
pub(crate) mod params;
mod parse;
mod pasted;
mod query;
mod scheme;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};

pub use self::conceal::conceal;
pub use self::host::Host;
use self::query::Query;
pub use self::scheme::Scheme;
use crate::{Namespace, Result};

/// The PEM files that a URL names for TLS.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// `tls_ca`: the authorities to trust in place of the public ones.
    pub ca: Option<PathBuf>,
    /// `tls_cert` and `tls_key`: the client's certificate and private key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// A parsed connection URL: `scheme://[user[:password]@]host[:port][,host…][/path][?key=value…]`.
///
/// It is also read from a line of an env file, from a JDBC or SQLAlchemy URL, and from libpq's
/// `host=… dbname=…`. As in libpq, `PGHOST`, `PGHOSTADDR` and `PGPORT` fill in a Postgres URL.
///
/// `Display`, `Debug` and parse errors leave out the credentials and the parameters.
#[derive(Clone)]
pub struct Url {
    scheme: Scheme,
    spelling: String,
    user: Option<String>,
    password: Option<SecretString>,
    hosts: Vec<Host>,
    /// libpq's `hostaddr`, for each host.
    addresses: Vec<Option<IpAddr>>,
    path: String,
    namespace: Option<Namespace>,
    tls: Option<TlsFiles>,
    query: Query,
}

impl Url {
    /// What the URL points at.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// The login name, unless absent or empty.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// The password, in clear.
    pub fn expose_password(&self) -> Option<&str> {
        self.password.as_ref().map(ExposeSecret::expose_secret)
    }

    /// The servers. Empty only for memory, SQLite, object stores, and SQL URLs that name no host.
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// What follows the hosts, without slashes at either end. For SQLite or a directory, the
    /// whole path. For a bucket, its name and the prefix.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The `namespace` parameter.
    pub fn namespace(&self) -> Option<&Namespace> {
        self.namespace.as_ref()
    }

    /// `Some` if the scheme or any `tls_` parameter asks for TLS.
    pub fn tls(&self) -> Option<&TlsFiles> {
        self.tls.as_ref()
    }

    /// The back end's own parameters, by lower-case key. Values may be secrets.
    ///
    /// Fails on a key that is not in `known`: a misspelt `namespace` or `tls_ca` must not pass.
    pub fn expose_params(&self, known: &[&str]) -> Result<BTreeMap<&str, &str>> {
        self.expose_params_if(|key| known.contains(&key), known)
    }

    /// Like [`expose_params`](Self::expose_params), for keys that another library knows. The error
    /// lists `examples`.
    pub fn expose_params_if(
        &self,
        is_known: impl Fn(&str) -> bool,
        examples: &[&str],
    ) -> Result<BTreeMap<&str, &str>> {
        match self.query.iter().find(|param| !is_known(param.key())) {
            Some(param) => Err(param.unknown(examples)),
            None => Ok(self.query.iter().map(|param| (param.key(), param.expose())).collect()),
        }
    }

    /// The address to use in place of looking up the host at `index`.
    #[allow(dead_code, reason = "it needs the Postgres driver's feature")]
    pub(crate) fn address(&self, index: usize) -> Option<IpAddr> {
        self.addresses.get(index).copied().flatten()
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        let bare = self.path.is_empty()
            || matches!(self.scheme, Scheme::Memory | Scheme::Sqlite)
            || self.scheme.is_object_store();
        let location = [hosts.join(","), self.path.clone()].join(if bare { "" } else { "/" });
        write!(f, "{}://{}", self.spelling, location.replace(char::is_control, "?"))
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Url({self})")
    }
}
