//! What the rules take in and give out.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::{Account, Answer, Command, Entry, Id, Item, Key, Order, Request};

/// The keys of the records to read.
#[derive(Debug, Default, Serialize)]
#[expect(missing_docs, reason = "the fields mirror those of `Books`")]
pub struct Wanted<'a> {
    pub items: BTreeSet<&'a Id>,
    pub orders: BTreeSet<&'a Id>,
    pub accounts: BTreeSet<&'a Id>,
    pub answers: BTreeSet<&'a Key>,
}

impl<'a> Wanted<'a> {
    /// All that the decisions on `requests` depend on.
    pub fn by(requests: &'a [Request]) -> Self {
        let mut wanted = Self::default();
        for Request { command, key, .. } in requests {
            wanted.items.extend(command.skus());
            wanted.accounts.extend(command.accounts());
            wanted.answers.insert(key);
            if let Command::Cancel { order, .. } = command {
                wanted.orders.insert(order);
            }
        }
        wanted
    }
}

/// Those of the [`Wanted`] records that exist.
#[derive(Clone, Debug, Default)]
pub struct Books {
    /// By SKU.
    pub items: BTreeMap<Id, Item>,
    /// By id.
    pub orders: BTreeMap<Id, Order>,
    /// By id.
    pub accounts: BTreeMap<Id, Account>,
    /// By idempotency key.
    pub answers: BTreeMap<Key, Answer>,
}

/// What a batch writes. Records come in key order, so that batches lock rows in one order.
#[derive(Debug, Default)]
pub struct Changes {
    /// New and changed items.
    pub items: Vec<ItemChange>,
    /// New and cancelled orders.
    pub orders: Vec<Order>,
    /// New and changed accounts.
    pub accounts: Vec<Account>,
    /// New entries.
    pub entries: Vec<Entry>,
    /// The answers to keys that had none.
    pub answers: Vec<(Key, Answer)>,
}

/// An item's new state.
#[derive(Debug, Serialize)]
pub struct ItemChange {
    /// The item.
    pub sku: Id,
    /// Replaces the stored value, whatever that is by then.
    pub stock: i64,
    /// Added to the stored value. No sale depends on it: it is there to expose a lost update.
    pub newly_sold: i64,
    /// Replaces the stored value.
    pub sequence: i64,
}

impl Changes {
    pub(super) fn between(before: &Books, after: Books, entries: Vec<Entry>) -> Self {
        let item = |Item { sku, stock, sold, sequence }| {
            let newly_sold = sold - before.items.get(&sku).map_or(0, |item| item.sold);
            ItemChange { sku, stock, newly_sold, sequence }
        };
        Self {
            items: changed(&before.items, after.items).map(item).collect(),
            orders: changed(&before.orders, after.orders).collect(),
            accounts: changed(&before.accounts, after.accounts).collect(),
            entries,
            answers: (after.answers.into_iter())
                .filter(|(key, _)| !before.answers.contains_key(key))
                .collect(),
        }
    }
}

fn changed<T: PartialEq>(
    before: &BTreeMap<Id, T>,
    after: BTreeMap<Id, T>,
) -> impl Iterator<Item = T> {
    after.into_iter().filter(|(id, new)| before.get(id) != Some(new)).map(|(_, new)| new)
}
