//! What clients ask for.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

/// Few names, so that the processes contend for each.
pub(super) const ITEMS: [&str; 3] = ["anvil", "bell", "candle"];
pub(super) const ACCOUNTS: [&str; 3] = ["rent", "savings", "wages"];

/// A POST, and what it adds to each lock name if it succeeds.
#[derive(Clone, Debug)]
pub(super) struct Request {
    pub path: String,
    pub body: Value,
    pub effects: BTreeMap<String, i64>,
}

impl Request {
    /// Demand is half as large again as supply, so stock stays near zero and can be oversold.
    pub fn random(rng: &mut Rng) -> Self {
        let (mut items, mut accounts) = (ITEMS, ACCOUNTS);
        rng.shuffle(&mut items);
        rng.shuffle(&mut accounts);
        match rng.u8(..100) {
            0..35 => Self::order(&items[..1], rng.i64(1..=3)),
            35..45 => Self::order(&items[..2], rng.i64(1..=3)),
            45..60 => Self::restock(items[0], rng.i64(1..=9)),
            _ => Self::transfer(accounts[0], accounts[1], rng.i64(1..=60)),
        }
    }

    /// One request for each name, none of which the rules can refuse.
    pub fn deposits() -> impl Iterator<Item = Self> {
        let restocks = ITEMS.map(|sku| Self::restock(sku, 1));
        restocks.into_iter().chain(ACCOUNTS.map(|id| Self::credit(id, 1)))
    }

    pub fn order(skus: &[&str], quantity: i64) -> Self {
        let line = |sku| json!({ "sku": sku, "quantity": quantity });
        Self {
            path: "/orders".into(),
            body: json!({ "items": skus.iter().map(line).collect::<Value>() }),
            effects: skus.iter().map(|sku| (item(sku), -quantity)).collect(),
        }
    }

    pub fn restock(sku: &str, quantity: i64) -> Self {
        Self {
            path: format!("/items/{sku}/restocks"),
            body: json!({ "quantity": quantity }),
            effects: [(item(sku), quantity)].into(),
        }
    }

    fn credit(id: &str, amount: i64) -> Self {
        Self {
            path: format!("/accounts/{id}/credits"),
            body: json!({ "amount": amount }),
            effects: [(account(id), amount)].into(),
        }
    }

    fn transfer(from: &str, to: &str, amount: i64) -> Self {
        Self {
            path: "/transfers".into(),
            body: json!({ "from": from, "to": to, "amount": amount }),
            effects: [(account(from), -amount), (account(to), amount)].into(),
        }
    }
}

/// Something to GET.
pub(super) fn random_page(rng: &mut Rng) -> String {
    match rng.u8(..3) {
        0 => format!("/items/{}", ITEMS[rng.usize(..ITEMS.len())]),
        1 => format!("/accounts/{}", ACCOUNTS[rng.usize(..ACCOUNTS.len())]),
        _ => "/orders?limit=10".into(),
    }
}

pub(super) fn item(sku: &str) -> String {
    format!("item/{sku}")
}

pub(super) fn account(id: &str) -> String {
    format!("account/{id}")
}
