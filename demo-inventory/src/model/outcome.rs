//! How a request ends. Outcomes are stored as JSON, so their shape is part of the schema.

use serde::{Deserialize, Serialize};

use super::{Account, Entry, Id, Item, MAX_NUMBER, Order, Restock, Transfer};

/// The decision on one request.
pub type Outcome = Result<Receipt, Refusal>;

/// What a request made.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    /// A new item.
    Item(Item),
    /// More stock.
    Restock(Restock),
    /// A new order.
    Order(Order),
    /// An order that is now cancelled, whether or not it was before.
    Cancellation(Order),
    /// A new account.
    Account(Account),
    /// A debit or a credit.
    Entry(Entry),
    /// A transfer.
    Transfer(Transfer),
}

/// Why the rules said no. A refused request changes no stock and no balance.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum Refusal {
    #[error("there is no item \"{0}\"")]
    UnknownItem(Id),
    #[error("there is no order \"{0}\"")]
    UnknownOrder(Id),
    #[error("there is no account \"{0}\"")]
    UnknownAccount(Id),
    #[error("\"{0}\" exists already")]
    Exists(Id),
    #[error("\"{sku}\" is out of stock: {wanted} wanted, {stock} left")]
    OutOfStock { sku: Id, wanted: i64, stock: i64 },
    #[error("\"{account}\" has insufficient funds: {wanted} wanted, {balance} there")]
    InsufficientFunds { account: Id, wanted: i64, balance: i64 },
    #[error("the total of \"{0}\" would overflow its limit of {MAX_NUMBER}")]
    Overflow(Id),
    #[error("this Idempotency-Key was used for a different request")]
    KeyReused,
}

/// What is remembered under an idempotency key.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The [fingerprint](super::Command::fingerprint) of the first request under the key.
    pub fingerprint: String,
    /// What that request was told.
    pub outcome: Outcome,
}
