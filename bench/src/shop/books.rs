//! Fills the store before a row, and audits it after each round.

use std::iter::Sum;

use anyhow::{Result, ensure};
use demo_inventory::model::{account_lock, item_lock};
use fenced_store::Store;
use fenced_tests::servers::Link;
use futures_util::future::try_join_all;
use lock_core::{Locks, Name};

use crate::traffic::Traffic;

/// Each item's first stock, and each account's first balance. No run uses it up.
const PLENTY: i64 = 1_000_000_000;
const ROWS_PER_INSERT: usize = 5_000;

/// What the service has said yes to.
#[derive(Clone, Copy, Default)]
pub struct Accepted {
    pub requests: i64,
    /// Items sold, or money moved.
    pub units: i64,
}

impl Sum for Accepted {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            requests: a.requests + b.requests,
            units: a.units + b.units,
        })
    }
}

/// Leaves the tables as if the items or accounts had come through the service.
pub async fn stock(store: &Link, namespace: &str, traffic: &Traffic) -> Result<()> {
    let tables: &[_] = match traffic.moves_money() {
        true => &[
            ("accounts", format!("{PLENTY}, 1")),
            ("entries", format!("1, 'first', 'opening', {PLENTY}, {PLENTY}, 0")),
        ],
        false => &[("items", format!("{PLENTY}, 0, 1"))],
    };
    for (table, rest) in tables {
        for names in traffic.names.chunks(ROWS_PER_INSERT) {
            let rows = names.iter().map(|name| format!("('{namespace}', '{name}', {rest})"));
            let rows = rows.collect::<Vec<_>>().join(",");
            store.execute(&format!("INSERT INTO inventory_{table} VALUES {rows}")).await?;
        }
    }
    Ok(())
}

/// Creating a name through the service claims it, so its fence exists before its first use.
pub async fn fence(store: &Link, locks: &Locks, traffic: &Traffic) -> Result<()> {
    let store = Store::new(store.to_string()).await?;
    let lock = if traffic.moves_money() { account_lock } else { item_lock };
    let names = traffic.names.iter().map(|name| Ok(lock(&name.parse()?)));
    for names in names.collect::<Result<Vec<_>>>()?.chunks(Name::MAX_PER_CALL) {
        let held = try_join_all(names.iter().map(|name| locks.lock(name))).await?;
        let tokens: Vec<_> = held.iter().map(|guard| guard.token().clone()).collect();
        drop(store.claim(tokens).await?);
    }
    Ok(())
}

/// Adds earlier orders and their answers, on Postgres.
pub async fn age(store: &Link, namespace: &str, orders: u32) -> Result<()> {
    store.execute(&format!(include_str!("earlier.sql"), space = namespace, count = orders)).await?;
    // Postgres would otherwise do both by itself, during the measurement.
    store.execute("VACUUM ANALYZE inventory_orders, inventory_answers").await?;
    store.execute("CHECKPOINT").await
}

/// Fails unless the store holds what was accepted on top of the `earlier` orders, and nothing else.
pub async fn audit(store: &Link, traffic: &Traffic, told: Accepted, earlier: u32) -> Result<()> {
    let Accepted { requests, units } = told;
    let stored = requests + i64::from(earlier);
    let checks: &[_] = match traffic.moves_money() {
        true => &[
            ("count(*) FROM inventory_answers", stored),
            ("sum(balance) FROM inventory_accounts", PLENTY * traffic.names.len() as i64),
            ("sum(sequence - 1) FROM inventory_accounts", 2 * requests),
            ("count(*) FROM inventory_entries WHERE kind = 'transfer'", 2 * requests),
            ("sum(abs(amount)) FROM inventory_entries WHERE kind = 'transfer'", 2 * units),
            (include_str!("unbalanced.sql"), 0),
        ],
        false => &[
            ("count(*) FROM inventory_answers", stored),
            ("count(*) FROM inventory_orders", stored),
            ("sum(sold) FROM inventory_items", units),
            ("sum(sequence - 1) FROM inventory_items", units),
            ("sum(stock) FROM inventory_items", PLENTY * traffic.names.len() as i64 - units),
        ],
    };
    let select = |(what, _): &(&str, _)| format!("SELECT coalesce((SELECT {what}), 0);");
    let rows = store.query_rows(&checks.iter().map(select).collect::<String>()).await?;
    ensure!(rows.len() == checks.len(), "the audit got {} figures", rows.len());
    for ((what, expected), [found]) in checks.iter().zip(rows) {
        ensure!(
            found == expected.to_string(),
            "after {requests} accepted requests, `{}` is {found} and not {expected}",
            what.trim()
        );
    }
    Ok(())
}
