//! From URLs on the command line to connected clients.
//!
//! URLs stay plain text until they get here, because clap would quote one that it failed to parse.

use std::path::Path;
use std::time::Duration;

use fenced_store::sql::{self, Installed, SqlDatabase};
use fenced_store::{Fenced, Store};
use lock_core::url::Scheme;
use lock_core::{Builder, Error, Locks, Namespace, Result, Url};
use sqlx::Pool;
use sqlx::pool::PoolOptions;

use crate::output;

/// How long an exit waits for a silent server to confirm the release. The lease expires anyway.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct LocksArg {
    /// The lock service, such as redis://host, etcd://h1,h2, zk://h1,h2 or postgres://user@host/db
    #[arg(long, env = "FENCED_LOCKS", hide_env_values = true, value_name = "URL")]
    locks: String,
}

#[derive(clap::Args)]
pub struct StoreArg {
    /// The database that holds the fences: postgres://, mysql:// or sqlite://
    #[arg(long, env = "FENCED_STORE", hide_env_values = true, value_name = "URL")]
    store: String,
}

#[derive(clap::Args)]
pub struct OptionalStoreArg {
    /// The database that holds the fences: postgres://, mysql:// or sqlite://
    #[arg(long, env = "FENCED_STORE", hide_env_values = true, value_name = "URL")]
    store: Option<String>,
}

impl StoreArg {
    pub fn url(&self) -> Result<Url> {
        store_url(&self.store)
    }
}

impl OptionalStoreArg {
    pub fn url(&self) -> Result<Option<Url>> {
        self.store.as_deref().map(store_url).transpose()
    }
}

pub fn locks_url(text: &str) -> Result<Url> {
    text.parse().map_err(|error: Error| error.context("--locks"))
}

pub fn store_url(text: &str) -> Result<Url> {
    let url: Url = text.parse().map_err(|error: Error| error.context("--store"))?;
    match url.scheme() {
        Scheme::Postgres | Scheme::MySql | Scheme::Sqlite => Ok(url),
        _ => {
            Err(Error::invalid(format!("--store: {url} is not postgres://, mysql:// or sqlite://")))
        }
    }
}

/// The one namespace that the URLs name, or the default one.
pub fn namespace<'a>(urls: impl IntoIterator<Item = &'a Url>) -> Result<Namespace> {
    let mut named = urls.into_iter().filter_map(Url::namespace);
    let first = named.next().cloned().unwrap_or_default();
    match named.find(|other| **other != first) {
        Some(other) => Err(Error::invalid(format!(
            "the URLs name two namespaces, {first:?} and {other:?}: keep one"
        ))),
        None => Ok(first),
    }
}

/// A lock service that is yet to be reached.
pub struct Service {
    pub url: Url,
    pub namespace: Namespace,
}

impl LocksArg {
    /// The service, in the namespace that its URL or those of `stores` name.
    pub fn service(&self, stores: &[Url]) -> Result<Service> {
        let url = locks_url(&self.locks)?;
        if url.scheme() == Scheme::Memory {
            output::note("memory:// locks live in this process alone, and exclude no other");
        }
        Ok(Service { namespace: namespace([&url].into_iter().chain(stores))?, url })
    }
}

impl Service {
    pub async fn connect(&self, settings: Builder) -> Result<Locks> {
        settings.namespace(&self.namespace).connect(&self.url).await
    }

    /// Connects, does `work`, and leaves no lease behind. It creates no table and no file.
    pub async fn with<T>(&self, work: impl AsyncFnOnce(&Locks) -> Result<T>) -> Result<T> {
        let locks = self.connect(Locks::builder().label("fencectl").create(false)).await?;
        let outcome = work(&locks).await;
        close(&locks).await;
        outcome
    }
}

pub async fn close(locks: &Locks) {
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, locks.close()).await;
}

/// A store, and the pool under it.
pub struct Database<DB: SqlDatabase> {
    pub pool: Pool<DB>,
    pub store: Store<DB>,
}

impl<DB: SqlDatabase> Database<DB> {
    /// Creates the store if there is none, and upgrades an older one.
    pub async fn create(url: &Url) -> Result<Self> {
        let pool = sql::connect(url, pool_options()).await?;
        Ok(Self { store: Store::new(pool.clone()).await?, pool })
    }

    /// Upgrades an older store, and refuses to make one: a repair of a new, empty store would
    /// report success and leave the real one as it was.
    pub async fn existing(url: &Url) -> Result<Self> {
        match Self::unchanged(url).await? {
            Some(database) => Ok(database),
            None => Self::create(url).await,
        }
    }

    /// Changes nothing. `None` means that the store needs an upgrade.
    pub async fn unchanged(url: &Url) -> Result<Option<Self>> {
        let at_url = |error: Error| error.context(url);
        if url.scheme() == Scheme::Sqlite && matches!(Path::new(url.path()).try_exists(), Ok(false))
        {
            let missing =
                "there is no such file: check the path, or apply `fencectl schema sqlite`";
            return Err(at_url(Error::invalid(missing)));
        }
        let pool = sql::connect_existing(url, pool_options()).await?;
        if sql::installed(&pool).await.map_err(at_url)? == Installed::Outdated {
            return Ok(None);
        }
        Ok(Some(Self { store: Store::open(pool.clone()).await.map_err(at_url)?, pool }))
    }

    pub fn fenced(&self, locks: &Locks) -> Fenced<DB> {
        Fenced::new(locks.clone(), self.store.clone())
    }
}

/// A job may run or wait for hours, and should not take up a connection meanwhile.
fn pool_options<DB: SqlDatabase>() -> PoolOptions<DB> {
    PoolOptions::new().max_connections(2).idle_timeout(Duration::from_secs(10))
}

/// Evaluates `$body` with `$DB` naming the sqlx database of a scheme that [`store_url`] accepts.
macro_rules! for_database {
    ($scheme:expr, $DB:ident => $body:expr) => {
        match $scheme {
            lock_core::url::Scheme::Postgres => {
                type $DB = sqlx::Postgres;
                $body
            }
            lock_core::url::Scheme::MySql => {
                type $DB = sqlx::MySql;
                $body
            }
            _ => {
                type $DB = sqlx::Sqlite;
                $body
            }
        }
    };
}

pub(crate) use for_database;
