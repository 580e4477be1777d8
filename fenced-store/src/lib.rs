//! A storage guard that rejects a stale lock holder inside the very transaction that writes.
//!
//! The store keeps one *fence* per lock name: the latest token that has claimed it. A holder
//! [claims](Store::claim) before it reads, which shuts out every earlier holder for good. Its
//! [reads](Claim::read) come from the server that has that claim, and its
//! [transactions](Claim::begin) commit only while the fence is still its own. No clock is involved,
//! so a pause of any length costs time and never an update.
//!
//! [`Fenced::run`] locks, claims, runs your work and releases, in one call:
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> fenced_store::Result<()> {
//! use fenced_store::{Error, Fenced, MemoryDb, Store};
//! use lock_core::Locks;
//!
//! let locks = Locks::connect("memory://").await?;
//! let store = Store::new(MemoryDb::new()).await?; // or your sqlx pool
//!
//! Fenced::new(locks, store)
//!     .run("item/42", async |claim| {
//!         let sold = claim.read().await?.get("sold").unwrap_or(0);
//!         let mut tx = claim.begin().await?;
//!         tx.set("sold", sold + 1);
//!         tx.commit().await?;
//!         Ok::<_, Error>(())
//!     })
//!     .await
//! # }
//! ```
//!
//! [`Batcher`] does the same for a hot name, many requests at a time.
//!
//! # Cargo features
//!
//! `postgres`, `mysql` and `sqlite` let a [`Store`] run on a sqlx pool of that database. `tower` adds
//! the `layer` module, and `axum` its extractor.

mod batcher;
mod claim;
mod fenced;
#[cfg(feature = "tower")]
pub mod layer;
mod memory;
mod read;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
pub mod sql;
pub mod storage;
mod store;
mod transaction;

pub use batcher::{Batcher, BatcherBuilder, Handler};
pub use claim::{Claim, Isolation};
pub use fenced::{Fenced, Recovery};
pub use lock_core::{Error, ErrorKind, Result, Token};
pub use memory::{MemoryConnection, MemoryDb};
pub use read::Read;
pub use storage::{Database, Fence, Source};
pub use store::Store;
pub use transaction::Transaction;
