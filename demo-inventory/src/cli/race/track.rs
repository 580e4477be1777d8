//! The throw-away data that a race runs on.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lock_core::Url;
use lock_core::url::Scheme;
use sqlx::{ConnectOptions, Connection};
use tempfile::TempDir;

use crate::cli::{Places, url};
use crate::model::{Command, Id, Request};
use crate::rules::Wanted;
use crate::{Config, Service};

/// Long enough for a busy machine to renew in time. A server may grant more.
pub const TTL: Duration = Duration::from_secs(3);

/// A namespace of its own, in the given places or in a temporary SQLite file.
pub struct Track {
    /// The URLs in full, for the buyers' environment.
    pub store: String,
    pub locks: String,
    urls: [Url; 2],
    service: Service,
    _directory: TempDir,
}

impl Track {
    pub async fn open(Places { store, locks }: Places) -> Result<Self> {
        let directory = TempDir::with_prefix("fenced-race-")?;
        let path = directory.path().to_string_lossy().replace('%', "%25").replace('?', "%3F");
        let store = store.unwrap_or_else(|| format!("sqlite://{path}/race.db"));
        let namespace = format!("race-{}", Id::generate());
        let locks = in_namespace(locks.as_ref().unwrap_or(&store), &namespace);
        let store = in_namespace(&store, &namespace);
        let urls = [url("--store", &store)?, url("--locks", &locks)?];
        ensure!(
            urls[1].scheme() != Scheme::Memory,
            "two processes cannot share memory://, so the race needs other locks"
        );
        let base = Config::new(urls[0].clone());
        let config = Config { locks: Some(urls[1].clone()), client: base.client.ttl(TTL), ..base };
        let service = Service::open(config).await?;
        Ok(Self { store, locks, urls, service, _directory: directory })
    }

    /// The TTL that the lock service grants.
    pub fn lease(&self) -> Duration {
        self.service.locks().ttl()
    }

    pub async fn stock_one(&self, sku: &Id) -> Result<()> {
        let create = Command::CreateItem { sku: sku.clone(), stock: 1.try_into()? };
        self.service.submit(Request::new(create)).await??;
        Ok(())
    }

    pub async fn sold(&self, sku: &Id) -> Result<i64> {
        let wanted = Wanted { items: [sku].into(), ..Wanted::default() };
        let books = self.service.records().find(&wanted).await?;
        Ok(books.items.get(sku).context("the item is gone from the store")?.sold)
    }

    /// Whether a process is in the middle of writing one of the SQLite files, if there are any.
    pub async fn is_blocked(&self) -> Result<bool> {
        for url in self.urls.iter().filter(|url| url.scheme() == Scheme::Sqlite) {
            let options = lock_core::sql::sqlite_options(url)?;
            let probe = async {
                let mut file = options.busy_timeout(Duration::from_millis(300)).connect().await?;
                file.begin_with("BEGIN IMMEDIATE").await?.rollback().await?;
                file.close().await
            };
            match probe.await.map_err(fenced_store::Error::from) {
                Err(error) if error.kind().is_transient() => return Ok(true),
                probed => probed?,
            }
        }
        Ok(false)
    }

    pub async fn erase(self) -> Result<()> {
        let namespace = self.service.locks().namespace().clone();
        let erased = self.service.erase().await;
        erased.with_context(|| format!("cannot erase the namespace {namespace}"))
    }
}

impl fmt::Display for Track {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [store, locks] = self.urls.each_ref().map(|url| match url.scheme() {
            Scheme::Sqlite => "SQLite",
            Scheme::Postgres => "Postgres",
            Scheme::MySql => "MySQL",
            Scheme::Etcd => "etcd",
            Scheme::ZooKeeper => "ZooKeeper",
            _ => "Redis",
        });
        write!(f, "locks in {locks}, data in {store}")
    }
}

/// Replaces the URL's namespace, so that the race never touches the one that its user works in.
fn in_namespace(url: &str, namespace: &str) -> String {
    let (location, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
    let others = query.split('&').filter(|pair| !pair.to_lowercase().starts_with("namespace="));
    format!("{location}?namespace={namespace}&{}", others.collect::<Vec<_>>().join("&"))
}
