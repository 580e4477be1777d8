//! What the service is asked, what it keeps and what it answers.

mod outcome;
mod records;
mod request;
mod values;

pub use self::outcome::{Answer, Outcome, Receipt, Refusal};
pub use self::records::{
    Account, Entry, EntryKind, Item, Line, Order, OrderStatus, Restock, Transfer,
};
pub(crate) use self::request::order_lock;
pub use self::request::{Command, MAX_LINES, Pause, Request, account_lock, item_lock};
pub use self::values::{Amount, Id, Key, Level, MAX_NUMBER, Whole};
