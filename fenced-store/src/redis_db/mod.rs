//! The guard on Redis and Valkey: one server, Sentinel or Cluster.
//!
//! A namespace's fences are one hash, and each step is one Lua script. `writes.rs` is what keeps a
//! script from failing halfway.

mod check;
mod commands;
mod connection;
mod scripts;
mod shard;
mod steps;
mod writes;

use std::fmt;
use std::sync::Arc;

use lock_core::url::Scheme;
use lock_core::{Namespace, Url};
use redis::FromRedisValue;

pub use self::connection::RedisConnection;
use self::steps::Steps;
use crate::storage::Storage;
use crate::{Database, Error, Result, Source, buffered};

/// Redis or Valkey as a store, with your data in ordinary keys. Clones share their connections.
///
/// ```no_run
/// # async fn sell(locks: fenced_store::Locks) -> fenced_store::Result<()> {
/// use fenced_store::{Fenced, RedisDb, Store};
///
/// let store = Store::new(RedisDb::connect("redis://localhost").await?).await?;
/// Fenced::new(locks, store)
///     .run("item/42", async |claim| {
///         let mut tx = claim.begin().await?;
///         if tx.get::<Option<i64>>("stock:42").await?.unwrap_or(0) > 0 {
///             tx.incr_by("stock:42", -1)?;
///             tx.rpush("sales:42", "order-7")?;
///         }
///         tx.commit().await
///     })
///     .await
/// # }
/// ```
#[derive(Clone)]
pub struct RedisDb(Arc<Steps>);

impl RedisDb {
    /// Connects to the primary at a URL of any form that the Redis locks take. A server that can
    /// evict the fences is refused. Cancel-safe.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self> {
        Self::at(&url.as_ref().parse()?).await
    }

    /// Like [`connect`](Self::connect), for a URL that is parsed already. Cancel-safe.
    pub async fn at(url: &Url) -> Result<Self> {
        if !matches!(url.scheme(), Scheme::Redis | Scheme::RedisSentinel | Scheme::RedisCluster) {
            return Err(Error::invalid(format!("{url} is not a Redis URL")));
        }
        let steps = Steps::new(url);
        let reached = async { steps.home()?.read(&[], &[]).await };
        reached.await.map_err(|error| error.context(url))?;
        Ok(Self(Arc::new(steps)))
    }

    /// Reads a committed string from the primary, outside any guard. On a Cluster the key must be
    /// in the slot of `namespace`. Cancel-safe.
    pub async fn get<T: FromRedisValue>(
        &self,
        namespace: &Namespace,
        key: impl AsRef<[u8]>,
    ) -> Result<T> {
        shard::convert(self.0.shard(namespace)?.read(&[], &[b"GET", key.as_ref()]).await?.1)
    }
}

impl Database for RedisDb {
    type Connection = RedisConnection;
}

impl Source for RedisDb {
    type Database = Self;

    async fn into_storage(self) -> Result<Arc<dyn Storage<Self>>> {
        Ok(buffered::storage(self.0))
    }
}

impl fmt::Debug for RedisDb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisDb").field(&self.0.url).finish()
    }
}
