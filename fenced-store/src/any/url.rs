//! From a URL to a store.

use std::sync::Arc;

use lock_core::Url;
use lock_core::url::Scheme;

use super::{AnyDb, erased};
use crate::storage::Storage;
use crate::{Error, MemoryDb, Result, Source};

type AnyStorage = Arc<dyn Storage<AnyDb>>;

/// A SQL store gets a pool of sqlx's default size, which closes the connections that sit idle.
impl Source for &Url {
    type Database = AnyDb;

    async fn into_storage(self) -> Result<AnyStorage> {
        open(self, true).await
    }

    async fn into_existing_storage(self) -> Result<AnyStorage> {
        open(self, false).await
    }
}

macro_rules! url_text {
    ($($text:ty),*) => {$(
        impl Source for $text {
            type Database = AnyDb;

            async fn into_storage(self) -> Result<AnyStorage> {
                open(&self.parse()?, true).await
            }

            async fn into_existing_storage(self) -> Result<AnyStorage> {
                open(&self.parse()?, false).await
            }
        }
    )*};
}

url_text!(&str, &String, String);

#[allow(unreachable_patterns, unused_variables, reason = "the arms depend on the features")]
async fn open(url: &Url, create: bool) -> Result<AnyStorage> {
    let feature = match url.scheme() {
        Scheme::Memory => return Ok(erased::storage(Arc::new(MemoryDb::new()))),
        #[cfg(feature = "postgres")]
        Scheme::Postgres => return sql::<sqlx::Postgres>(url, create).await,
        #[cfg(feature = "mysql")]
        Scheme::MySql => return sql::<sqlx::MySql>(url, create).await,
        #[cfg(feature = "sqlite")]
        Scheme::Sqlite => return sql::<sqlx::Sqlite>(url, create).await,
        #[cfg(feature = "redis")]
        Scheme::Redis | Scheme::RedisSentinel | Scheme::RedisCluster => {
            return crate::RedisDb::at(url).await?.into_storage().await.map(erased::storage);
        }
        #[cfg(feature = "etcd")]
        Scheme::Etcd => {
            return crate::EtcdDb::at(url).await?.into_storage().await.map(erased::storage);
        }
        Scheme::Redis | Scheme::RedisSentinel | Scheme::RedisCluster => "redis",
        Scheme::Etcd => "etcd",
        #[cfg(feature = "objects")]
        scheme if scheme.is_object_store() => {
            let objects = crate::ObjectDb::at(url).map_err(|error| error.context(url))?;
            return open_at(url, objects, create).await;
        }
        Scheme::S3 => "s3",
        Scheme::Gcs => "gcs",
        Scheme::Azure => "azure",
        Scheme::File => "file",
        Scheme::Postgres => "postgres",
        Scheme::MySql => "mysql",
        Scheme::Sqlite => "sqlite",
        _ => {
            return Err(Error::invalid(format!(
                "{url} cannot be a store: that takes a SQL database, Redis, etcd or an object store"
            )));
        }
    };
    Err(not_built(feature))
}

pub(crate) fn not_built(feature: &str) -> Error {
    Error::invalid(format!("this build has no {feature} store: build with `--features {feature}`"))
}

#[allow(dead_code, reason = "the stores may be left out of a build")]
async fn open_at(url: &Url, source: impl Source, create: bool) -> Result<AnyStorage> {
    let storage = match create {
        true => source.into_storage().await,
        false => source.into_existing_storage().await,
    };
    storage.map(erased::storage).map_err(|error| error.context(url))
}

#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
async fn sql<DB: crate::sql::SqlDatabase>(url: &Url, create: bool) -> Result<AnyStorage> {
    // A program may sit idle for hours, and should not take up a connection meanwhile.
    let pool = sqlx::pool::PoolOptions::<DB>::new().idle_timeout(std::time::Duration::from_secs(3));
    let pool = match create {
        true => crate::sql::connect(url, pool).await?,
        false => crate::sql::connect_existing(url, pool).await?,
    };
    open_at(url, pool, create).await
}
