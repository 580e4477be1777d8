//! The changes that can be asked for, and the locks that each takes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fenced_store::{Error, Result};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Amount, Id, Key, Level};

/// The most lines in one order.
pub const MAX_LINES: usize = 100;

/// The name of an item's lock.
pub fn item_lock(sku: &Id) -> String {
    format!("item/{sku}")
}

/// The name of an account's lock.
pub fn account_lock(id: &Id) -> String {
    format!("account/{id}")
}

/// The name of the lock under which an order is found to be unknown.
pub(crate) fn order_lock(id: &Id) -> String {
    format!("order/{id}")
}

/// A change to the books.
#[derive(Clone, Debug, Serialize)]
#[expect(missing_docs, reason = "each is the route of the same name")]
pub enum Command {
    CreateItem {
        sku: Id,
        stock: Level,
    },
    Restock {
        sku: Id,
        quantity: Amount,
    },
    /// Made by [`Command::order`].
    #[non_exhaustive]
    Order {
        lines: Vec<(Id, Amount)>,
    },
    /// Made by [`Service::cancellation`](crate::Service::cancellation), which looks up `skus`.
    #[non_exhaustive]
    Cancel {
        order: Id,
        #[serde(skip)]
        skus: Vec<Id>,
    },
    OpenAccount {
        id: Id,
        balance: Level,
    },
    Debit {
        account: Id,
        amount: Amount,
    },
    Credit {
        account: Id,
        amount: Amount,
    },
    /// Made by [`Command::transfer`].
    #[non_exhaustive]
    Transfer {
        from: Id,
        to: Id,
        amount: Amount,
    },
}

impl Command {
    /// An order of 1 to [`MAX_LINES`] lines. Lines for the same item add up.
    pub fn order(given: impl IntoIterator<Item = (Id, Amount)>) -> Result<Self> {
        let given: Vec<_> = given.into_iter().collect();
        if !(1..=MAX_LINES).contains(&given.len()) {
            let message = format!("an order has 1 to {MAX_LINES} lines, not {}", given.len());
            return Err(Error::invalid(message));
        }
        let mut lines: Vec<(Id, Amount)> = Vec::new();
        for (sku, quantity) in given {
            match lines.iter_mut().find(|(earlier, _)| *earlier == sku) {
                None => lines.push((sku, quantity)),
                Some((_, total)) => {
                    *total = Amount::try_from(total.get() + quantity.get())
                        .map_err(|error| error.context(format_args!("the total of \"{sku}\"")))?;
                }
            }
        }
        Ok(Self::Order { lines })
    }

    /// A transfer between two different accounts.
    pub fn transfer(from: Id, to: Id, amount: Amount) -> Result<Self> {
        match from == to {
            true => Err(Error::invalid("`from` and `to` are the same account")),
            false => Ok(Self::Transfer { from, to, amount }),
        }
    }

    /// The items that it reads and writes.
    pub fn skus(&self) -> Vec<&Id> {
        match self {
            Self::CreateItem { sku, .. } | Self::Restock { sku, .. } => vec![sku],
            Self::Order { lines } => lines.iter().map(|(sku, _)| sku).collect(),
            Self::Cancel { skus, .. } => skus.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// The accounts that it reads and writes.
    pub fn accounts(&self) -> Vec<&Id> {
        match self {
            Self::OpenAccount { id, .. } => vec![id],
            Self::Debit { account, .. } | Self::Credit { account, .. } => vec![account],
            Self::Transfer { from, to, .. } => vec![from, to],
            _ => Vec::new(),
        }
    }

    /// The locks that it runs under.
    pub fn locks(&self) -> Vec<String> {
        match self {
            // An unknown order has no items, yet its refusal is stored like any other answer.
            Self::Cancel { order, skus } if skus.is_empty() => vec![order_lock(order)],
            _ => (self.skus().into_iter().map(item_lock))
                .chain(self.accounts().into_iter().map(account_lock))
                .collect(),
        }
    }

    /// Equal for commands that ask the same, however their JSON was laid out. It is stored, so
    /// renaming a variant or a field changes the schema.
    pub fn fingerprint(&self) -> String {
        let json = serde_json::to_vec(self).expect("a command is plain data");
        hex::encode(Sha256::digest(json))
    }
}

/// A command, with all that must stay the same from one attempt at it to the next.
#[derive(Debug)]
pub struct Request {
    /// What to do.
    pub command: Command,
    /// The id of the order or the entries that it makes.
    pub id: Id,
    /// Stored with its outcome, so that a later attempt can tell whether an earlier one committed.
    pub key: Key,
    /// A fault: a wait between the read and the write.
    pub pause_after_read: Pause,
    /// A fault: a wait inside the open write transaction.
    pub pause_before_commit: Pause,
}

impl Request {
    /// A request with a key of its own and no faults.
    pub fn new(command: Command) -> Self {
        Self {
            command,
            id: Id::generate(),
            key: Key::generate(),
            pause_after_read: Pause::default(),
            pause_before_commit: Pause::default(),
        }
    }

    /// Whether it asks for a fault.
    pub(crate) fn pauses(&self) -> bool {
        !self.pause_after_read.length.max(self.pause_before_commit.length).is_zero()
    }
}

/// A wait that happens once, so that the request's next attempt runs undisturbed.
#[derive(Debug, Default)]
pub struct Pause {
    length: Duration,
    taken: AtomicBool,
}

impl Pause {
    /// The longest pause that the HTTP API accepts.
    pub const MAX: Duration = Duration::from_secs(60);

    /// A pause of this length.
    pub fn new(length: Duration) -> Self {
        Self { length, taken: AtomicBool::new(false) }
    }

    pub(crate) fn take(&self) -> Duration {
        if self.taken.swap(true, Ordering::Relaxed) { Duration::ZERO } else { self.length }
    }
}
