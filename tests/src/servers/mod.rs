//! Real, throw-away servers on free loopback ports.
//!
//! ```no_run
//! use fenced_tests::servers::{self, Group, Kind, Server, Tls};
//!
//! # async fn example() -> anyhow::Result<()> {
//! // Most tests share one server, and keep apart by database or by namespace.
//! let url = servers::shared(Kind::Postgres).await?.database().await?;
//!
//! // A test that disturbs a server starts its own.
//! let redis = Server::start(Kind::Redis).await?;
//! redis.kill().await?;
//! redis.restart().await?;
//!
//! // `url()` carries whatever it takes to get in, and `link()` lets a test get that wrong.
//! let etcd = Server::builder(Kind::Etcd).login().tls(Tls::Mutual).start().await?;
//! let refused = etcd.link().login(servers::USER, "wrong").to_string();
//!
//! let ensemble = Group::start(Kind::ZooKeeper).await?;
//! ensemble.leader().await?.kill().await?;
//! # Ok(()) }
//! ```
//!
//! A server and its data go when it is dropped or when this process ends, however it ends.
//! Nothing here is tied to one tokio runtime. Cancelling a start drops the server; after
//! cancelling any other call, [`Server::restart`] brings it back to a known state.

mod builder;
mod certificates;
mod group;
mod kind;
mod link;
mod objects;
mod pair;
mod port;
mod programs;
mod recipes;
mod replication;
mod sandbox;
mod server;
mod sessions;
mod sql;

pub use builder::{Builder, Tls};
pub use certificates::{Certificates, certificates};
pub use group::Group;
pub use kind::Kind;
pub use link::Link;
pub use pair::{Pair, Replication};
pub use port::Port;
pub use programs::find_program;
pub use sandbox::Sandbox;
pub use server::{Server, shared};
pub use sessions::Frozen;

/// The user in every URL that has one. On the SQL servers it may do anything.
pub const USER: &str = "fenced";

/// The password of [`USER`] on a server started with [`Builder::login`].
pub const PASSWORD: &str = "correct-horse-battery";
