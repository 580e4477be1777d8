//! Fenced's locks and their peers, behind one interface.
//!
//! Every lease is 30 s, which is Fenced's default, and every release waits for the server's answer.

mod advisory;
pub mod etcd;
mod fenced;
mod lease_row;
mod redis;
mod zookeeper;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use fenced_tests::servers::Kind;

use crate::rig::Place;

const TTL: Duration = Duration::from_secs(30);

/// What a candidate campaigns with.
const LEADER: &str = "10.0.0.7:8080";

/// What one process would have.
#[async_trait]
pub trait Client: Send + Sync {
    /// Prepares one task to take `name` again and again. The time that this takes is not measured.
    async fn prepare(&self, name: &str) -> Result<Box<dyn Lock>>;

    /// Stops whatever dropping it would not.
    async fn close(&self) {}
}

/// One task's use of one name.
#[async_trait]
pub trait Lock: Send {
    /// Waits for the lock, and returns its fencing token if it has one.
    async fn acquire(&mut self) -> Result<Option<i64>>;

    async fn release(&mut self) -> Result<()>;
}

/// A way of locking.
#[derive(Clone, Copy)]
pub enum Recipe {
    Fenced,
    FencedLeader,
    /// One permit of so many.
    FencedPermit(usize),
    FencedReader,
    FencedWriter,
    EtcdElectionService,
    EtcdLockService,
    ZooKeeperClient,
    Rslock,
    LeaseRow,
    PooledLeaseRow,
    Advisory,
}

impl Recipe {
    /// What people use on that back end.
    pub fn peer(backend: Kind) -> Self {
        match backend {
            Kind::Etcd => Self::EtcdLockService,
            Kind::ZooKeeper => Self::ZooKeeperClient,
            Kind::Redis => Self::Rslock,
            _ => Self::LeaseRow,
        }
    }

    /// How many tasks may hold one name at a time.
    pub fn holders(self) -> usize {
        if let Self::FencedPermit(permits) = self { permits } else { 1 }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Fenced => "a plain Fenced lock",
            Self::FencedLeader
            | Self::FencedPermit(_)
            | Self::FencedReader
            | Self::FencedWriter => "Fenced",
            Self::EtcdElectionService => "etcd Election service",
            Self::EtcdLockService => "etcd Lock service",
            Self::ZooKeeperClient => "zookeeper-client's lock",
            Self::Rslock => "rslock, 2 ms retry",
            Self::LeaseRow => "lease row, 1 ms poll",
            Self::PooledLeaseRow => "lease row through a pool",
            Self::Advisory => "pg_advisory_lock",
        }
    }

    pub async fn connect(self, place: &Place) -> Result<Box<dyn Client>> {
        Ok(match self {
            Self::Fenced
            | Self::FencedLeader
            | Self::FencedPermit(_)
            | Self::FencedReader
            | Self::FencedWriter => Box::new(fenced::connect(place, self).await?),
            Self::EtcdLockService => Box::new(etcd::connect(&place.address).await?),
            Self::EtcdElectionService => {
                Box::new(etcd::Elections(etcd::connect(&place.address).await?))
            }
            Self::ZooKeeperClient => Box::new(zookeeper::connect(place).await?),
            Self::Rslock => Box::new(redis::connect(place)),
            Self::LeaseRow => Box::new(lease_row::connect(place).await?),
            Self::PooledLeaseRow => Box::new(lease_row::connect_pooled(place).await?),
            Self::Advisory => Box::new(advisory::Advisory(place.link.for_sqlx())),
        })
    }
}
