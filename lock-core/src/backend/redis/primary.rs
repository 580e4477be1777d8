//! The current primary: connecting to it, noticing that it changed, and knowing its replicas.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionInfo, InfoDict, RedisResult};
use tokio::time::Instant;

use super::error::{classify, graver, of_connecting};
use super::probe;
use super::replicas::{Listing, Replicas};
use super::scripts::Keys;
use super::settings::Settings;
use super::topology::{Cluster, Topology, dial, relocate};
use crate::timeouts::WAIT_IN_RENEWAL;
use crate::{Error, Result};

/// How long to wait for replicas that may well not answer.
const BRIEF_WAIT_MILLIS: u64 = WAIT_IN_RENEWAL.as_millis() as u64;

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
    replicas: Replicas,
    /// Its shard is whom else to ask when the nodes in the URL are down.
    cluster: Cluster,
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
        self.settings
            .replicas
            .unwrap_or_else(|| self.seen.lock().replicas.must_have_grants().into())
    }

    /// The same for a renewal of a lease that was opened at this time.
    pub fn renewal_acknowledgements(&self, opened: Instant) -> usize {
        let by_default = || self.seen.lock().replicas.must_have_renewals(opened).into();
        self.settings.replicas.unwrap_or_else(by_default)
    }

    /// Fails if the replicas that have `acknowledged` the last write on `wire` may be cut off
    /// together with the primary, while another is promoted.
    pub async fn rule_out_minority(
        &self,
        wire: &mut MultiplexedConnection,
        acknowledged: usize,
    ) -> Result<()> {
        let expected = self.seen.lock().replicas.expected;
        if !(1..expected).contains(&acknowledged) || wait_briefly(wire, expected).await? >= expected
        {
            return Ok(());
        }
        if !self.reaches_majority().await {
            return Err(Error::unavailable(
                "a Redis replica and most of the servers that could promote it are out of reach",
            ));
        }
        Ok(())
    }

    /// Whether most of the servers that decide on a failover are on this side of any cut.
    async fn reaches_majority(&self) -> bool {
        let primaries = self.seen.lock().cluster.primaries.clone();
        probe::reaches_majority(&[primaries, self.settings.topology.sentinels()].concat()).await
    }

    pub fn is_current(&self, connection: &Connection) -> bool {
        self.seen.lock().generation == connection.generation
    }

    /// Finds the primary afresh. All candidates are tried at once, as some may be silent.
    pub async fn connect(&self, config: &AsyncConnectionConfig) -> Result<Connection> {
        let mut candidates = self.settings.topology.candidates().await?;
        for node in &self.seen.lock().cluster.shard {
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
        let mut wire = entered.map_err(of_connecting)?;
        let info = info(&mut wire, &["server", "replication", "cluster"]).await?;
        let listing = Listing::read(&info)?;
        let cluster = match info.get("cluster_enabled") {
            Some(1) => {
                Cluster::around(&self.keys.locks, &node, &mut wire).await.map_err(classify)?
            }
            _ => Cluster::default(),
        };

        let mut seen = self.seen.lock();
        let run_id = info.get("run_id");
        if seen.run_id != run_id {
            *seen = Seen { run_id, generation: seen.generation + 1, ..Seen::default() };
        }
        seen.cluster = cluster;
        seen.replicas.note(&listing);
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

    /// Finds out whether the replicas count, once a new lease has been written on `wire`.
    pub async fn settle(
        &self,
        wire: &mut MultiplexedConnection,
        connection: &mut Connection,
    ) -> Result<()> {
        if self.settings.replicas.is_some() {
            return Ok(());
        }
        let (untried, deserted) = {
            let replicas = &self.seen.lock().replicas;
            (replicas.loading > 0 && !replicas.must_have_grants(), replicas.have_just_left())
        };
        // A replica that has had nothing to acknowledge so far looks like one that is loading.
        if untried {
            wait_briefly(wire, 1).await?;
        }
        if untried || deserted { self.confirm(connection).await } else { Ok(()) }
    }

    /// Counts the replicas again. Fails if `connection` no longer leads to the primary.
    pub async fn confirm(&self, connection: &mut Connection) -> Result<()> {
        let info = info(&mut connection.wire, &["replication"]).await?;
        let listing = Listing::read(&info).inspect_err(|_| self.seen.lock().generation += 1)?;
        let replicas = listing.online.len();
        self.replicas_of(connection, |known| known.note(&listing))?;
        // Sentinels tell a primary last that it has been replaced, so ask them.
        let deserted = replicas == 0 && !matches!(self.settings.topology, Topology::Nodes(_));
        // A Cluster lists a replica only some time after it has come online.
        let unlisted = (1..=replicas).contains(&self.seen.lock().cluster.shard.len());
        if deserted || unlisted {
            self.connect(&AsyncConnectionConfig::new()).await?;
        }
        let (left, hung_up) =
            self.replicas_of(connection, |known| (known.have_just_left(), known.hung_up()))?;
        // On the minority side of a cut, the wait for a replica never ends.
        let reloading = replicas == 0 && !listing.loading.is_empty();
        if (left || reloading) && self.reaches_majority().await {
            let harmless = [listing.loading, probe::dead(hung_up).await].concat();
            self.replicas_of(connection, |known| known.write_off(&harmless))?;
        }
        Ok(())
    }

    fn replicas_of<T>(
        &self,
        primary: &Connection,
        with: impl FnOnce(&mut Replicas) -> T,
    ) -> Result<T> {
        let mut seen = self.seen.lock();
        if seen.generation != primary.generation {
            return Err(Error::unavailable("the primary has changed"));
        }
        Ok(with(&mut seen.replicas))
    }
}

/// Returns how many replicas have the writes made on `wire`.
async fn wait_briefly(wire: &mut MultiplexedConnection, replicas: usize) -> Result<usize> {
    redis::cmd("WAIT").arg((replicas, BRIEF_WAIT_MILLIS)).query_async(wire).await.map_err(classify)
}

pub(super) async fn info(wire: &mut MultiplexedConnection, sections: &[&str]) -> Result<InfoDict> {
    redis::cmd("INFO").arg(sections).query_async(wire).await.map_err(|error| match error.detail() {
        // Older servers take one section at a time.
        Some("syntax error") => Error::invalid("Fenced needs Redis 7.0 or later"),
        _ => classify(error),
    })
}

fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}
