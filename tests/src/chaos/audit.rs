//! Reads the books from the store's tables, past the service that is under test.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::{
    report::Losses,
    request::{account, item},
};
use crate::{
    history::{Entry, Ledger, Operation, Outcome},
    servers::Link,
};

const ITEMS: &str = "SELECT sku, stock, sequence FROM inventory_items";
const ACCOUNTS: &str = "SELECT id, balance, sequence FROM inventory_accounts";
const ORDERS: &str = "SELECT id, items FROM inventory_orders";
const ANSWERS: &str = "SELECT idempotency_key, outcome FROM inventory_answers";
const ENTRIES: &str =
    "SELECT id, account, sequence, amount, token FROM inventory_entries WHERE kind <> 'opening'";

#[derive(Default)]
pub(super) struct Books {
    pub ledgers: BTreeMap<String, Ledger>,
    /// How many updates each closing quantity descends from. Every update stores the count that it
    /// read plus one, so one that was overwritten drops out of it.
    surviving: BTreeMap<String, usize>,
}

/// One item's part in an order or a restock.
#[derive(Deserialize)]
struct Line {
    sku: String,
    quantity: i64,
    sequence: i64,
    token: String,
}

/// An entry, with its name and its place among that name's updates.
type Placed = (String, i64, Entry);

pub(super) async fn read(store: &Link, openings: &BTreeMap<String, i64>) -> Result<Books> {
    let mut books = Books::default();
    for (name, &opening) in openings {
        books.ledgers.insert(name.clone(), Ledger { opening, ..Ledger::default() });
    }
    for (query, name) in [(ITEMS, item as fn(&str) -> String), (ACCOUNTS, account)] {
        for [id, closing, sequence] in store.query_rows(query).await? {
            books.ledgers.entry(name(&id)).or_default().closing = closing.parse()?;
            // Creating the name was the first in its sequence.
            books.surviving.insert(name(&id), sequence.parse::<usize>()?.saturating_sub(1));
        }
    }
    let mut entries = entries(store).await.context("reading the stored records")?;
    entries.sort_by_key(|(_, sequence, entry)| (*sequence, entry.token));
    for (name, _, entry) in entries {
        books.ledgers.entry(name).or_default().entries.push(entry);
    }
    Ok(books)
}

async fn entries(store: &Link) -> Result<Vec<Placed>> {
    let (mut entries, mut keys) = (Vec::new(), BTreeMap::new());
    for [key, outcome] in store.query_rows(ANSWERS).await? {
        let outcome: Value = serde_json::from_str(&outcome)?;
        for (kind, receipt) in outcome["Ok"].as_object().into_iter().flatten() {
            if kind == "restock" {
                // Its answer is the only record of a restock.
                entries.push(Line::deserialize(receipt)?.place(key.clone(), 1)?);
            } else if let Some(id) = receipt["id"].as_str() {
                keys.insert(id.to_owned(), key.clone());
            }
        }
    }
    // A record that no answer mentions keeps its own id, and the checker finds it unrequested.
    let operation = |id: &String| keys.get(id).unwrap_or(id).clone();
    for [id, lines] in store.query_rows(ORDERS).await? {
        for line in serde_json::from_str::<Vec<Line>>(&lines)? {
            entries.push(line.place(operation(&id), -1)?);
        }
    }
    for [id, owner, sequence, amount, token] in store.query_rows(ENTRIES).await? {
        let (amount, token) = (amount.parse()?, token.parse()?);
        let entry = Entry { operation: operation(&id), amount, token };
        entries.push((account(&owner), sequence.parse()?, entry));
    }
    Ok(entries)
}

impl Line {
    fn place(self, operation: String, sign: i64) -> Result<Placed> {
        let entry = Entry { operation, amount: sign * self.quantity, token: self.token.parse()? };
        Ok((item(&self.sku), self.sequence, entry))
    }
}

impl Books {
    /// A lower bound: where updates of unknown outcome are stored, it takes those to be lost first.
    pub fn losses(&self, operations: &[Operation]) -> Losses {
        let acknowledged = operations.iter().filter(|it| it.outcome == Outcome::Acknowledged);
        let updates: Vec<_> = acknowledged.flat_map(|it| it.effects.keys()).collect();
        let lost_of = |name: &String| {
            let made = updates.iter().filter(|updated| **updated == name).count();
            made.saturating_sub(self.surviving.get(name).copied().unwrap_or_default())
        };
        let names: BTreeSet<_> = updates.iter().copied().collect();
        Losses { acknowledged: updates.len(), lost: names.into_iter().map(lost_of).sum() }
    }
}
