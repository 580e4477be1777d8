//! What clients ask for.

use std::{collections::BTreeMap, ops::Range};

use fastrand::Rng;
use serde_json::{Value, json};

/// Few enough that the processes contend for each, and enough that a batch mixes them.
const ITEMS: usize = 36;
const ACCOUNTS: usize = 24;
/// How many of the items, and of the accounts, are in such demand that they are never idle.
const HOT: usize = 3;

/// A POST, and what it adds to each lock name if it succeeds.
#[derive(Clone, Debug)]
pub(super) struct Request {
    pub kind: Kind,
    pub path: String,
    pub body: Value,
    pub effects: BTreeMap<String, i64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Basket,
    Transfer,
    Deposit,
}

impl Request {
    /// Each item's supply is four fifths of its demand, and a few transfers empty an account. So
    /// most requests succeed, yet stock and balances keep returning to zero and can be overdrawn.
    pub fn random(rng: &mut Rng) -> Self {
        match rng.u8(..10) {
            0..5 => {
                let mut lines = BTreeMap::new();
                for _ in 0..rng.u8(1..=6) {
                    *lines.entry(sku(skewed(ITEMS, rng))).or_default() += rng.i64(1..=2);
                }
                Self::basket(lines.into_iter().collect(), rng)
            }
            5 => Self::restock(&sku(skewed(ITEMS, rng)), rng.i64(1..=41)),
            _ => {
                let (one, other) = (skewed(ACCOUNTS, rng), skewed(ACCOUNTS - 1, rng));
                let mut pair = [one, other + usize::from(other >= one)].map(owner);
                // Money goes each way equally often, or it would gather in the idle accounts.
                rng.shuffle(&mut pair);
                Self::transfer(&pair[0], &pair[1], rng.i64(1..=40))
            }
        }
    }

    /// One request for each name, none of which the rules can refuse.
    pub fn deposits() -> impl Iterator<Item = Self> {
        Self::deposits_to(0..ITEMS, 0..ACCOUNTS)
    }

    /// Those for the hot names, on which a fault is sure to meet other requests.
    pub fn hot_deposits() -> impl Iterator<Item = Self> {
        Self::deposits_to(0..HOT, 0..HOT)
    }

    /// An order for one of an item.
    pub fn order(sku: &str) -> Self {
        Self::order_of(&[(sku.into(), 1)])
    }

    fn deposits_to(items: Range<usize>, accounts: Range<usize>) -> impl Iterator<Item = Self> {
        let restocks = items.map(|rank| Self::restock(&sku(rank), 1));
        restocks.chain(accounts.map(|rank| Self::credit(&owner(rank), 1)))
    }

    /// Shuffled, so that it is for the service to put the locks in order.
    fn basket(mut lines: Vec<(String, i64)>, rng: &mut Rng) -> Self {
        rng.shuffle(&mut lines);
        Self::order_of(&lines)
    }

    fn order_of(lines: &[(String, i64)]) -> Self {
        let line = |(sku, quantity): &(_, _)| json!({ "sku": sku, "quantity": quantity });
        Self {
            kind: Kind::Basket,
            path: "/orders".into(),
            body: json!({ "items": lines.iter().map(line).collect::<Value>() }),
            effects: lines.iter().map(|(sku, quantity)| (item(sku), -quantity)).collect(),
        }
    }

    fn restock(sku: &str, quantity: i64) -> Self {
        Self {
            kind: Kind::Deposit,
            path: format!("/items/{sku}/restocks"),
            body: json!({ "quantity": quantity }),
            effects: [(item(sku), quantity)].into(),
        }
    }

    fn credit(id: &str, amount: i64) -> Self {
        Self {
            kind: Kind::Deposit,
            path: format!("/accounts/{id}/credits"),
            body: json!({ "amount": amount }),
            effects: [(account(id), amount)].into(),
        }
    }

    fn transfer(from: &str, to: &str, amount: i64) -> Self {
        Self {
            kind: Kind::Transfer,
            path: "/transfers".into(),
            body: json!({ "from": from, "to": to, "amount": amount }),
            effects: [(account(from), -amount), (account(to), amount)].into(),
        }
    }
}

/// Something to GET.
pub(super) fn random_page(rng: &mut Rng) -> String {
    match rng.u8(..3) {
        0 => format!("/items/{}", sku(skewed(ITEMS, rng))),
        1 => format!("/accounts/{}", owner(skewed(ACCOUNTS, rng))),
        _ => "/orders?limit=10".into(),
    }
}

pub(super) fn skus() -> impl Iterator<Item = String> {
    (0..ITEMS).map(sku)
}

pub(super) fn owners() -> impl Iterator<Item = String> {
    (0..ACCOUNTS).map(owner)
}

/// A rank below `count`, with a chance about in inverse proportion to the rank, as in Zipf's law.
fn skewed(count: usize, rng: &mut Rng) -> usize {
    (((count + 1) as f64).powf(rng.f64()) as usize - 1).min(count - 1)
}

/// The numbers are not padded, so that the hot names are spread over the order of the locks.
fn sku(rank: usize) -> String {
    format!("sku-{}", rank + 1)
}

fn owner(rank: usize) -> String {
    format!("owner-{}", rank + 1)
}

pub(super) fn item(sku: &str) -> String {
    format!("item/{sku}")
}

pub(super) fn account(id: &str) -> String {
    format!("account/{id}")
}
