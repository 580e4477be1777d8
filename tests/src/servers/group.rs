//! Several servers that act as one.

use anyhow::{Context, Result, bail, ensure};
use fenced_conformance::eventually_within;
use futures_util::future::{join_all, try_join_all};
use tokio::time::timeout;

use super::{
    Builder, Kind, Link, Server,
    recipes::{self, PRIMARY_NAME, Sentinel, ZooKeeper, field},
    server::{PROBE_WITHIN, READY_WITHIN},
};

const NODES: usize = 3;
const CLUSTER_SLOTS: usize = 16_384;

/// Three etcd or ZooKeeper nodes, Redis with Sentinels, or a Redis Cluster.
///
/// For login or TLS, start it from [`Server::builder`]. Dropping it removes every member.
#[derive(Debug)]
pub struct Group {
    members: Vec<Server>,
    sentinels: Vec<Server>,
    link: Link,
}

impl Group {
    /// Starts three etcd or ZooKeeper nodes, or a Redis primary with two replicas and three
    /// Sentinels, and waits until they serve. Cancelling removes them.
    pub async fn start(kind: Kind) -> Result<Self> {
        Server::builder(kind).start_group().await
    }

    /// A URL for Fenced that lists every member, or every Sentinel.
    pub fn url(&self) -> String {
        self.link.to_string()
    }

    /// [`url`](Self::url) in parts, to add a namespace or to go through proxies.
    pub fn link(&self) -> Link {
        self.link.clone()
    }

    /// The servers that hold data. Each can be stopped, frozen and restarted by itself.
    pub fn members(&self) -> &[Server] {
        &self.members
    }

    /// The Sentinels, if there are any. They know the primary as `fenced`.
    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// Waits until a running member leads, and returns it. With Sentinels that is the primary
    /// which most of them name; in a Redis Cluster, the first primary. Safe to cancel.
    pub async fn leader(&self) -> Result<&Server> {
        eventually_within(READY_WITHIN, "a member leads", || async {
            let asked = self.members.iter().map(|member| timeout(PROBE_WITHIN, self.leads(member)));
            let leads = join_all(asked).await.iter().position(|said| matches!(said, Ok(Ok(true))));
            leads.map(|index| &self.members[index])
        })
        .await
    }

    async fn leads(&self, member: &Server) -> Result<bool> {
        Ok(match member.kind() {
            Kind::Etcd => {
                field(&member.etcd_page("/metrics").await?, "etcd_server_is_leader ")? == "1"
            }
            Kind::ZooKeeper => field(&member.four_letters("srvr").await?, "Mode:")? == "leader",
            _ => replication(member, "role:").await? == "master" && self.is_named(member).await,
        })
    }

    /// An old primary that comes back thinks it leads until the Sentinels tell it otherwise.
    async fn is_named(&self, member: &Server) -> bool {
        let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", PRIMARY_NAME];
        let asked = self.sentinels.iter().map(|sentinel| sentinel.redis::<(String, u16)>(&ask));
        let named = join_all(asked).await.into_iter().flatten();
        let votes = named.filter(|(_, port)| *port == member.address().port()).count();
        self.sentinels.is_empty() || votes > self.sentinels.len() / 2
    }

    pub(super) async fn replicated(options: Builder) -> Result<Self> {
        match options.kind {
            Kind::Etcd => Self::etcd(options).await,
            Kind::ZooKeeper => Self::zookeeper(options).await,
            Kind::Redis => Self::redis_with_sentinels(options).await,
            other => bail!("there is no group of {other}"),
        }
    }

    fn of(members: Vec<Server>) -> Self {
        let link = members[0].link().via(members.iter().map(Server::address));
        Self { members, sentinels: Vec::new(), link }
    }

    async fn etcd(options: Builder) -> Result<Self> {
        let mut members = unstarted(&options, NODES)?;
        let peers = members.iter().map(Server::etcd_member).collect::<Vec<_>>().join(",");
        set_on_all(&mut members, "initial-cluster", &peers);
        start_all(&members).await?;
        if options.login {
            members[0].enable_etcd_login().await?;
        }
        Ok(Self::of(members))
    }

    async fn zookeeper(options: Builder) -> Result<Self> {
        let node = |id| Server::new(Some(Box::new(ZooKeeper { id })), options.clone());
        let mut members = (1..=NODES).map(node).collect::<Result<Vec<_>>>()?;
        for id in 1..=NODES {
            let ports = &members[id - 1].ports;
            let address = format!("{}:{}", ports.peer.address(), ports.election);
            set_on_all(&mut members, &format!("server.{id}"), &address);
        }
        start_all(&members).await?;
        Ok(Self::of(members))
    }

    async fn redis_with_sentinels(options: Builder) -> Result<Self> {
        let mut members = unstarted(&options, NODES)?;
        let primary = members[0].address();
        set_on_all(&mut members[1..], "replicaof", &format!("{} {}", primary.ip(), primary.port()));
        members[0].wipe_and_restart().await?;
        start_all(&members[1..]).await?;
        // Sentinels look for replicas when they start, and after that only every ten seconds.
        replicas_online(&members[0], NODES - 1).await?;

        let sentinel = |_| {
            let recipe = Sentinel { primary, primary_needs_login: options.login };
            Server::new(Some(Box::new(recipe)), Server::builder(Kind::Redis).tls(options.tls))
        };
        let sentinels = (0..NODES).map(sentinel).collect::<Result<Vec<_>>>()?;
        start_all(&sentinels).await?;
        let complete = format!("slaves={},sentinels={NODES}", NODES - 1);
        for sentinel in &sentinels {
            reports(sentinel, &["INFO", "sentinel"], &complete).await?;
        }

        let addresses = sentinels.iter().map(Server::address);
        let mut link = members[0].link().via(addresses).path(PRIMARY_NAME);
        link.scheme += "+sentinel";
        Ok(Self { members, sentinels, link })
    }

    pub(super) async fn redis_cluster(options: Builder, replicas: usize) -> Result<Self> {
        ensure!(options.kind == Kind::Redis, "{} is not Redis", options.kind);
        let options = options.setting("cluster-enabled", "yes");
        let mut members = unstarted(&options, NODES * (1 + replicas))?;
        for member in &mut members {
            member.options.settings.push(("cluster-port".into(), member.ports.peer.to_string()));
        }
        start_all(&members).await?;

        let (primaries, followers) = members.split_at(NODES);
        for (index, primary) in primaries.iter().enumerate() {
            let first = (CLUSTER_SLOTS * index / NODES).to_string();
            let last = (CLUSTER_SLOTS * (index + 1) / NODES - 1).to_string();
            primary.redis::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first, &last]).await?;
            primary.redis::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await?;
        }
        // Introducing every pair is quicker than waiting for gossip.
        for (index, member) in members.iter().enumerate() {
            for other in &members[..index] {
                let (port, bus) = (other.ports.client.to_string(), other.ports.peer.to_string());
                member.redis::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]).await?;
            }
        }
        for member in &members {
            reports(member, &["CLUSTER", "INFO"], "cluster_state:ok").await?;
        }
        for (follower, primary) in followers.iter().zip(primaries.iter().cycle()) {
            let id: String = primary.redis(&["CLUSTER", "MYID"]).await?;
            follower.redis::<()>(&["CLUSTER", "REPLICATE", &id]).await?;
        }
        try_join_all(primaries.iter().map(|primary| replicas_online(primary, replicas))).await?;

        let mut group = Self::of(members);
        group.link.scheme += "+cluster";
        Ok(group)
    }
}

fn unstarted(options: &Builder, count: usize) -> Result<Vec<Server>> {
    (0..count).map(|_| Server::new(recipes::of(options.kind), options.clone())).collect()
}

fn set_on_all(servers: &mut [Server], name: &str, value: &str) {
    for server in servers {
        server.options.settings.push((name.into(), value.into()));
    }
}

/// Together, because none of them answers before a majority runs.
async fn start_all(servers: &[Server]) -> Result<()> {
    try_join_all(servers.iter().map(Server::wipe_and_restart)).await.map(drop)
}

async fn replication(server: &Server, label: &str) -> Result<String> {
    Ok(field(&server.redis::<String>(&["INFO", "replication"]).await?, label)?.into())
}

async fn replicas_online(primary: &Server, count: usize) -> Result<()> {
    eventually_within(READY_WITHIN, "the replicas are online", || async {
        let info: String = primary.redis(&["INFO", "replication"]).await?;
        anyhow::Ok(info.matches("state=online").count() == count)
    })
    .await
    .with_context(|| primary.sandbox.log_tail())
}

async fn reports(server: &Server, command: &[&str], expected: &str) -> Result<()> {
    eventually_within(READY_WITHIN, &format!("Redis reports {expected}"), || async {
        anyhow::Ok(server.redis::<String>(command).await?.contains(expected))
    })
    .await
    .with_context(|| server.sandbox.log_tail())
}
