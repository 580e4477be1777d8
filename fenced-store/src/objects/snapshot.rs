use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;

use super::data::{self, ObjectStream, Upload};
use super::shelf::Shelf;
use crate::{Result, Token};

/// The objects of one lock name, as one commit left them.
/// [`ObjectDb::snapshot`](crate::ObjectDb::snapshot) takes one.
///
/// An object that has been replaced stays until the next transaction that writes, or until pruning.
/// Reading it after that fails as [`Conflict`](crate::ErrorKind::Conflict): take a new snapshot.
pub struct ObjectSnapshot {
    pub(super) shelf: Shelf,
    pub(super) objects: BTreeMap<String, Upload>,
    /// The reader's, if it is guarded.
    pub(super) token: Option<Token>,
}

impl ObjectSnapshot {
    /// Each key and its object's size, in byte order of the keys.
    pub fn list(&self) -> impl Iterator<Item = (&str, u64)> {
        self.objects.iter().map(|(key, upload)| (key.as_str(), upload.size))
    }

    /// Reads a whole object into memory. Cancel-safe.
    pub async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        data::collect(self.stream(key)).await
    }

    /// Reads an object of any size.
    pub fn stream(&self, key: &str) -> Option<ObjectStream> {
        Some(self.objects.get(key)?.clone().fetch(self.shelf.clone(), self.token.clone()))
    }
}

impl fmt::Debug for ObjectSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.list()).finish()
    }
}
