//! Locks on Redis and Valkey: one server, Sentinel or Cluster.
//!
//! Every change is one Lua script; `lua/header.lua` describes what they store. A namespace lives
//! in one Cluster slot, so in each topology there is a single primary to find, one lease to renew
//! and one sequence of numbers.

mod check;
mod error;
pub(crate) mod for_store;
mod lease;
mod listener;
mod primary;
mod probe;
mod replicas;
mod runner;
mod scripts;
mod settings;
mod topology;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use redis::AsyncConnectionConfig;
use redis::sentinel::SentinelClient;

use self::error::{classify, parse};
use self::lease::RedisLease;
use self::primary::Primary;
use self::runner::Runner;
use self::scripts::{INSPECT, Keys, NO_LEASE, POSITION, RAISE, REMOVE};
use self::settings::Settings;
use self::topology::Topology;
use super::{Backend, Entry, Holder, Lease, Scope, Terms};
use crate::recipes::part::Part;
use crate::{Finding, GrantId, Name, Namespace, Result, Source, Url};

pub(crate) fn from_url(url: &Url, namespace: &Namespace) -> Result<Arc<dyn Backend>> {
    Ok(backend(Settings::from_url(url)?, namespace))
}

/// Fenced opens its own connections with the client's address, login and TLS settings. The address
/// may be that of any node of a Cluster.
impl Source for redis::Client {
    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        let topology = Topology::Nodes(vec![self.get_connection_info().clone()]);
        Ok(backend(Settings { topology, replicas: None }, &namespace))
    }
}

/// The client must be built for the primary, and is asked for it on every reconnect.
impl Source for SentinelClient {
    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        let topology = Topology::SentinelClient(Box::new(self.into()));
        Ok(backend(Settings { topology, replicas: None }, &namespace))
    }
}

fn backend(settings: Settings, namespace: &Namespace) -> Arc<dyn Backend> {
    if settings.may_use_tls() {
        crate::crypto::ensure_provider();
    }
    let primary = Arc::new(Primary::new(settings, Keys::new(namespace)));
    Arc::new(Redis { admin: Runner::new(&primary), primary })
}

struct Redis {
    primary: Arc<Primary>,
    admin: Runner,
}

#[async_trait]
impl Backend for Redis {
    async fn open(&self, terms: Terms) -> Result<Box<dyn Lease>> {
        Ok(Box::new(RedisLease::open(&self.primary, terms).await?))
    }

    async fn inspect(&self, scope: Scope<'_>) -> Result<Vec<Entry>> {
        let (prefix, names) = match scope {
            Scope::Name(name) => ("", vec![name.clone()]),
            Scope::Prefix(prefix) => (prefix, Vec::new()),
            Scope::Parts(base) => match Part::all(base) {
                none if none.is_empty() => return Ok(Vec::new()),
                parts => ("", parts),
            },
        };
        let names: Vec<_> = names.iter().map(Name::as_str).collect();
        // A scan may return a name twice, and then the later queue replaces the earlier.
        let mut queues = BTreeMap::new();
        let mut cursor = 0;
        loop {
            let (next, page): (u64, String) =
                self.admin.read(&INSPECT, (NO_LEASE, cursor, prefix, &names)).await?;
            let fields: Vec<_> = page.split('\0').collect();
            for rows in fields.as_chunks::<5>().0.chunk_by(|[one, ..], [other, ..]| one == other) {
                let queue = rows.iter().map(entry).collect::<Result<Vec<_>>>()?;
                queues.insert(queue[0].name.clone(), queue);
            }
            if next == 0 {
                return Ok(queues.into_values().flatten().collect());
            }
            cursor = next;
            super::note_progress();
        }
    }

    async fn remove(&self, name: &Name, grant: GrantId) -> Result<bool> {
        self.admin.run(&REMOVE, (NO_LEASE, name.as_str(), grant.to_string())).await
    }

    async fn position(&self) -> Result<i64> {
        let (last, clock): (i64, i64) = self.admin.read(&POSITION, NO_LEASE).await?;
        Ok(last.max(clock))
    }

    async fn watermark(&self) -> Result<i64> {
        self.admin.run(&RAISE, (NO_LEASE, 0)).await
    }

    async fn raise(&self, floor: i64) -> Result<()> {
        // Without a lease, nothing else keeps count of the replicas.
        let mut connection = self.primary.connect(&AsyncConnectionConfig::new()).await?;
        self.primary.confirm(&mut connection).await?;
        let replicas = self.primary.acknowledgements();
        self.admin.run_replicated(&RAISE, (NO_LEASE, floor.max(0)), replicas).await
    }

    async fn erase(&self) -> Result<()> {
        let Keys { locks, leases, .. } = &self.primary.keys;
        let mut wire = self.primary.connect(&AsyncConnectionConfig::new()).await?.wire;
        let listed = redis::cmd("ZRANGE").arg((leases, 0, -1)).query_async(&mut wire).await;
        let listed: Vec<String> = listed.map_err(classify)?;
        for lease in listed {
            self.admin.sweep(&lease).await?;
        }
        redis::cmd("DEL").arg(locks).exec_async(&mut wire).await.map_err(classify)
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        check::findings(&self.admin).await
    }
}

fn entry([name, grant, number, age, holder]: &[&str; 5]) -> Result<Entry> {
    let holds = !number.is_empty();
    Ok(Entry {
        name: parse(name)?,
        grant: parse(grant)?,
        holds,
        number: holds.then(|| parse(number)).transpose()?,
        holder: Holder::decode(holder.as_bytes()),
        age: Duration::from_micros(parse(age)?),
    })
}
