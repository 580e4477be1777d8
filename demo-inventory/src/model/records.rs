//! What is stored, as the API shows it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Id;

/// Something for sale.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Item {
    /// Its name.
    pub sku: Id,
    /// How many are left.
    pub stock: i64,
    /// How many are in orders that were not cancelled. The database adds to it with each order,
    /// so it stays true when an update of `stock` is lost.
    pub sold: i64,
    /// How many times it has changed.
    #[serde(skip)]
    pub sequence: i64,
}

/// A delivery of stock.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Restock {
    /// What was added.
    #[serde(flatten)]
    pub line: Line,
    /// The stock afterwards.
    pub stock: i64,
}

/// A sale of one or more items.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Order {
    /// Chosen by the service.
    pub id: Id,
    /// Whether it stands.
    pub status: OrderStatus,
    /// One line per item.
    pub items: Vec<Line>,
}

/// Whether an order stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum OrderStatus {
    /// Its items are sold.
    Placed,
    /// Its items are back in stock.
    Cancelled,
}

/// One item's part in an order or a restock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Line {
    /// The item.
    pub sku: Id,
    /// How many.
    pub quantity: i64,
    /// Its place among the item's changes. A number that occurs twice marks a lost update.
    pub sequence: i64,
    /// The number of the fencing token under which it was written.
    #[serde(with = "as_text")]
    #[schema(value_type = String, pattern = "^[0-9]+$")]
    pub token: i64,
}

/// Money, in integer minor units.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Account {
    /// Its name.
    pub id: Id,
    /// The sum of its entries.
    pub balance: i64,
    /// How many entries it has.
    #[serde(skip)]
    pub sequence: i64,
}

/// One movement on one account. It is never changed or removed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Entry {
    /// Chosen by the service. The two entries of a transfer share it.
    pub id: Id,
    /// The account.
    pub account: Id,
    /// Its place in the account's ledger. A number that occurs twice marks a lost update.
    pub sequence: i64,
    /// What caused it.
    pub kind: EntryKind,
    /// The change to the balance: negative when money left.
    pub amount: i64,
    /// The balance afterwards.
    pub balance: i64,
    /// The number of the fencing token under which it was written.
    #[serde(with = "as_text")]
    #[schema(value_type = String, pattern = "^[0-9]+$")]
    pub token: i64,
}

/// What caused an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    /// The account was created.
    Opening,
    /// Money left the service.
    Debit,
    /// Money entered the service.
    Credit,
    /// Money moved between two accounts.
    Transfer,
}

/// Money moved between two accounts.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Transfer {
    /// Chosen by the service.
    pub id: Id,
    /// The account that paid.
    pub from: Id,
    /// The account that was paid.
    pub to: Id,
    /// How much.
    pub amount: i64,
    /// The payer's entry, then the payee's.
    pub entries: Vec<Entry>,
}

/// Token numbers can pass 2^53, where JSON parsers begin to round.
mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(number: &i64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(number)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
