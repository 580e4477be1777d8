//! The kinds of back end.

use std::{fmt, str::FromStr};

use clap::ValueEnum;

use super::recipes;

/// A kind of back end or store. It prints and parses as the name of its cargo feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ValueEnum)]
pub enum Kind {
    /// In this process.
    Memory,
    /// A SQLite file.
    Sqlite,
    /// Postgres.
    #[value(alias = "postgresql")]
    Postgres,
    /// MariaDB or MySQL, whichever is found first.
    #[value(name = "mysql", alias = "mariadb")]
    MySql,
    /// Redis or Valkey, whichever is found first.
    #[value(alias = "valkey")]
    Redis,
    /// etcd.
    Etcd,
    /// ZooKeeper.
    #[value(name = "zookeeper", alias = "zk")]
    ZooKeeper,
    /// MinIO, as a store.
    #[value(alias = "minio")]
    S3,
    /// A directory, as a store.
    File,
}

impl Kind {
    /// Every kind of lock back end.
    pub const ALL: [Self; 7] = [
        Self::Memory,
        Self::Sqlite,
        Self::Postgres,
        Self::MySql,
        Self::Redis,
        Self::Etcd,
        Self::ZooKeeper,
    ];

    /// The kinds that can also be a guarded store.
    pub const SQL: [Self; 3] = [Self::Sqlite, Self::Postgres, Self::MySql];

    /// The object stores, which hold no locks.
    pub const OBJECTS: [Self; 2] = [Self::S3, Self::File];

    /// Whether there is a server process, and so an address to proxy and something to kill.
    pub fn has_server(self) -> bool {
        !matches!(self, Self::Memory | Self::Sqlite | Self::File)
    }

    /// Whether this machine has the programs that it takes to start one.
    pub fn installed(self) -> bool {
        recipes::of(self).is_none_or(|recipe| recipe.program().is_ok())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl FromStr for Kind {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        <Self as ValueEnum>::from_str(text, true).map_err(|_| {
            let known = Self::ALL.map(|kind| kind.to_string()).join(", ");
            anyhow::anyhow!("{text:?} is not one of {known}")
        })
    }
}
