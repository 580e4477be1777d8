//! How a service is set up.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use lock_core::{Locks, Url};
use serde::{Deserialize, Serialize};

use crate::Observer;

/// The settings of a [`Service`](crate::Service).
#[derive(Clone)]
pub struct Config {
    /// The database: SQLite, Postgres or MySQL.
    pub store: Url,
    /// The lock service, if it is not the store. Either URL may name the namespace.
    pub locks: Option<Url>,
    /// The lock client's TTL, watchdog and other settings.
    pub client: lock_core::Builder,
    /// What checks the writes.
    pub guard: Guard,
    /// How long each attempt at a request may wait for its locks.
    pub wait: Duration,
    /// How long one batch may take, pauses included.
    pub timeout: Duration,
    /// The most requests that may be queued or running.
    pub capacity: usize,
    /// The size of the store's connection pool.
    pub connections: u32,
    /// Told of each stage of each batch.
    pub observer: Option<Arc<dyn Observer>>,
}

impl Config {
    /// The default settings, with the locks in the store.
    pub fn new(store: Url) -> Self {
        Self {
            store,
            locks: None,
            client: Locks::builder().label("demo-inventory"),
            guard: Guard::Fenced,
            wait: Duration::from_secs(10),
            timeout: Duration::from_secs(20),
            capacity: 1024,
            connections: 16,
            observer: None,
        }
    }

    /// The URL of the lock service.
    pub fn locks(&self) -> &Url {
        self.locks.as_ref().unwrap_or(&self.store)
    }
}

/// What checks the writes. All but the first are broken on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Guard {
    /// Claim first, and check the claim with the read and inside the write
    Fenced,
    /// Claim first and check the write, but read through the pool
    // Not for the page, whose experiments have one server.
    #[serde(skip)]
    UnguardedRead,
    /// Reject a write only if one with a higher token came before it
    WriteOnly,
    /// Trust the lock
    Off,
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
