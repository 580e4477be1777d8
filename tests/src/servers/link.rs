//! URLs in parts.

use std::{collections::BTreeMap, fmt, net::SocketAddr};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Kind;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const RESERVED_IN_PATHS: &AsciiSet = &RESERVED.remove(b'/');

/// A server's URL in parts, for a test to vary. `to_string()` gives the URL, password included,
/// with every part percent-encoded.
#[derive(Clone, Debug)]
#[must_use]
pub struct Link {
    pub(super) kind: Kind,
    pub(super) scheme: String,
    pub(super) login: Option<(String, String)>,
    pub(super) hosts: Vec<SocketAddr>,
    pub(super) path: String,
    pub(super) params: BTreeMap<String, String>,
}

impl Link {
    /// Logs in as someone else. An empty password is left out.
    pub fn login(mut self, user: &str, password: &str) -> Self {
        self.login = Some((user.into(), password.into()));
        self
    }

    /// Does not log in.
    pub fn anonymous(mut self) -> Self {
        self.login = None;
        self
    }

    /// Connects to these addresses instead, such as those of fault proxies.
    pub fn via(mut self, hosts: impl IntoIterator<Item = SocketAddr>) -> Self {
        self.hosts = hosts.into_iter().collect();
        match self.hosts.pop_if(|_| self.kind == Kind::S3) {
            Some(endpoint) => self.param("endpoint", &format!("http://{endpoint}")),
            None => self,
        }
    }

    /// Replaces the path: a database, a chroot or the name of a primary.
    pub fn path(mut self, path: &str) -> Self {
        self.path = format!("/{}", path.trim_start_matches('/'));
        self
    }

    /// Sets a parameter, such as `namespace` or `tls_ca`.
    pub fn param(mut self, name: &str, value: &str) -> Self {
        self.params.insert(name.into(), value.into());
        self
    }

    /// Removes a parameter.
    pub fn without(mut self, name: &str) -> Self {
        self.params.remove(name);
        self
    }

    /// The same destination as sqlx spells it, for a pool that a test opens by itself.
    pub fn for_sqlx(&self) -> String {
        let mut link = self.clone().without("namespace");
        if link.params.contains_key("tls_ca") {
            let mode = if link.kind == Kind::MySql { "verify_identity" } else { "verify-full" };
            link = link.param("ssl-mode", mode);
        }
        for (ours, theirs) in
            [("tls_ca", "ssl-ca"), ("tls_cert", "ssl-cert"), ("tls_key", "ssl-key")]
        {
            if let Some(value) = link.params.remove(ours) {
                link = link.param(theirs, &value);
            }
        }
        if link.kind == Kind::Sqlite {
            link = link.param("mode", "rwc");
        }
        link.to_string()
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://", self.scheme)?;
        if let Some((user, password)) = &self.login {
            write!(f, "{}", utf8_percent_encode(user, RESERVED))?;
            if !password.is_empty() {
                write!(f, ":{}", utf8_percent_encode(password, RESERVED))?;
            }
            f.write_str("@")?;
        }
        let hosts: Vec<_> = self.hosts.iter().map(SocketAddr::to_string).collect();
        write!(f, "{}{}", hosts.join(","), utf8_percent_encode(&self.path, RESERVED_IN_PATHS))?;
        for (index, (name, value)) in self.params.iter().enumerate() {
            let separator = if index == 0 { '?' } else { '&' };
            write!(f, "{separator}{name}={}", utf8_percent_encode(value, RESERVED_IN_PATHS))?;
        }
        Ok(())
    }
}
