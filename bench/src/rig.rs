//! The servers of one run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Result, anyhow};
use fenced_tests::servers::{Kind, Link, Server};
use futures_util::future::join_all;

use crate::traffic::Mix;

pub struct Rig {
    /// One that did not start fails the rows that need it, and no others.
    servers: BTreeMap<Kind, Result<Server>>,
    postgres_databases: Vec<Link>,
    etcd_was_used: bool,
    pub jvm_is_warm: bool,
    /// The peer's best pool size, by mix, store, instances and connections.
    pub peer_pools: BTreeMap<(Mix, Kind, usize, usize), usize>,
}

/// A database or a namespace that nothing else uses.
#[derive(Clone)]
pub struct Place {
    pub kind: Kind,
    pub link: Link,
    /// The server's host and port.
    pub address: String,
    /// The id of the server's process, if it has one.
    pub process: Option<u32>,
}

impl Rig {
    pub async fn start(kinds: impl Iterator<Item = Kind>) -> Self {
        let start = async |kind| (kind, Server::builder(kind).benchmark().start().await);
        let servers = join_all(kinds.collect::<BTreeSet<_>>().into_iter().map(start)).await;
        let servers = servers.into_iter().collect();
        Self {
            servers,
            postgres_databases: Vec::new(),
            etcd_was_used: false,
            jvm_is_warm: false,
            peer_pools: BTreeMap::new(),
        }
    }

    pub async fn versions(&self) -> Result<String> {
        let mut versions = Vec::new();
        for server in self.servers.values().flatten() {
            versions.push(server.version().await?);
        }
        Ok(format!("Servers: {}", versions.join(", ")))
    }

    pub async fn place(&mut self, kind: Kind) -> Result<Place> {
        let server = self.server(kind)?;
        let (link, address) = (server.database_link().await?, server.address().to_string());
        let process = fs::read_to_string(server.directory().join("pid")).ok();
        let process = process.and_then(|id| id.trim().parse().ok());
        self.etcd_was_used |= kind == Kind::Etcd;
        if kind == Kind::Postgres {
            self.postgres_databases.push(link.clone());
        }
        Ok(Place { kind, link, address, process })
    }

    /// Replaces an etcd that has been used. Its reads stay slower for good after a burst of writes.
    pub async fn replace_etcd(&mut self) -> Result<()> {
        if std::mem::take(&mut self.etcd_was_used) {
            self.server(Kind::Etcd)?.wipe_and_restart().await?;
        }
        Ok(())
    }

    /// Drops the last row's databases, whose vacuuming would otherwise be charged to the next.
    pub async fn tidy(&mut self) -> Result<()> {
        for link in std::mem::take(&mut self.postgres_databases) {
            let drop = format!("DROP DATABASE {} WITH (FORCE)", link.database_name());
            self.server(Kind::Postgres)?.execute(&drop).await?;
        }
        Ok(())
    }

    fn server(&self, kind: Kind) -> Result<&Server> {
        self.servers[&kind].as_ref().map_err(|error| anyhow!("{error:#}"))
    }
}
