//! From text to a [`Url`]. No error here quotes the text.

use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::host::{self, Host, Written};
use super::query::{Query, is_login, refuse_stray_password};
use super::scheme::{self, Scheme};
use super::{TlsFiles, Url, libpq, pasted};
use crate::{Error, Namespace, Result};

const MAX_LEN: usize = 8192;

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let not_a_line = || Error::invalid(format!("a URL is one line of at most {MAX_LEN} bytes"));
        if text.len() > MAX_LEN {
            return Err(not_a_line());
        }
        let (text, tls) = pasted::unwrap(text)?;
        if text.contains(char::is_control) {
            return Err(not_a_line());
        }
        let mut parts = match libpq::keywords(text)? {
            Some(query) => Parts { query, ..Parts::new("postgres".into(), text)? },
            None => Parts::split(text)?,
        };
        parts.tls |= tls;
        parts.into_url()
    }
}

/// A URL as it was written, with its escapes undone.
struct Parts {
    scheme: Scheme,
    spelling: String,
    tls: bool,
    user: String,
    /// `None` if the login has no `:`.
    password: Option<String>,
    hosts: Vec<Written>,
    path: String,
    query: Query,
}

impl Parts {
    fn new(spelling: String, text: &str) -> Result<Self> {
        let (scheme, tls) = Scheme::parse(&spelling).ok_or_else(|| scheme::unknown(text))?;
        let (user, password, hosts, path, query) = Default::default();
        Ok(Self { scheme, spelling, tls, user, password, hosts, path, query })
    }

    fn split(text: &str) -> Result<Self> {
        let jdbc = text.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("jdbc:"));
        let scheme_and_rest = text[if jdbc { 5 } else { 0 }..].split_once(':');
        let (spelling, rest) = scheme_and_rest.ok_or_else(|| scheme::unknown(text))?;
        let mut parts = Self::new(scheme::spelling(spelling), text)?;
        let rest = match (parts.scheme, rest.strip_prefix("//")) {
            (Scheme::Sqlite, file) => file.unwrap_or(rest),
            (_, None) => return Err(scheme::unknown(text)),
            (Scheme::Memory, Some(rest)) => pasted::uncommented(rest),
            (Scheme::File, Some(rest)) if rest.starts_with('/') => pasted::uncommented(rest),
            (Scheme::File, _) => {
                return Err(Error::invalid(
                    "a directory is file:///DIR, with three slashes and an absolute path",
                ));
            }
            (scheme, Some(rest)) if scheme.is_object_store() => bucket(pasted::uncommented(rest))?,
            (_, Some(rest)) => parts.read_authority(pasted::uncommented(rest))?,
        };
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        parts.path = match parts.scheme {
            Scheme::Sqlite => decode(path)?,
            Scheme::Memory if !path.trim_matches('/').is_empty() => {
                return Err(Error::invalid(
                    "memory:// takes no host or path: to share its locks, clone a `Memory`",
                ));
            }
            // The path is printed, and a misplaced parameter may be a password.
            _ if path.contains('=') => {
                return Err(Error::invalid(
                    "the URL's parameters follow a `?`: in its path, write `=` as %3D",
                ));
            }
            Scheme::File => decode(path)?,
            _ => decode(path.trim_matches('/'))?,
        };
        parts.query = Query::parse(query)?;
        if jdbc {
            parts.verify_as_java_does()?;
        }
        Ok(parts)
    }

    /// Reads the login and the hosts, and returns what follows them.
    fn read_authority<'a>(&mut self, text: &'a str) -> Result<&'a str> {
        let end_from = |at: usize| text[at..].find(['/', '?']).map_or(text.len(), |end| at + end);
        let mut end = end_from(0);
        if text[..end].ends_with(':') && text[end..].starts_with("//") && !text.contains('@') {
            return Err(Error::invalid("the URL's scheme is written once, as in etcd://h1,h2"));
        }
        // What cannot be hosts is the start of a login that has a `/` or `?` in its password.
        if let Some(at) = text.find('@').filter(|&at| at > end)
            && host::list(&text[..end]).is_err()
            && !text[..at].split_once('?').is_some_and(|(_, query)| query.contains('='))
        {
            end = end_from(at);
        }
        let (authority, rest) = text.split_at(end);
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let stray = |pair: &str| pair.contains('@') && !pair.split('=').take(1).any(is_login);
        // Any other `/` or `?` in a password would turn the rest of it into printable parts.
        if path.contains('@') || query.split('&').any(stray) {
            return Err(Error::invalid(
                "the URL has an `@` after its host: write it as %40, \
                 and write `/` and `?` in a password as %2F and %3F",
            ));
        }
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').map_or((login, None), |(u, p)| (u, Some(p)));
        (self.user, self.password) = (decode(user)?, password.map(decode).transpose()?);
        self.hosts = host::list(hosts)?;
        Ok(rest)
    }

    /// To the JDBC drivers of Postgres and MariaDB, a bare request for TLS means full verification.
    fn verify_as_java_does(&mut self) -> Result<()> {
        let given = |key: &&str| self.query.get(key).is_some();
        let on =
            |key: &&str| self.query.get(key).is_some_and(|it| !it.eq_ignore_ascii_case("false"));
        if matches!(self.spelling.as_str(), "postgresql" | "mariadb")
            && ["ssl", "usessl"].iter().any(on)
            && !["sslmode", "sslfactory"].iter().any(given)
            && !on(&"trustservercertificate")
        {
            self.query.push("sslmode", "verify-full".into())?;
        }
        Ok(())
    }

    fn into_url(mut self) -> Result<Url> {
        let (user, password) = self.login()?;
        let (hosts, addresses) = match self.scheme {
            Scheme::Postgres => {
                self.path = self.query.take_filled("dbname").unwrap_or(self.path);
                libpq::servers(self.hosts, &mut self.query)?.into_iter().unzip()
            }
            scheme if scheme.is_object_store() => Default::default(),
            scheme => (with_ports(scheme, self.hosts)?, Vec::new()),
        };
        let Self { scheme, spelling, tls, path, mut query, .. } = self;
        let unnamed = [Host { name: String::new(), port: scheme.default_port() }];
        Ok(Url {
            scheme,
            spelling,
            user,
            password: password.map(Into::into),
            hosts: if hosts == unnamed { Vec::new() } else { hosts },
            addresses,
            path,
            namespace: query.take("namespace").map(Namespace::try_from).transpose()?,
            tls: tls_files(&mut query)?.or(tls.then(TlsFiles::default)),
            query,
        })
    }

    /// The user and the password. Where a server's clients take them as parameters, those win.
    fn login(&mut self) -> Result<(Option<String>, Option<String>)> {
        use Scheme::{MySql, Postgres, Redis, RedisCluster, RedisSentinel};

        let redis = matches!(self.scheme, Redis | RedisCluster | RedisSentinel);
        let (mut user, mut password) = (Some(self.user.clone()), self.password.take());
        if redis || matches!(self.scheme, Postgres | MySql) {
            password = self.query.take_filled("password").or(password);
            // As for redis-cli, a login of one part is the password.
            if redis && password.is_none() {
                password = user.take();
            }
            user = self.query.take_filled("user").or(self.query.take_filled("username")).or(user);
        }
        user.as_deref().map(refuse_stray_password).transpose()?;
        Ok((user.filter(|user| !user.is_empty()), password.filter(|text| !text.is_empty())))
    }
}

/// Passes `BUCKET/PREFIX?…` on. It is printed, so what may be a login is refused.
fn bucket(text: &str) -> Result<&str> {
    let path = text.split('?').next().unwrap_or_default();
    let name = path.split('/').next().unwrap_or_default();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain) && !path.contains('@')
    {
        return Ok(text);
    }
    Err(Error::invalid(
        "an object store's URL is SCHEME://BUCKET/PREFIX, with `@` written as %40: \
         the keys and the endpoint go in the environment, or in parameters after a `?`",
    ))
}

fn with_ports(scheme: Scheme, written: Vec<Written>) -> Result<Vec<Host>> {
    if !matches!(scheme, Scheme::Memory | Scheme::Sqlite | Scheme::MySql) {
        if written.is_empty() || written.iter().any(|(name, _)| name.is_empty()) {
            return Err(Error::invalid("the URL names no host"));
        }
        if written.iter().any(|(name, _)| name.starts_with('/')) {
            return Err(Error::invalid("only a SQL server is reached by a socket: give HOST:PORT"));
        }
    }
    let host = |(name, port): Written| Host { name, port: port.unwrap_or(scheme.default_port()) };
    Ok(written.into_iter().map(host).collect())
}

fn tls_files(query: &mut Query) -> Result<Option<TlsFiles>> {
    // The paths are printed by `Debug`.
    if query.get("tls_key").is_some_and(|key| key.contains("PRIVATE KEY")) {
        return Err(Error::invalid("tls_key is the path of a file, not the key itself"));
    }
    match ["tls_ca", "tls_cert", "tls_key"].map(|key| query.take(key).map(PathBuf::from)) {
        [None, None, None] => Ok(None),
        [ca, None, None] => Ok(Some(TlsFiles { ca, identity: None })),
        [ca, Some(cert), Some(key)] => Ok(Some(TlsFiles { ca, identity: Some((cert, key)) })),
        _ => Err(Error::invalid("give the URL parameters tls_cert and tls_key together")),
    }
}

pub(super) fn decode(text: &str) -> Result<String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(Error::invalid(
            "the URL has a %-escape that is NUL or not UTF-8: write a `%` itself as %25",
        )),
    }
}
