//! The stored format: keys and their values.

use std::fmt::{Display, Write};
use std::time::{Duration, SystemTime};

use etcd_client::KeyValue;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::mirror::Change;
use crate::backend::{Entry, Scope};
use crate::recipes::part::MARK;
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

    /// An empty key that is rarely written, and goes with its lease.
    pub fn decoy(&self) -> String {
        format!("{}decoy", self.root)
    }

    /// What the keys of one name start with. No name contains NUL, so no two queues overlap.
    pub fn queue(&self, name: &Name) -> String {
        [&self.locks, &**name, "\0"].concat()
    }

    pub fn key(&self, name: &Name, suffix: impl Display) -> String {
        let mut key = String::with_capacity(self.locks.len() + name.len() + 32);
        // Writing to a string cannot fail.
        let _ = write!(key, "{}{name}\0{suffix}", self.locks);
        key
    }

    pub fn scope(&self, scope: Scope<'_>) -> String {
        match scope {
            Scope::Name(name) => self.queue(name),
            Scope::Prefix(prefix) => format!("{}{prefix}", self.locks),
            Scope::Parts(base) => format!("{}{base}{MARK}", self.locks),
        }
    }

    /// The lock that `key` belongs to, and what tells the key from the others in its queue.
    pub fn split<'a>(&self, key: &'a [u8]) -> Option<(&'a str, &'a str)> {
        let (name, suffix) = self.split_bytes(key)?;
        Some((str::from_utf8(name).ok()?, str::from_utf8(suffix).ok()?))
    }

    pub fn split_bytes<'a>(&self, key: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let mut parts = key.strip_prefix(self.locks.as_bytes())?.splitn(2, |byte| *byte == 0);
        Some((parts.next()?, parts.next()?))
    }

    /// What became of a key that is `live`, or else was deleted. `None` if it is in no queue.
    pub fn change<'a>(&self, stored: &'a KeyValue, live: bool) -> Option<Change<'a>> {
        let (name, suffix) = self.split_bytes(stored.key())?;
        let created = live.then(|| stored.create_revision());
        Some(Change { name, suffix, revision: stored.mod_revision(), created })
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

/// Encodes the [`Value`]s of one request, and a holder only when the label changes.
pub(super) struct Values<'a> {
    holder: &'a Holder,
    joined: u64,
    last: Option<(Option<&'a str>, String)>,
}

impl<'a> Values<'a> {
    pub fn new(holder: &'a Holder) -> Self {
        Self { holder, joined: u64::try_from(now().as_millis()).unwrap_or_default(), last: None }
    }

    pub fn holder(&mut self, label: Option<&'a str>) -> &str {
        self.last.take_if(|(last, _)| *last != label);
        &self.last.get_or_insert_with(|| (label, self.holder.with_label(label).encode())).1
    }

    pub fn encode(&mut self, grant: GrantId, offset: i64, label: Option<&'a str>) -> String {
        let joined = self.joined;
        let holder = self.holder(label);
        let mut value = String::with_capacity(holder.len() + 128);
        // Writing to a string cannot fail.
        let _ = write!(value, r#"{{"format":{FORMAT},"grant":"{grant}","offset":{offset},"#);
        let _ = write!(value, r#""joined":{joined},"holder":{holder}}}"#);
        value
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_decode_with_their_own_labels() {
        let holder = Holder { host: "h".into(), process: 1, label: "own".into() };
        let (mut values, grant) = (Values::new(&holder), GrantId::from(7));
        for label in [None, Some("\"\n"), Some("\"\n"), Some(""), None] {
            let value: Value = serde_json::from_str(&values.encode(grant, 5, label)).unwrap();
            assert_eq!((value.format, value.grant, value.offset), (1, grant.to_string(), 5));
            assert_eq!(value.holder, holder.with_label(label));
        }
    }
}
