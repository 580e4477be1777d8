//! The guard on etcd. Each step is one txn, which compares records as text.

mod connection;
mod keys;
mod restore;
mod scan;
mod steps;
mod wire;

use std::fmt;
use std::sync::Arc;

use lock_core::Url;
use lock_core::url::Scheme;

pub use self::connection::EtcdConnection;
use self::wire::Wires;
use crate::storage::Storage;
use crate::{Database, Error, Result, Source, buffered};

/// etcd as a store, with your data in ordinary keys. Clones share their connection.
///
/// ```no_run
/// # async fn assign(locks: fenced_store::Locks) -> fenced_store::Result<()> {
/// use fenced_store::{EtcdDb, Fenced, Store};
///
/// let store = Store::new(EtcdDb::connect("etcd://localhost").await?).await?;
/// Fenced::new(locks, store)
///     .run("shard/7", async |claim| {
///         let mut tx = claim.begin().await?;
///         if tx.get("/shards/7/owner").await?.is_none() {
///             tx.put("/shards/7/owner", "node-3")?;
///         }
///         tx.commit().await
///     })
///     .await
/// # }
/// ```
#[derive(Clone)]
pub struct EtcdDb(Arc<Wires>);

impl EtcdDb {
    /// Connects to a member at a URL of any form that the etcd locks take. Cancel-safe.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self> {
        Self::at(&url.as_ref().parse()?).await
    }

    /// Like [`connect`](Self::connect), for a URL that is parsed already. Cancel-safe.
    pub async fn at(url: &Url) -> Result<Self> {
        if url.scheme() != Scheme::Etcd {
            return Err(Error::invalid(format!("{url} is not an etcd URL")));
        }
        let wires = Wires::new(url)?;
        buffered::repeated(|| wires.current()).await.map_err(|error| error.context(url))?;
        Ok(Self(Arc::new(wires)))
    }

    /// Reads a committed value with a quorum, outside any guard. Cancel-safe.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        Ok(keys::value(&self.0.get(key.as_ref(), None).await?).map(<[u8]>::to_vec))
    }
}

impl Database for EtcdDb {
    type Connection = EtcdConnection;
}

impl Source for EtcdDb {
    type Database = Self;

    async fn into_storage(self) -> Result<Arc<dyn Storage<Self>>> {
        Ok(buffered::storage(self.0))
    }
}

impl fmt::Debug for EtcdDb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdDb").finish_non_exhaustive()
    }
}
