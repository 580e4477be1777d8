//! From URLs on the command line to connected clients.
//!
//! URLs stay plain text until they get here, because clap would quote one that it failed to parse.

use std::path::Path;
use std::time::Duration;

use fenced_store::sql::{self, Installed, SqlDatabase};
use fenced_store::sqlx::{self, pool::PoolOptions};
use fenced_store::{AnyDb, Fenced, Source, Store};
use lock_core::url::Scheme;
use lock_core::{Builder, Error, Locks, Namespace, Result, Url};

use crate::output;

/// How long an exit waits for a silent server to confirm the release. The lease expires anyway.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// A job may run for hours, and should not take up a connection meanwhile.
const JOB_IDLE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct LocksArg {
    /// The lock service, such as redis://host, etcd://h1,h2, zk://h1,h2 or postgres://user@host/db
    #[arg(long, env = "FENCED_LOCKS", hide_env_values = true, value_name = "URL")]
    locks: String,
}

#[derive(clap::Args)]
pub struct StoreArg {
    /// The store that holds the fences, such as postgres://, redis://, s3:// or file://
    #[arg(long, env = "FENCED_STORE", hide_env_values = true, value_name = "URL")]
    store: String,
}

#[derive(clap::Args)]
pub struct OptionalStoreArg {
    /// The store that holds the fences, such as postgres://, redis://, s3:// or file://
    #[arg(long, env = "FENCED_STORE", hide_env_values = true, value_name = "URL")]
    store: Option<String>,
}

#[derive(clap::Args)]
pub struct StoresArg {
    /// A store that holds the job's fences; may be repeated
    #[arg(long, env = "FENCED_STORE", hide_env_values = true, value_name = "URL")]
    store: Vec<String>,
}

impl StoresArg {
    pub fn urls(&self) -> Result<Vec<Url>> {
        self.store.iter().map(|text| store_url(text)).collect()
    }

    /// The first that `put` and `get` work on, as it was given.
    pub fn for_put(&self) -> Option<&str> {
        self.store.iter().map(String::as_str).find(|it| store_url(it).is_ok_and(|it| !is_sql(&it)))
    }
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
        Scheme::Memory | Scheme::ZooKeeper => Err(Error::invalid(format!(
            "--store: {url} is not a SQL database, Redis, etcd or an object store"
        ))),
        _ => Ok(url),
    }
}

pub fn is_sql(url: &Url) -> bool {
    matches!(url.scheme(), Scheme::Postgres | Scheme::MySql | Scheme::Sqlite)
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

    /// Whether it is a server that takes a hundred connections or so.
    pub fn has_few_connections(&self) -> bool {
        matches!(self.url.scheme(), Scheme::Postgres | Scheme::MySql)
    }

    /// Does `work` with a client that takes no lease, and creates no table and no file.
    pub async fn with<T>(&self, work: impl AsyncFnOnce(&Locks) -> Result<T>) -> Result<T> {
        work(&self.connect(Locks::builder().create(false).lazy(true)).await?).await
    }
}

pub async fn close(locks: &Locks) {
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, locks.close()).await;
}

/// A job's store. It does one thing at a time, and a larger pool would open a second connection
/// while the first is on its way back, which a full server makes it wait for.
pub async fn job_store(url: &Url) -> Result<Store<AnyDb>> {
    async fn open<DB: SqlDatabase>(url: &Url) -> Result<Store<AnyDb>> {
        let pool = PoolOptions::<DB>::new().max_connections(1).idle_timeout(JOB_IDLE_TIMEOUT);
        let store = Store::new(sql::connect(url, pool).await?).await;
        store.map(Store::into_any).map_err(|error| error.context(url))
    }
    match url.scheme() {
        Scheme::Postgres => open::<sqlx::Postgres>(url).await,
        Scheme::MySql => open::<sqlx::MySql>(url).await,
        _ => Store::new(url).await,
    }
}

/// Upgrades an older store, and refuses to make one: a repair of a new, empty store would report
/// success and leave the real one as it was.
pub async fn existing_store(url: &Url, namespace: &Namespace) -> Result<Store<AnyDb>> {
    match unchanged_store(url, namespace).await? {
        Some(store) => Ok(store),
        None => Store::new(url).await,
    }
}

/// Changes nothing. `None` means that the store needs an upgrade.
pub async fn unchanged_store(url: &Url, namespace: &Namespace) -> Result<Option<Store<AnyDb>>> {
    if !is_sql(url) {
        let storage = url.into_existing_storage().await?;
        // Redis and etcd need no set-up, so fences are the one sign that this is the right place.
        if !url.scheme().is_object_store() && !storage.is_used(namespace).await? {
            let unused = format!(
                "there is no store here for the namespace {namespace:?}: check the URL, or make \
                 one with `fencectl run --store`"
            );
            return Err(Error::invalid(unused).context(url));
        }
        return Store::new(storage).await.map(Some);
    }
    if url.scheme() == Scheme::Sqlite && matches!(Path::new(url.path()).try_exists(), Ok(false)) {
        let missing = "there is no such file: check the path, or apply `fencectl schema sqlite`";
        return Err(Error::invalid(missing).context(url));
    }
    match sql::installed_at(url).await? {
        Installed::Outdated => Ok(None),
        Installed::Missing | Installed::Current => Store::open(url).await.map(Some),
    }
}

/// The locks, together with the [`existing_store`] at `url`.
pub async fn fenced(locks: &Locks, url: &Url) -> Result<Fenced<AnyDb>> {
    Ok(Fenced::new(locks.clone(), existing_store(url, locks.namespace()).await?))
}
