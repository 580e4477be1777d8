//! A SQL primary and its standby.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Builder, Kind, Link, Server, Tls, recipes,
    replication::{self, Replicator},
};
use crate::proxy::Proxy;

/// When a primary acknowledges a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replication {
    /// Once the standby has received it, however long that takes.
    Synchronous,
    /// At once, so a failover can lose it.
    Asynchronous,
}

/// Two Postgres or MySQL servers, of which one replicates the other. Dropping it removes both.
///
/// ```no_run
/// use fenced_tests::proxy::Proxy;
/// use fenced_tests::servers::{Kind, Pair, Replication};
///
/// # async fn example() -> anyhow::Result<()> {
/// let pair = Pair::start(Kind::Postgres, Replication::Asynchronous).await?;
/// let address = Proxy::start(pair.primary().address()).await?;
/// pair.catch_up().await?;
/// pair.hold_back(); // What is committed from here on will be lost.
/// pair.fail_over().await?;
/// pair.revive_read_only().await?;
/// address.repoint(pair.primary().address())?; // Open connections stay on the old primary.
/// pair.rebuild_standby(Replication::Synchronous).await?; // It can fail over again.
/// # Ok(()) }
/// ```
///
/// Replication runs on the runtime that started the pair. After cancelling a call, drop the pair.
#[derive(Debug)]
pub struct Pair {
    servers: [Server; 2],
    primary: AtomicUsize,
    /// What the standby follows.
    stream: Proxy,
    replicator: Box<dyn Replicator>,
}

impl Pair {
    /// Starts both, and waits until the standby follows. Cancelling removes them.
    pub async fn start(kind: Kind, replication: Replication) -> Result<Self> {
        Server::builder(kind).start_pair(replication).await
    }

    pub(super) async fn with(options: Builder, replication: Replication) -> Result<Self> {
        ensure!(!options.login && options.tls == Tls::Off, "a pair has neither login nor TLS");
        let replicator: Box<dyn Replicator> = match options.kind {
            Kind::Postgres => Box::new(replication::Postgres),
            Kind::MySql => Box::new(replication::MySql::installed()?),
            other => bail!("there is no pair of {other}"),
        };
        let server = || {
            let mut server = Server::new(recipes::of(options.kind), options.clone())?;
            replicator.configure(&mut server);
            anyhow::Ok(server)
        };
        let servers = [server()?, server()?];
        servers[0].wipe_and_restart().await?;
        let stream = Proxy::start(servers[0].address()).await?;
        let pair = Self { servers, primary: AtomicUsize::new(0), stream, replicator };
        pair.rebuild_standby(replication).await?;
        Ok(pair)
    }

    /// The server that takes writes.
    pub fn primary(&self) -> &Server {
        &self.servers[self.primary.load(Ordering::Relaxed)]
    }

    /// The other one, which after a promotion is the old primary.
    pub fn standby(&self) -> &Server {
        &self.servers[1 - self.primary.load(Ordering::Relaxed)]
    }

    /// The primary, as a user who may do anything in its database and nothing beyond. MySQL's
    /// `read_only` binds this user, and does not bind [`USER`](super::USER).
    pub async fn application_link(&self) -> Result<Link> {
        let link = self.primary().link();
        if self.primary().kind() != Kind::MySql {
            return Ok(link);
        }
        link.execute("CREATE USER IF NOT EXISTS shop; GRANT ALL ON fenced.* TO shop").await?;
        Ok(link.login("shop", ""))
    }

    /// Changes when commits are acknowledged. The standby must be following.
    pub async fn set_replication(&self, replication: Replication) -> Result<()> {
        self.replicator.set_replication(self.primary(), replication).await?;
        self.catch_up().await
    }

    /// Keeps further commits from the standby, and tells neither server. A synchronous primary
    /// then stalls.
    pub fn hold_back(&self) {
        self.stream.lose_replies();
    }

    /// Ends [`hold_back`](Self::hold_back), and waits until the standby shows all that is
    /// committed so far.
    pub async fn catch_up(&self) -> Result<()> {
        self.stream.heal();
        let caught_up = self.replicator.catch_up(self.primary(), self.standby()).await;
        caught_up.with_context(|| self.standby().sandbox.log_tail())
    }

    /// Kills the primary and [promotes](Self::promote) the standby.
    pub async fn fail_over(&self) -> Result<()> {
        self.replicator.crash(self.primary()).await?;
        self.promote().await
    }

    /// Makes the standby the primary, with all that it has received and no standby of its own.
    /// The old primary is not told.
    pub async fn promote(&self) -> Result<()> {
        self.stream.refuse();
        let promoted = self.replicator.promote(self.standby()).await;
        promoted.with_context(|| self.standby().sandbox.log_tail())?;
        self.primary.fetch_xor(1, Ordering::Relaxed);
        Ok(())
    }

    /// Starts the old primary again, read-only and following nobody, so it keeps its old data.
    pub async fn revive_read_only(&self) -> Result<()> {
        self.replicator.demote(self.standby())?;
        self.standby().restart().await?;
        self.standby().settle_prepared().await
    }

    /// Replaces the standby's data with a copy of the primary's, and waits until it follows.
    pub async fn rebuild_standby(&self, replication: Replication) -> Result<()> {
        let (primary, standby) = (self.primary(), self.standby());
        self.replicator.crash(standby).await?;
        standby.sandbox.empty_directory("data")?;
        self.stream.repoint(primary.address())?;
        self.stream.heal();
        let copied = self.replicator.copy(primary, standby).await;
        copied.with_context(|| standby.sandbox.log_tail())?;
        self.revive_read_only().await?;
        self.replicator.follow(standby, self.stream.address()).await?;
        self.set_replication(replication).await
    }
}
