//! Redis and etcd as stores.

/// Adds cases as `kind::store::case`. Each is an `async fn(Keys) -> Result<()>`.
macro_rules! on {
    ($suite:expr, $kinds:expr, [$($case:ident),+ $(,)?]) => {
        for kind in $kinds {$(
            $suite.case(format!("{kind}::store::{}", stringify!($case)), &[kind.into()], move || {
                async move { $case($crate::kv::Keys::new(kind).await?).await }
            });
        )+}
    };
}

/// Adds cases that start their own servers.
macro_rules! alone {
    ($suite:expr, $kind:expr, [$($case:ident),+ $(,)?]) => {
        $($suite.case(format!("{}::store::{}", $kind, stringify!($case)), &[$kind.into()], $case);)+
    };
}

#[cfg(feature = "etcd")]
mod etcd;
mod faults;
mod redis_commands;
mod redis_servers;
mod services;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use fenced_conformance::stores::{Fixture, cases, fails, token};
use fenced_store::{AnyConnection, AnyDb, Claim, Error, ErrorKind, RedisDb, Store};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Builder, Kind, Server};

const BOTH: [Kind; 2] = [Kind::Redis, Kind::Etcd];

pub fn register(suite: &mut Suite) {
    conformance::<1024>(suite, Kind::Redis);
    conformance::<63>(suite, Kind::Etcd);
    on!(suite, BOTH, [the_last_item_is_sold_once_with_the_guard_and_twice_without]);
    #[cfg(feature = "etcd")]
    etcd::register(suite);
    faults::register(suite);
    redis_commands::register(suite);
    redis_servers::register(suite);
    services::register(suite);
}

fn conformance<const NAMES: usize>(suite: &mut Suite, kind: Kind) {
    for case in cases::<Covering<NAMES>>() {
        let name = format!("{kind}::store::{}", case.name());
        let run = move || async move { case.run(Covering(Keys::new(kind).await?)).await };
        suite.case(name, &[kind.into()], run);
    }
    crate::interleavings::register(suite, kind, move || async move {
        let keys = Keys::new(kind).await?;
        Ok((keys.store().await?, Covering::<NAMES>(keys)))
    });
}

/// A server that no other case uses.
struct Keys(Server);

fn builder(kind: Kind) -> Builder {
    match kind {
        // A lone member then elects itself sooner.
        Kind::Etcd => {
            Server::builder(kind).setting("heartbeat-interval", 20).setting("election-timeout", 200)
        }
        _ => Server::builder(kind),
    }
}

impl Keys {
    async fn new(kind: Kind) -> Result<Self> {
        builder(kind).start().await.map(Self)
    }

    async fn store(&self) -> Result<Store<AnyDb>, Error> {
        Store::new(self.0.url()).await
    }

    async fn claim(&self, name: &str, number: i64) -> Result<Claim<AnyDb>> {
        Ok(self.store().await?.claim(token(name, number)?).await?)
    }

    /// Reads as any other client would.
    async fn plain_get(&self, key: &str) -> Result<i64> {
        let text = match self.0.kind() {
            Kind::Redis => self.0.redis::<Option<String>>(&["GET", key]).await?.unwrap_or_default(),
            _ => self.0.etcdctl(&["get", "--print-value-only", key]).await?,
        };
        Ok(if text.trim().is_empty() { 0 } else { text.trim().parse()? })
    }

    async fn plain_set(&self, key: &str, value: &str) -> Result<()> {
        match self.0.kind() {
            Kind::Redis => self.0.redis(&["SET", key, value]).await,
            _ => self.0.etcdctl(&["put", key, value]).await.map(drop),
        }
    }

    async fn expect(&self, key: &str, expected: i64) -> Result<()> {
        let found = self.plain_get(key).await?;
        ensure!(found == expected, "{key} is {found} and not {expected}");
        Ok(())
    }
}

async fn get(connection: &mut AnyConnection, key: &str) -> Result<i64, Error> {
    #[cfg(feature = "etcd")]
    if let Some(etcd) = connection.driver::<fenced_store::EtcdDb>() {
        let value = etcd.get(key).await?.unwrap_or(b"0".into());
        return String::from_utf8_lossy(&value)
            .parse()
            .map_err(|it| Error::wrap(ErrorKind::Other, it));
    }
    let redis = connection.driver::<RedisDb>().expect("it is etcd or Redis");
    Ok(redis.get::<Option<i64>>(key).await?.unwrap_or(0))
}

fn set(connection: &mut AnyConnection, key: &str, value: i64) -> Result<(), Error> {
    #[cfg(feature = "etcd")]
    if let Some(etcd) = connection.driver::<fenced_store::EtcdDb>() {
        return etcd.put(key, value.to_string());
    }
    connection.driver::<RedisDb>().expect("it is etcd or Redis").set(key, value)
}

async fn read(claim: &mut Claim<AnyDb>, key: &str) -> Result<i64, Error> {
    get(&mut *claim.read().await?, key).await
}

async fn write(claim: &mut Claim<AnyDb>, key: &str, value: i64) -> Result<(), Error> {
    let mut tx = claim.begin().await?;
    set(&mut tx, key, value)?;
    tx.commit().await
}

/// Checks that an error is of this kind, and has these words.
fn says<T: std::fmt::Debug>(kind: ErrorKind, words: &str, outcome: Result<T, Error>) -> Result<()> {
    let error = fails(kind, outcome)?;
    ensure!(error.to_string().contains(words), "{error}");
    Ok(())
}

/// A store whose transactions cover so many names.
struct Covering<const NAMES: usize>(Keys);

#[async_trait]
impl<const NAMES: usize> Fixture for Covering<NAMES> {
    type Database = AnyDb;

    const BLOCKS: bool = false;
    const MAX_NAMES: usize = NAMES;

    async fn store(&self) -> Result<Store<AnyDb>, Error> {
        self.0.store().await
    }

    async fn read(connection: &mut AnyConnection, key: &str) -> Result<i64, Error> {
        get(connection, key).await
    }

    async fn write(connection: &mut AnyConnection, key: &str, value: i64) -> Result<(), Error> {
        set(connection, key, value)
    }
}

async fn the_last_item_is_sold_once_with_the_guard_and_twice_without(keys: Keys) -> Result<()> {
    for (is_guarded, frozen_first) in [(true, true), (true, false), (false, true), (false, false)] {
        let item = &format!("{is_guarded}-{frozen_first}");
        keys.plain_set(item, "1").await?;
        let mut buyers = Vec::new();
        for number in [33, 34] {
            let mut claim = if is_guarded { Some(keys.claim(item, number).await?) } else { None };
            let stock = match &mut claim {
                Some(claim) => read(claim, item).await?,
                None => keys.plain_get(item).await?,
            };
            ensure!(stock == 1);
            buyers.push((number, claim));
        }
        if !frozen_first {
            buyers.reverse();
        }
        let mut sold_to = Vec::new();
        for (number, claim) in buyers {
            match claim {
                None => keys.plain_set(item, "0").await?,
                Some(mut claim) => match write(&mut claim, item, 0).await {
                    Err(error) if error.kind() == ErrorKind::Stale => continue,
                    written => written?,
                },
            }
            sold_to.push(number);
        }
        ensure!(if is_guarded { sold_to == [34] } else { sold_to.len() == 2 }, "{sold_to:?}");
        keys.expect(item, 0).await?;
    }
    Ok(())
}
