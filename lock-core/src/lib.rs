//! Distributed locks that issue fencing tokens.
//!
//! No lock can stop a holder that was paused past its lease from waking up and writing. So every
//! grant here carries a [`Token`] whose number is above that of each earlier grant of the name.
//! The `fenced-store` crate checks it inside the transaction that writes.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> lock_core::Result<()> {
//! use lock_core::Locks;
//!
//! let locks = Locks::connect("memory://").await?;
//!
//! let guard = locks.lock("item/42").await?;
//! let earlier = guard.token().number();
//! guard.release().await?;
//!
//! assert!(locks.lock("item/42").await?.token().number() > earlier);
//! # Ok(()) }
//! ```
//!
//! [`Election`], [`Semaphore`] and [`RwLock`] are built on these locks, and carry tokens too.
//!
//! # Back ends
//!
//! | Cargo feature | URL |
//! |---|---|
//! | none | `memory://` |
//! | `sqlite` | `sqlite://PATH` |
//! | `postgres` | `postgres://…` |
//! | `mysql` | `mysql://…` |
//! | `redis` | `redis://…`, `redis+sentinel://h1:p,h2:p/MASTER`, `redis+cluster://h1:p,h2:p` |
//! | `etcd` (needs `protoc`) | `etcd://h1:p,h2:p` |
//! | `zookeeper` | `zk://h1:p,h2:p/CHROOT` |
//!
//! [`Source`] lists the driver clients and pools that can stand in for a URL, and [`backend`] is
//! the place to start on a back end of your own.

mod admin;
pub mod backend;
mod builder;
mod client;
mod crypto;
mod error;
mod guard;
mod locks;
mod name;
mod owner;
mod recipes;
pub mod runtime;
mod source;
#[cfg(feature = "sqlx")]
pub mod sql;
mod timeouts;
mod token;
pub mod url;

/// What `fenced-store` shares with the back ends. It can change in any release.
#[doc(hidden)]
pub mod for_store {
    #[cfg(feature = "etcd")]
    pub use crate::backend::etcd::for_store::{EtcdCluster, EtcdMember};
    #[cfg(feature = "redis")]
    pub use crate::backend::redis::for_store::{RedisPrimary, RedisState};
}

pub use admin::{Changes, Finding, Holding, LocksAdmin, Severity, Status};
pub use backend::Holder;
pub use backend::memory::Memory;
pub use builder::Builder;
pub use error::{Error, ErrorKind, Result};
pub use guard::{Guard, GuardSet};
pub use locks::Locks;
pub use name::{Name, Namespace};
pub use owner::Owner;
pub use recipes::{Election, Kind, Leader, Role, RwLock, Semaphore};
pub use source::Source;
pub use token::{GrantId, Token};
pub use url::Url;
