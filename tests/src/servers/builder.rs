//! The variants of a server.

use anyhow::Result;

use super::{Group, Kind, PASSWORD, Pair, Replication, Server, recipes};

/// What a server asks of connections. The files are in [`certificates`](super::certificates()).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tls {
    /// Nothing.
    Off,
    /// TLS, with a certificate from a private authority.
    Server,
    /// That, and a client certificate from the same authority.
    Mutual,
}

/// Chooses how a [`Server`], or each member of a [`Group`], is set up.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(super) kind: Kind,
    pub(super) login: bool,
    pub(super) tls: Tls,
    pub(super) benchmark: bool,
    pub(super) settings: Vec<(String, String)>,
}

impl Builder {
    pub(super) fn new(kind: Kind) -> Self {
        Self { kind, login: false, tls: Tls::Off, benchmark: false, settings: Vec::new() }
    }

    /// Requires [`USER`](super::USER) and [`PASSWORD`], and puts them in the URL.
    ///
    /// ZooKeeper accepts any digest login, or none, and tells users apart by each node's ACL.
    /// Redis Sentinels stay open; the servers that they watch do not.
    pub fn login(mut self) -> Self {
        self.login = true;
        self
    }

    /// Requires TLS, and puts the scheme and the files for it in the URL.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = tls;
        self
    }

    /// Leaves the JVM's compiler and the databases' buffers at full size. Durability is the
    /// server's default either way.
    pub fn benchmark(mut self) -> Self {
        self.benchmark = true;
        self
    }

    /// Adds or overrides one of the server's own settings, named without leading dashes:
    /// `("appendonly", "yes")`, `("auth-token-ttl", "2")`, `("maxSessionTimeout", "4000")`.
    pub fn setting(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.push((name.into(), value.to_string()));
        self
    }

    /// Starts one server and waits until it answers. Cancelling removes it.
    pub async fn start(self) -> Result<Server> {
        let server = Server::new(recipes::of(self.kind), self)?;
        server.wipe_and_restart().await?;
        Ok(server)
    }

    /// Starts three etcd or ZooKeeper nodes, or a Redis primary with two replicas and three
    /// Sentinels, and waits until they serve. Cancelling removes them.
    pub async fn start_group(self) -> Result<Group> {
        Group::replicated(self).await
    }

    /// Starts a Postgres or MySQL primary and its standby, and waits until that follows.
    /// Cancelling removes them.
    pub async fn start_pair(self, replication: Replication) -> Result<Pair> {
        Pair::with(self, replication).await
    }

    /// Starts a Redis Cluster of three primaries with `replicas` replicas each, and waits until
    /// it serves. Cancelling removes it.
    pub async fn start_redis_cluster(self, replicas: usize) -> Result<Group> {
        Group::redis_cluster(self, replicas).await
    }

    pub(super) fn password(&self) -> &'static str {
        if self.login { PASSWORD } else { "" }
    }
}
