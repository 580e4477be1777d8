//! Reads the books from the store's tables, past the service that is under test.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::{
    promotion::Promotion,
    report::Losses,
    request::{account, item},
};
use crate::{
    history::{Entry, Ledger, Operation, Outcome, Violation},
    servers::Link,
};

const ITEMS: &str = "SELECT sku, stock, sequence FROM inventory_items";
const ACCOUNTS: &str = "SELECT id, balance, sequence FROM inventory_accounts";
const ORDERS: &str = "SELECT id, items FROM inventory_orders";
pub(super) const ANSWERS: &str = "SELECT idempotency_key, outcome FROM inventory_answers";
const ENTRIES: &str =
    "SELECT id, account, sequence, amount, token FROM inventory_entries WHERE kind <> 'opening'";

#[derive(Default)]
pub(super) struct Books {
    pub ledgers: BTreeMap<String, Ledger>,
    /// Changes that a claim made after the failover that ended it.
    pub carried_on: Vec<Violation>,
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

/// An item's stock or an account's balance.
pub(super) struct Quantity {
    pub name: String,
    amount: i64,
    pub sequence: i64,
}

/// An entry, with its name and its place among that name's updates.
type Placed = (String, i64, Entry);

pub(super) async fn read(
    store: &Link,
    openings: &BTreeMap<String, i64>,
    promotions: &[Promotion],
) -> Result<Books> {
    let mut books = Books::default();
    for (name, &opening) in openings {
        books.ledgers.insert(name.clone(), Ledger { opening, ..Ledger::default() });
    }
    for Quantity { name, amount, sequence } in quantities(store).await? {
        // Creating the name was the first in its sequence.
        books.surviving.insert(name.clone(), usize::try_from(sequence)?.saturating_sub(1));
        books.ledgers.entry(name).or_default().closing = amount;
    }
    let mut entries = entries(store).await.context("reading the stored records")?;
    entries.sort_by_key(|(_, sequence, entry)| (*sequence, entry.token));
    for (name, sequence, entry) in entries {
        if promotions.iter().any(|promotion| promotion.forbids(&name, sequence, entry.token)) {
            books.carried_on.push(Violation::CarriedOn { name: name.clone(), token: entry.token });
        }
        books.ledgers.entry(name).or_default().entries.push(entry);
    }
    Ok(books)
}

pub(super) async fn quantities(store: &Link) -> Result<Vec<Quantity>> {
    let mut quantities = Vec::new();
    for (query, name) in [(ITEMS, item as fn(&str) -> String), (ACCOUNTS, account)] {
        for [id, amount, sequence] in store.query_rows(query).await? {
            let (amount, sequence) = (amount.parse()?, sequence.parse()?);
            quantities.push(Quantity { name: name(&id), amount, sequence });
        }
    }
    Ok(quantities)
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
        let mut made = BTreeMap::<_, usize>::new();
        for name in acknowledged.flat_map(|it| it.effects.keys()) {
            *made.entry(name).or_default() += 1;
        }
        let surviving = |name| self.surviving.get(name).copied().unwrap_or_default();
        let lost = made.iter().map(|(name, made)| made.saturating_sub(surviving(*name))).sum();
        Losses { acknowledged: made.values().sum(), lost }
    }
}
