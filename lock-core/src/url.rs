//! Connection URLs, read the same way for every back end and store.
//!
//! General URL parsers print passwords and take a single host, so Fenced has its own.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};

use crate::{Error, Namespace, Result};

const MAX_LEN: usize = 8192;

/// What a URL points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// `memory://`
    Memory,
    /// `sqlite://`
    Sqlite,
    /// `postgres://`, `postgresql://`
    Postgres,
    /// `mysql://`, `mariadb://`
    MySql,
    /// `redis://`, `valkey://`
    Redis,
    /// `redis+sentinel://`, `valkey+sentinel://`
    RedisSentinel,
    /// `redis+cluster://`, `valkey+cluster://`
    RedisCluster,
    /// `etcd://`
    Etcd,
    /// `zk://`, `zookeeper://`
    ZooKeeper,
}

impl Scheme {
    /// The scheme, and whether this spelling of it asks for TLS.
    fn parse(text: &str) -> Option<(Self, bool)> {
        let (base, topology) = text.split_once('+').map_or((text, None), |(b, t)| (b, Some(t)));
        let scheme = match (base, topology) {
            ("memory", None) => Self::Memory,
            ("sqlite" | "sqlite3", None) => Self::Sqlite,
            ("postgres" | "postgresql", None) => Self::Postgres,
            ("mysql" | "mariadb", None) => Self::MySql,
            ("etcd" | "etcds", None) => Self::Etcd,
            ("zk" | "zks" | "zookeeper" | "zookeepers", None) => Self::ZooKeeper,
            ("redis" | "rediss" | "valkey" | "valkeys", _) => match topology {
                None => Self::Redis,
                Some("sentinel") => Self::RedisSentinel,
                Some("cluster") => Self::RedisCluster,
                Some(_) => return None,
            },
            _ => return None,
        };
        Some((scheme, matches!(base, "rediss" | "valkeys" | "etcds" | "zks" | "zookeepers")))
    }

    fn default_port(self) -> u16 {
        match self {
            Self::Memory | Self::Sqlite => 0,
            Self::Postgres => 5432,
            Self::MySql => 3306,
            Self::Redis | Self::RedisCluster => 6379,
            Self::RedisSentinel => 26379,
            Self::Etcd => 2379,
            Self::ZooKeeper => 2181,
        }
    }
}

/// One server in a URL. `Display` gives `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// A host name or an IP address, without brackets.
    pub name: String,
    /// The port given, or the scheme's usual one.
    pub port: u16,
}

impl Host {
    fn parse(text: &str, default_port: u16) -> Result<Self> {
        let bad_host = || Error::invalid("the URL has a bad host; an IPv6 address goes in [ ]");
        let (name, port) = match text.strip_prefix('[') {
            Some(rest) => {
                let (name, port) = rest.split_once(']').ok_or_else(bad_host)?;
                name.parse::<Ipv6Addr>().map_err(|_| bad_host())?;
                (name, port)
            }
            None => {
                let (name, port) = text.split_at(text.find(':').unwrap_or(text.len()));
                let allowed = |c: char| c.is_alphanumeric() || "-._%".contains(c);
                if name.is_empty() || !name.chars().all(allowed) {
                    return Err(bad_host());
                }
                (name, port)
            }
        };
        let port = match port {
            "" => Some(default_port),
            _ => port.strip_prefix(':').and_then(|port| port.parse().ok()),
        };
        let port = port.filter(|&port| port != 0);
        let port = port.ok_or_else(|| Error::invalid("the URL's port is not from 1 to 65535"))?;
        Ok(Self { name: decode(name)?, port })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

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
/// `Display`, `Debug` and parse errors leave out the credentials and the parameters.
#[derive(Clone)]
pub struct Url {
    scheme: Scheme,
    spelling: String,
    user: Option<String>,
    password: Option<SecretString>,
    hosts: Vec<Host>,
    path: String,
    namespace: Option<Namespace>,
    tls: Option<TlsFiles>,
    params: BTreeMap<String, SecretString>,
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

    /// The servers. Empty only for memory, SQLite, and SQL URLs that name a socket.
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// What follows the hosts, without slashes at either end. For SQLite, the file's whole path.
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
        if let Some(key) = self.params.keys().find(|key| !known.contains(&key.as_str())) {
            let known = [&["namespace", "tls_ca", "tls_cert", "tls_key"], known].concat();
            let known = known.join(", ");
            return Err(Error::invalid(format!("unknown URL parameter {key:?}; known: {known}")));
        }
        Ok(self.params.iter().map(|(key, value)| (key.as_str(), value.expose_secret())).collect())
    }

    fn read_location(&mut self, location: &str, query: &str) -> Result<()> {
        if self.scheme == Scheme::Memory && !location.trim_matches('/').is_empty() {
            return Err(Error::invalid(
                "memory:// takes no host or path: to share its locks, clone a `Memory`",
            ));
        }
        if matches!(self.scheme, Scheme::Memory | Scheme::Sqlite) {
            self.path = decode(location)?;
            return Ok(());
        }
        let (authority, path) = location.split_once('/').unwrap_or((location, ""));
        // A `/` or `?` in a password would otherwise turn the rest of it into printable parts.
        if path.contains('@') || query.contains('@') {
            return Err(Error::invalid(
                "the URL has an `@` after its host: write it as %40, \
                 and write `/` and `?` in a password as %2F and %3F",
            ));
        }
        // The path is printed, and a misplaced parameter may be a password.
        if path.contains('=') {
            return Err(Error::invalid(
                "the URL's parameters follow a `?`: in its path, write `=` as %3D",
            ));
        }
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        self.user = Some(decode(user)?).filter(|user| !user.is_empty());
        self.password = Some(decode(password)?).filter(|text| !text.is_empty()).map(Into::into);
        self.path = decode(path.trim_matches('/'))?;
        self.hosts = (hosts.split(',').map(str::trim).filter(|host| !host.is_empty()))
            .map(|host| Host::parse(host, self.scheme.default_port()))
            .collect::<Result<_>>()?;
        if self.hosts.is_empty() && !matches!(self.scheme, Scheme::Postgres | Scheme::MySql) {
            return Err(Error::invalid("the URL names no host"));
        }
        Ok(())
    }

    fn read_query(&mut self, query: &str) -> Result<()> {
        let mut params = BTreeMap::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = (pair.split_once('='))
                .ok_or_else(|| Error::invalid("each URL parameter is written key=value"))?;
            let key = decode(key)?.to_ascii_lowercase();
            // A driver would quote the value that it cannot read, and with it the password.
            if value.to_ascii_lowercase().contains("password=") {
                return Err(Error::invalid("the URL's parameters are separated by `&`"));
            }
            if params.insert(key.clone(), decode(value)?).is_some() {
                return Err(Error::invalid(format!("the URL parameter {key:?} is given twice")));
            }
        }
        self.namespace = params.remove("namespace").map(Namespace::try_from).transpose()?;
        let mut file = |key| params.remove(key).map(PathBuf::from);
        let (ca, identity) = match (file("tls_ca"), file("tls_cert"), file("tls_key")) {
            (ca, Some(cert), Some(key)) => (ca, Some((cert, key))),
            (ca, None, None) => (ca, None),
            _ => {
                return Err(Error::invalid(
                    "give the URL parameters tls_cert and tls_key together",
                ));
            }
        };
        if ca.is_some() || identity.is_some() {
            self.tls = Some(TlsFiles { ca, identity });
        }
        self.params = params.into_iter().map(|(key, value)| (key, value.into())).collect();
        Ok(())
    }
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.len() > MAX_LEN || text.contains(char::is_control) {
            return Err(Error::invalid(format!("a URL is one line of at most {MAX_LEN} bytes")));
        }
        let unknown = || {
            Error::invalid(
                "the URL must start with memory://, sqlite://, postgres://, mysql://, redis://, \
                 rediss://, redis+sentinel://, redis+cluster://, etcd://, etcds://, zk:// or zks://",
            )
        };
        let (spelling, rest) = text.split_once(':').ok_or_else(unknown)?;
        let spelling = spelling.to_ascii_lowercase();
        let (scheme, tls) = Scheme::parse(&spelling).ok_or_else(unknown)?;
        let rest = match rest.strip_prefix("//") {
            Some(rest) => rest,
            None if scheme == Scheme::Sqlite => rest,
            None => return Err(unknown()),
        };
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut url = Self {
            scheme,
            spelling,
            user: None,
            password: None,
            hosts: Vec::new(),
            path: String::new(),
            namespace: None,
            tls: tls.then(TlsFiles::default),
            params: BTreeMap::new(),
        };
        url.read_location(location, query)?;
        url.read_query(query)?;
        Ok(url)
    }
}

fn decode(text: &str) -> Result<String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(Error::invalid("the URL has a %-escape that is NUL or not UTF-8")),
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        let bare = self.path.is_empty() || matches!(self.scheme, Scheme::Memory | Scheme::Sqlite);
        let location = [hosts.join(","), self.path.clone()].join(if bare { "" } else { "/" });
        write!(f, "{}://{}", self.spelling, location.replace(char::is_control, "?"))
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Url({self})")
    }
}

/// Hides every URL among `inputs` that `message` quotes. It is for the errors of code that does not
/// know a URL from other text, such as a command-line parser.
///
/// ```
/// let message = "unexpected argument 'redis://:secret@cache'";
/// let hidden = lock_core::url::conceal(message, ["run", "redis://:secret@cache"]);
/// assert_eq!(hidden, "unexpected argument 'redis:…'");
/// ```
pub fn conceal(message: &str, inputs: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let mut secrets = Vec::new();
    for input in inputs {
        let input = input.as_ref().to_string_lossy();
        secrets.extend(input.find("://").map(|at| input[at..].to_owned()));
    }
    // Longest first, as one may be the start of another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.iter().fold(message.to_owned(), |text, secret| text.replace(secret, ":…"))
}
