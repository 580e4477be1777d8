//! Reading all of a namespace's fences, a few thousand at a time.
//!
//! etcd walks its index over a whole range, whatever the limit. Paging from a cursor to the end would
//! take time by the square of the names, so a range that is too large is split by its hash instead.

use etcd_client::{GetOptions, KeyValue};
use lock_core::{Name, Namespace};

use super::keys::{self, HASH_DIGITS};
use super::wire::Wires;
use crate::Result;
use crate::buffered::text;

const PAGE: i64 = 5000;

pub(super) struct Scan<'a> {
    wires: &'a Wires,
    root: String,
    /// The prefixes that are left.
    ahead: Vec<String>,
}

impl<'a> Scan<'a> {
    pub fn new(wires: &'a Wires, namespace: &Namespace) -> Self {
        let root = keys::fences(namespace);
        Self { wires, ahead: vec![root.clone()], root }
    }

    /// The next prefix, and the records under it.
    pub async fn next(&mut self) -> Result<Option<(String, Vec<KeyValue>)>> {
        while let Some(prefix) = self.ahead.pop() {
            let limit = if prefix.len() < self.root.len() + HASH_DIGITS { PAGE } else { 0 };
            let options = GetOptions::new().with_prefix().with_limit(limit);
            let mut page = self.wires.get(prefix.as_bytes(), Some(options)).await?;
            if !page.more() || limit == 0 {
                return Ok(Some((prefix, page.take_kvs())));
            }
            self.ahead.extend((0..16).map(|digit| format!("{prefix}{digit:x}")));
        }
        Ok(None)
    }

    pub fn name(&self, record: &KeyValue) -> Result<Name> {
        text::name(record.key().get(self.root.len() + HASH_DIGITS + 1..).unwrap_or_default())
    }
}
