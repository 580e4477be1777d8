//! The servers, the service's processes, and the proxies between them.

use std::{net::SocketAddr, path::Path, slice, time::Duration};

use anyhow::{Result, ensure};
use backon::{ConstantBuilder, Retryable};
use futures_util::future::try_join_all;
use parking_lot::Mutex;

use super::{Plan, report::Counters, sentinel::Relay, store::Store};
use crate::{
    proxy::Proxy,
    servers::{Group, Kind, Link, Server},
    service::{Client, Instance},
};

/// The shortest lease that etcd grants.
pub(super) const TTL: Duration = Duration::from_secs(2);
pub(super) const PROCESSES: usize = 3;

/// Dropping it ends every process, frozen or not.
pub(super) struct Cluster {
    pub processes: Vec<Process>,
    pub locks: LockService,
    pub store: Store,
    /// A process forgets its metrics when it ends, so they are added here just before.
    counters: Mutex<Counters>,
}

/// One `demo-inventory`, with links that can fail for it alone.
pub(super) struct Process {
    pub instance: Instance,
    pub to_locks: Vec<Proxy>,
    pub to_store: Vec<Proxy>,
    _relays: Vec<Relay>,
}

pub(super) enum LockService {
    Single(Box<Server>),
    Replicated(Group),
}

impl Cluster {
    pub async fn start(binary: &Path, plan: &Plan) -> Result<Self> {
        let (locks, store) = tokio::try_join!(LockService::start(plan.locks), Store::start(plan))?;
        let processes = (0..PROCESSES).map(|_| Process::start(binary, plan, &locks, &store));
        let processes = try_join_all(processes).await?;
        Ok(Self { processes, locks, store, counters: Mutex::default() })
    }

    pub async fn versions(&self) -> Result<String> {
        let members = self.locks.members();
        let (locks, store) = (members[0].version().await?, self.store.primary().version().await?);
        let copies = 1 + self.store.pair().iter().len();
        Ok(format!("locks on {} × {locks}, store on {copies} × {store}", members.len()))
    }

    pub fn clients(&self) -> Vec<Client> {
        self.processes.iter().map(|process| process.instance.client().clone()).collect()
    }

    pub fn ensure_running(&self) -> Result<()> {
        for Process { instance, .. } in &self.processes {
            ensure!(instance.is_running(), "a process ended by itself:\n{}", instance.log());
        }
        Ok(())
    }

    pub async fn kill(&self, Process { instance, .. }: &Process) -> Result<()> {
        let count = async |name| anyhow::Ok(instance.client().metric(name).await? as u64);
        let (stale_rejections, stale_writes, evictions, batches, batched) = tokio::try_join!(
            count("fenced_stale_rejections_total"),
            count("inventory_stale_writes_total"),
            count("fenced_evictions_total"),
            count("fenced_batch_size_count"),
            count("fenced_batch_size_sum"),
        )?;
        instance.kill().await?;
        let mut total = self.counters.lock();
        total.stale_rejections += stale_rejections;
        total.stale_writes += stale_writes;
        total.evictions += evictions;
        total.batches += batches;
        total.batched += batched;
        Ok(())
    }

    /// Ends the service, so that the store stands still, and returns what it counted.
    pub async fn stop(&self) -> Result<Counters> {
        self.ensure_running()?;
        try_join_all(self.processes.iter().map(|process| self.kill(process))).await?;
        Ok(*self.counters.lock())
    }
}

impl Process {
    async fn start(binary: &Path, plan: &Plan, locks: &LockService, store: &Store) -> Result<Self> {
        let to_store = proxies(slice::from_ref(store.primary())).await?;
        let to_locks = proxies(locks.members()).await?;
        let detours = locks.members().iter().zip(&to_locks);
        let detours = detours.map(|(real, proxy)| (real.address().port(), proxy.address().port()));
        let relay = |sentinel: &Server| Relay::start(sentinel.address(), detours.clone().collect());
        let relays = try_join_all(locks.sentinels().iter().map(relay)).await?;
        let locks = match relays.is_empty() {
            true => locks.link().via(to_locks.iter().map(Proxy::address)),
            false => locks.link().via(relays.iter().map(|relay| relay.address)),
        };
        let options = [
            format!("--locks={locks}"),
            format!("--store={}", store.link.clone().via(to_store.iter().map(Proxy::address))),
            format!("--guard={}", plan.guard),
            format!("--ttl={TTL:?}"),
            "--allow-faults".into(),
        ];
        let instance = (|| Instance::start(binary, &options)).retry(supervisor()).await?;
        Ok(Self { instance, to_locks, to_store, _relays: relays })
    }

    /// Points its address for the store at `primary`, this `late`.
    pub async fn follow(&self, primary: SocketAddr, late: Duration) -> Result<()> {
        tokio::time::sleep(late).await;
        self.to_store.iter().try_for_each(|address| address.repoint(primary))
    }

    pub async fn restart(&self) -> Result<()> {
        (|| self.instance.restart()).retry(supervisor()).await
    }
}

/// The service exits if its servers are slow to answer when it starts, as on a busy machine.
fn supervisor() -> ConstantBuilder {
    ConstantBuilder::new().with_max_times(10)
}

async fn proxies(servers: &[Server]) -> Result<Vec<Proxy>> {
    let listening = servers.iter().filter(|server| server.kind().has_server());
    try_join_all(listening.map(|server| Proxy::start(server.address()))).await
}

impl LockService {
    async fn start(kind: Kind) -> Result<Self> {
        Ok(match Kind::SQL.contains(&kind) {
            true => Self::Single(Box::new(Server::start(kind).await?)),
            false => Self::Replicated(Group::start(kind).await?),
        })
    }

    pub fn members(&self) -> &[Server] {
        match self {
            Self::Single(server) => slice::from_ref(server),
            Self::Replicated(group) => group.members(),
        }
    }

    pub async fn leader(&self) -> Result<&Server> {
        match self {
            Self::Single(server) => Ok(server),
            Self::Replicated(group) => group.leader().await,
        }
    }

    fn sentinels(&self) -> &[Server] {
        match self {
            Self::Single(_) => &[],
            Self::Replicated(group) => group.sentinels(),
        }
    }

    fn link(&self) -> Link {
        match self {
            Self::Single(server) => server.link(),
            Self::Replicated(group) => group.link(),
        }
    }
}
