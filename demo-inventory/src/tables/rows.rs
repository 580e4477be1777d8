//! Records to and from the shapes that the SQL files use.

use std::fmt::Display;

use fenced_store::{Error, ErrorKind, Result};
use serde::de::value::{self, StrDeserializer};
use serde::{Deserialize, Serialize};

use super::Columns;
use crate::model::{Account, Answer, Entry, Id, Item, Key, Order, OrderStatus};
use crate::rules::{Books, Changes, ItemChange};

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records are plain data")
}

/// The parameter of `write.sql`.
pub fn document(Changes { items, orders, accounts, entries, answers }: &Changes) -> String {
    #[derive(Serialize)]
    struct Document<'a> {
        items: &'a [ItemChange],
        orders: Vec<OrderRow<'a>>,
        accounts: Vec<AccountRow<'a>>,
        entries: &'a [Entry],
        answers: Vec<AnswerRow<'a>>,
    }
    json(&Document {
        items,
        orders: (orders.iter())
            .map(|Order { id, status, items }| OrderRow { id, status, items: json(items) })
            .collect(),
        accounts: (accounts.iter())
            .map(|Account { id, balance, sequence }| AccountRow { id, balance, sequence })
            .collect(),
        entries,
        answers: (answers.iter())
            .map(|(idempotency_key, Answer { fingerprint, outcome })| AnswerRow {
                idempotency_key,
                fingerprint,
                outcome: json(outcome),
            })
            .collect(),
    })
}

#[derive(Serialize)]
struct OrderRow<'a> {
    id: &'a Id,
    status: &'a OrderStatus,
    items: String,
}

#[derive(Serialize)]
struct AccountRow<'a> {
    id: &'a Id,
    balance: &'a i64,
    sequence: &'a i64,
}

#[derive(Serialize)]
struct AnswerRow<'a> {
    idempotency_key: &'a Key,
    fingerprint: &'a str,
    outcome: String,
}

/// The rows of `read.sql`: a key, three numbers, two texts, and the kind of record.
pub fn books(rows: &[impl Columns]) -> Result<Books> {
    let mut books = Books::default();
    for row in rows {
        match row.text(6)? {
            "item" => drop(books.items.insert(id(row, 0)?, item(row)?)),
            "order" => drop(books.orders.insert(id(row, 0)?, order(row, 4)?)),
            "account" => drop(books.accounts.insert(id(row, 0)?, account(row)?)),
            _ => drop(books.answers.insert(row.text(0)?.parse().map_err(damaged)?, answer(row)?)),
        }
    }
    Ok(books)
}

pub fn item(row: &impl Columns) -> Result<Item> {
    let (stock, sold, sequence) = (row.integer(1)?, row.integer(2)?, row.integer(3)?);
    Ok(Item { sku: id(row, 0)?, stock, sold, sequence })
}

/// The status is in column `status`, and the items in the next.
pub fn order(row: &impl Columns, status: usize) -> Result<Order> {
    let items = serde_json::from_str(row.text(status + 1)?).map_err(damaged)?;
    Ok(Order { id: id(row, 0)?, status: variant(row.text(status)?)?, items })
}

pub fn entry(row: &impl Columns) -> Result<Entry> {
    Ok(Entry {
        id: id(row, 0)?,
        account: id(row, 1)?,
        sequence: row.integer(2)?,
        kind: variant(row.text(3)?)?,
        amount: row.integer(4)?,
        balance: row.integer(5)?,
        token: row.integer(6)?,
    })
}

/// The one value that a statement returned.
pub fn number(rows: &[impl Columns]) -> Result<i64> {
    Ok(rows.first().ok_or(sqlx::Error::RowNotFound)?.integer(0)?)
}

fn account(row: &impl Columns) -> Result<Account> {
    Ok(Account { id: id(row, 0)?, balance: row.integer(1)?, sequence: row.integer(3)? })
}

fn answer(row: &impl Columns) -> Result<Answer> {
    let outcome = serde_json::from_str(row.text(5)?).map_err(damaged)?;
    Ok(Answer { fingerprint: row.text(4)?.to_owned(), outcome })
}

fn id(row: &impl Columns, index: usize) -> Result<Id> {
    row.text(index)?.parse().map_err(damaged)
}

fn variant<'de, T: Deserialize<'de>>(name: &str) -> Result<T> {
    T::deserialize(StrDeserializer::<value::Error>::new(name)).map_err(damaged)
}

fn damaged(cause: impl Display) -> Error {
    Error::new(ErrorKind::Other, format!("a stored record cannot be read: {cause}"))
}
