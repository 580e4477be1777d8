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
//! use fenced_store::{Error, Fenced, Locks, MemoryDb, Store};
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
//! | To | Use |
//! |---|---|
//! | start again when that is safe | [`Fenced::retrying`] |
//! | keep a lock beyond one call | [`Fenced::lock`], which gives a [`Held`] |
//! | elect a leader, or admit several holders | [`Election`], [`Semaphore`], [`RwLock`] |
//! | serve a hot name, many requests at a time | [`Batcher`] |
//! | take the kind of store from a setting | [`AnyDb`] |
//! | use another Postgres driver than sqlx | the `driver` module |
//! | inspect and repair | [`Fenced::admin`] |
//! | test your own code | [`MemoryDb`] and [`Memory`] |
//!
//! # Cargo features
//!
//! | Feature | Adds |
//! |---|---|
//! | `postgres`, `mysql`, `sqlite` | That database, as a store and as a lock service, and `sqlx` |
//! | `etcd`, `redis` | That server, as a lock service and as a store: `EtcdDb`, `RedisDb` |
//! | `zookeeper` | That lock service |
//! | `s3`, `gcs`, `azure`, `file` | That object store: `ObjectDb`, and `object_store` |
//! | `objects` | The same, for an `ObjectStore` of your own |
//! | `tower`, `axum` | The `layer` module, and its extractor |

mod admin;
mod any;
mod batcher;
#[cfg(any(feature = "etcd", feature = "objects", feature = "redis"))]
mod buffered;
mod claim;
#[cfg(feature = "postgres")]
pub mod driver;
#[cfg(feature = "etcd")]
mod etcd_db;
mod fenced;
mod held;
mod job;
mod journal;
#[cfg(feature = "tower")]
pub mod layer;
mod memory;
#[cfg(feature = "objects")]
mod objects;
mod read;
mod recipes;
#[cfg(feature = "redis")]
mod redis_db;
mod retry;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
pub mod sql;
pub mod storage;
mod store;
mod timeouts;
mod transaction;

pub use admin::{Admin, Enforcement, Recovery, StoreAdmin};
pub use any::{AnyConnection, AnyDb};
pub use batcher::{Batcher, BatcherBuilder, Handler};
pub use claim::{Claim, Isolation};
#[cfg(feature = "etcd")]
pub use etcd_db::{EtcdConnection, EtcdDb};
pub use fenced::Fenced;
pub use held::Held;
pub use job::Job;
pub use lock_core::{
    self, Changes, Error, ErrorKind, Finding, GrantId, Guard, GuardSet, Leader, Locks, LocksAdmin,
    Memory, Name, Namespace, Result, Severity, Token, Url,
};
pub use memory::{Fault, MemoryConnection, MemoryDb};
#[cfg(feature = "objects")]
pub use object_store;
#[cfg(feature = "objects")]
pub use objects::{ObjectConnection, ObjectDb, ObjectSnapshot, ObjectStream};
pub use read::Read;
pub use recipes::{Election, RwLock, Semaphore};
#[cfg(feature = "redis")]
pub use redis;
#[cfg(feature = "redis")]
pub use redis_db::{RedisConnection, RedisDb};
pub use retry::{Retry, Retrying, WorkError};
#[cfg(feature = "sqlx")]
pub use sqlx;
pub use storage::{Database, Fence, Source};
pub use store::Store;
pub use transaction::Transaction;
