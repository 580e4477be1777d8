//! The current primary: connecting to it, noticing that it changed, and knowing its replicas.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionInfo, InfoDict, RedisResult};
use tokio::time::Instant;

use super::error::{classify, graver};
use super::scripts::Keys;
use super::settings::Settings;
use super::topology::{Topology, dial, relocate, shard_of};
use crate::{Error, Result};

/// How long grants go on waiting for a replica after the last one has left. A primary that is
/// being replaced loses its replicas first, and this is the time to hear of its successor.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Primary {
    pub keys: Keys,
    pub settings: Settings,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Identifies the server process, which may answer at several addresses.
    run_id: Option<String>,
    /// Rises whenever the connections made so far may lead to the wrong server.
    generation: u64,
    /// When it last had a replica, unless it has since been seen without one for too long.
    replicated: Option<Instant>,
    /// On a Cluster, whom else to ask when the nodes in the URL are down.
    shard: Vec<ConnectionInfo>,
}

/// A connection to the primary.
#[derive(Clone)]
pub(super) struct Connection {
    pub wire: MultiplexedConnection,
    node: Arc<ConnectionInfo>,
    generation: u64,
}

impl Primary {
    pub fn new(settings: Settings, keys: Keys) -> Self {
        Self { keys, settings, seen: Mutex::default() }
    }

    /// How many replicas must have a grant before it counts.
    pub fn acknowledgements(&self) -> usize {
        self.settings.replicas.unwrap_or_else(|| self.seen.lock().replicated.is_some().into())
    }

    /// The same for a renewal. Sentinels replace a primary that is cut off, and it goes on taking
    /// writes, so its holders must be told some other way. A Cluster's primary stops by itself.
    pub fn renewal_acknowledgements(&self) -> usize {
        match self.settings.topology {
            Topology::Nodes(_) => 0,
            _ => self.acknowledgements(),
        }
    }

    pub fn is_current(&self, connection: &Connection) -> bool {
        self.seen.lock().generation == connection.generation
    }

    /// Finds the primary afresh. All candidates are tried at once, as some may be silent.
    pub async fn connect(&self, config: &AsyncConnectionConfig) -> Result<Connection> {
        let mut candidates = self.settings.topology.candidates().await?;
        for node in &self.seen.lock().shard {
            if candidates.iter().all(|known| known.addr() != node.addr()) {
                candidates.push(node.clone());
            }
        }
        let mut attempts: FuturesUnordered<_> =
            candidates.into_iter().map(|node| self.reach(node, config)).collect();
        let mut failure = Error::unavailable("there is no server to ask");
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = graver(failure, error),
            }
        }
        Err(failure)
    }

    /// A second connection to the server just found, which spares the search.
    pub async fn connect_beside(&self, first: &Connection) -> Result<Connection> {
        self.reach((*first.node).clone(), &AsyncConnectionConfig::new()).await
    }

    async fn reach(
        &self,
        mut node: ConnectionInfo,
        config: &AsyncConnectionConfig,
    ) -> Result<Connection> {
        let mut entered = self.enter(&node, config).await;
        if let Err(error) = &entered
            && error.code() == Some("MOVED")
            && let Some((host, port)) = error.redirect_node().and_then(|(to, _)| split_address(to))
        {
            node = relocate(&node, host, port);
            entered = self.enter(&node, config).await;
        }
        let mut wire = entered.map_err(classify)?;
        let info = info(&mut wire, &["server", "replication", "cluster"]).await?;
        let replicas = online_replicas(&info)?;
        let shard = match info.get("cluster_enabled") {
            Some(1) => shard_of(&self.keys.locks, &mut wire).await.map_err(classify)?,
            _ => Vec::new(),
        };

        let mut seen = self.seen.lock();
        let run_id = info.get("run_id");
        if seen.run_id != run_id {
            *seen = Seen { run_id, generation: seen.generation + 1, ..Seen::default() };
        }
        seen.shard = shard.iter().map(|(host, port)| relocate(&node, host, *port)).collect();
        seen.count(replicas);
        Ok(Connection { wire, node: node.into(), generation: seen.generation })
    }

    /// Connects and touches a key, which a Cluster node redirects unless the key is its own.
    async fn enter(
        &self,
        node: &ConnectionInfo,
        config: &AsyncConnectionConfig,
    ) -> RedisResult<MultiplexedConnection> {
        let mut wire = dial(node, config).await?;
        redis::cmd("HLEN").arg(&self.keys.locks).exec_async(&mut wire).await?;
        Ok(wire)
    }

    /// Counts the replicas again. Fails if `connection` no longer leads to the primary.
    pub async fn confirm(&self, connection: &mut Connection) -> Result<()> {
        let info = info(&mut connection.wire, &["replication"]).await?;
        let replicas = online_replicas(&info).inspect_err(|_| self.seen.lock().generation += 1)?;
        // Sentinels tell a primary last that it has been replaced, so ask them.
        let deserted = replicas == 0 && !matches!(self.settings.topology, Topology::Nodes(_));
        // A Cluster lists a replica only some time after it has come online.
        let unlisted = (1..=replicas).contains(&self.seen.lock().shard.len());
        if deserted || unlisted {
            self.connect(&AsyncConnectionConfig::new()).await?;
        }
        let mut seen = self.seen.lock();
        if seen.generation != connection.generation {
            return Err(Error::unavailable("the primary has changed"));
        }
        seen.count(replicas);
        Ok(())
    }
}

impl Seen {
    fn count(&mut self, replicas: usize) {
        if replicas > 0 {
            self.replicated = Some(Instant::now());
        } else if self.replicated.take_if(|last| last.elapsed() > GRACE).is_some() {
            tracing::warn!("the Redis primary has lost all its replicas");
        }
    }
}

pub(super) async fn info(wire: &mut MultiplexedConnection, sections: &[&str]) -> Result<InfoDict> {
    redis::cmd("INFO").arg(sections).query_async(wire).await.map_err(|error| match error.detail() {
        // Older servers take one section at a time.
        Some("syntax error") => Error::invalid("locks need Redis 7.0 or later"),
        _ => classify(error),
    })
}

/// The replicas that could acknowledge a write. Fails if the server is one itself.
pub(super) fn online_replicas(info: &InfoDict) -> Result<usize> {
    if info.get::<String>("role").as_deref() != Some("master") {
        return Err(Error::unavailable("the server is a replica, and locks need the primary"));
    }
    let replicas = (0..).map_while(|index| info.get::<String>(&format!("slave{index}")));
    Ok(replicas.filter(|replica| replica.contains("state=online")).count())
}

fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}
