//! The stored format: keys and their values.

use std::time::{Duration, SystemTime};

use etcd_client::KeyValue;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::backend::{Entry, Scope};
use crate::{Error, GrantId, Holder, Name, Namespace, Result};

const FORMAT: u32 = 1;

pub(super) struct Layout {
    root: String,
    locks: String,
}

impl Layout {
    pub fn new(namespace: &Namespace) -> Self {
        let root = format!("/fenced/{namespace}/");
        Self { locks: format!("{root}locks/"), root }
    }

    pub fn root(&self) -> &str {
        &self.root
    }

    pub fn issuer(&self) -> String {
        format!("{}issuer", self.root)
    }

    /// What the keys of one name start with. No name contains NUL, so no two queues overlap.
    pub fn queue(&self, name: &Name) -> String {
        format!("{}{name}\0", self.locks)
    }

    pub fn scope(&self, scope: Scope<'_>) -> String {
        match scope {
            Scope::Name(name) => self.queue(name),
            Scope::Prefix(prefix) => format!("{}{prefix}", self.locks),
        }
    }

    /// The lock that `key` belongs to, and what tells the key from the others in its queue.
    pub fn split<'a>(&self, key: &'a [u8]) -> Option<(&'a str, &'a str)> {
        str::from_utf8(key).ok()?.strip_prefix(&self.locks)?.split_once('\0')
    }

    pub fn entry(&self, stored: &KeyValue) -> Result<StoredEntry> {
        let (name, _) = self.split(stored.key()).ok_or_else(|| foreign(stored))?;
        let value: Value = decode(stored)?;
        Ok(StoredEntry {
            key: stored.key().to_vec(),
            name: Name::new(name).map_err(|_| foreign(stored))?,
            grant: value.grant.parse().map_err(|_| foreign(stored))?,
            created: stored.create_revision(),
            modified: stored.mod_revision(),
            value,
        })
    }
}

/// The value of a namespace's one permanent key.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Issuer {
    format: u32,
    /// What to add to a create revision to make a token.
    pub offset: i64,
}

impl Issuer {
    pub fn new(offset: i64) -> Self {
        Self { format: FORMAT, offset }
    }
}

/// The value of an entry's key.
#[derive(Serialize, Deserialize)]
pub(super) struct Value {
    format: u32,
    grant: String,
    /// The issuer's offset when the entry joined, brought up to date before it is granted. So
    /// anyone can tell a holder's number, however often the issuer has been raised since.
    pub offset: i64,
    /// Milliseconds since 1970 by the client's clock, as etcd records no times.
    joined: u64,
    holder: Holder,
}

impl Value {
    pub fn new(grant: GrantId, offset: i64, holder: Holder) -> Self {
        let joined = u64::try_from(now().as_millis()).unwrap_or_default();
        Self { format: FORMAT, grant: grant.to_string(), offset, joined, holder }
    }
}

/// An entry as it was read.
pub(super) struct StoredEntry {
    pub key: Vec<u8>,
    pub name: Name,
    pub grant: GrantId,
    pub created: i64,
    pub modified: i64,
    pub value: Value,
}

impl StoredEntry {
    pub fn number(&self) -> i64 {
        self.created.saturating_add(self.value.offset)
    }

    pub fn into_entry(self, holds: bool) -> Entry {
        Entry {
            number: Some(self.number()),
            age: now().saturating_sub(Duration::from_millis(self.value.joined)),
            name: self.name,
            grant: self.grant,
            holds,
            holder: self.value.holder,
        }
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    // Only a map with keys other than strings could fail.
    serde_json::to_vec(value).unwrap_or_default()
}

pub(super) fn decode<T: DeserializeOwned>(stored: &KeyValue) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Versioned { format } =
        serde_json::from_slice(stored.value()).map_err(|_| foreign(stored))?;
    if format > FORMAT {
        return Err(Error::invalid(format!(
            "etcd holds locks in format {format}, newer than this build's {FORMAT}: upgrade Fenced"
        )));
    }
    serde_json::from_slice(stored.value()).map_err(|_| foreign(stored))
}

fn foreign(stored: &KeyValue) -> Error {
    let key = String::from_utf8_lossy(stored.key());
    Error::invalid(format!("the etcd key {key:?} was not written by Fenced"))
}
