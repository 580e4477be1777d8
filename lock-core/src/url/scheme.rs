//! The schemes, in every spelling.

use crate::Error;

/// What SQLAlchemy puts after a `+`. Any other word there might ask for something.
const DRIVERS: &str = "psycopg psycopg2 psycopg2cffi psycopg_async asyncpg pg8000 mysqldb pymysql \
    cymysql mysqlconnector mariadbconnector aiomysql asyncmy";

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
    /// `s3://`, `s3a://`
    S3,
    /// `gs://`
    Gcs,
    /// `az://`, `azure://`
    Azure,
    /// `file://`
    File,
}

impl Scheme {
    /// Whether it is a bucket or a directory, which can be a store and cannot hold locks.
    pub fn is_object_store(self) -> bool {
        matches!(self, Self::S3 | Self::Gcs | Self::Azure | Self::File)
    }

    /// The scheme, and whether this lower-case spelling of it asks for TLS.
    pub(super) fn parse(spelling: &str) -> Option<(Self, bool)> {
        let (base, topology) =
            spelling.split_once('+').map_or((spelling, None), |(b, t)| (b, Some(t)));
        let scheme = match (base, topology) {
            ("memory", None) => Self::Memory,
            ("sqlite" | "sqlite3", None) => Self::Sqlite,
            ("postgres" | "postgresql" | "postgis" | "pgsql", None) => Self::Postgres,
            ("mysql" | "mariadb" | "mysql2" | "trilogy", None) => Self::MySql,
            ("etcd" | "etcds", None) => Self::Etcd,
            ("zk" | "zks" | "zookeeper" | "zookeepers", None) => Self::ZooKeeper,
            ("s3" | "s3a", None) => Self::S3,
            ("gs", None) => Self::Gcs,
            ("az" | "azure", None) => Self::Azure,
            ("file", None) => Self::File,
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

    pub(super) fn default_port(self) -> u16 {
        match self {
            Self::Memory | Self::Sqlite | Self::S3 | Self::Gcs | Self::Azure | Self::File => 0,
            Self::Postgres => 5432,
            Self::MySql => 3306,
            Self::Redis | Self::RedisCluster => 6379,
            Self::RedisSentinel => 26379,
            Self::Etcd => 2379,
            Self::ZooKeeper => 2181,
        }
    }
}

/// `text` in lower case, and without what a framework adds: `jdbc:` in front, or a driver behind.
pub(super) fn spelling(text: &str) -> String {
    let text = text.to_ascii_lowercase();
    let text = text.strip_prefix("jdbc:").unwrap_or(&text);
    match text.split_once('+') {
        Some((base, driver)) if DRIVERS.split(' ').any(|it| it == driver) => base.into(),
        _ => text.into(),
    }
}

/// The refusal of `text`, which has no known scheme. It quotes nothing.
pub(super) fn unknown(text: &str) -> Error {
    let text = text.to_ascii_lowercase();
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    let hint = if text.is_empty() {
        "this one is empty"
    } else if starts(&["$", "{{", "%"]) {
        "this one is a variable that was not expanded"
    } else if starts(&["http:", "https:"]) {
        "for etcd, write etcd:// for http:// and etcds:// for https://; \
         a bucket is s3://BUCKET/PREFIX?endpoint=…; \
         other servers need their own protocol's URL, not that of a REST API"
    } else if starts(&["prisma"]) {
        "give the database's direct URL, not that of Prisma's proxy"
    } else if starts(&["file:", "sqlite+", "/", "."]) {
        "a SQLite file is sqlite://PATH, so an absolute path has three slashes, \
         and a directory of objects is file:///DIR"
    } else {
        "the form is SCHEME://USER:PASSWORD@HOST:PORT/DATABASE"
    };
    Error::invalid(format!(
        "the URL must start with memory://, sqlite://, postgres://, mysql://, redis://, rediss://, \
         redis+sentinel://, redis+cluster://, etcd://, etcds://, zk://, zks://, s3://, gs://, \
         az:// or file://; {hint}"
    ))
}
