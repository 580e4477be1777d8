//! The object stores: MinIO, a directory, and a mock for what neither does on request.

mod contents;
mod faults;
mod leftovers;
mod mock;
mod refusals;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use fenced_conformance::stores::{Fixture, cases, fails, token};
use fenced_store::object_store::{ObjectStore, ObjectStoreExt};
use fenced_store::{Claim, Error, ErrorKind, Name, Namespace, ObjectConnection, ObjectDb, Store};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{self, Kind, Link};

/// Adds cases as `kind::objects::case`. Each is an `async fn(Bucket) -> Result<()>`.
macro_rules! on {
    ($suite:expr, $kinds:expr, [$($case:ident),+ $(,)?]) => {
        for kind in $kinds {$(
            $suite.case(format!("{kind}::objects::{}", stringify!($case)), &[kind.into()], move || {
                async move { $case($crate::objects::Bucket::new(kind).await?).await }
            });
        )+}
    };
}

/// Adds cases that bring their own store.
macro_rules! mocked {
    ($suite:expr, [$($case:ident),+ $(,)?]) => {
        $($suite.case(format!("mock::objects::{}", stringify!($case)), &[], $case);)+
    };
}

use {mocked, on};

pub fn register(suite: &mut Suite) {
    for kind in Kind::OBJECTS {
        for case in cases() {
            let name = case.name();
            let run = move || async move { case.run(Bucket::new(kind).await?).await };
            suite.case(format!("{kind}::objects::{name}"), &[kind.into()], run);
        }
        crate::interleavings::register(suite, kind, move || async move {
            let bucket = Bucket::new(kind).await?;
            Ok((bucket.store().await?, bucket))
        });
    }
    on!(suite, Kind::OBJECTS, [the_last_item_is_sold_once_with_the_guard_and_twice_without]);
    contents::register(suite);
    faults::register(suite);
    leftovers::register(suite);
    refusals::register(suite);
}

/// A prefix or a directory that no other case uses.
pub struct Bucket {
    pub link: Link,
    pub db: ObjectDb,
}

impl Bucket {
    pub async fn new(kind: Kind) -> Result<Self> {
        let link = servers::shared(kind).await?.database_link().await?;
        Ok(Self { db: link.to_string().parse()?, link })
    }

    async fn claim(&self, name: &str, number: i64) -> Result<Claim<ObjectDb>> {
        Ok(self.store().await?.claim(token(name, number)?).await?)
    }
}

#[async_trait]
impl Fixture for Bucket {
    type Database = ObjectDb;

    const BLOCKS: bool = false;
    const MAX_NAMES: usize = 1;
    const HAS_FLOOR: bool = false;

    async fn store(&self) -> Result<Store<ObjectDb>, Error> {
        Store::new(self.db.clone()).await
    }

    async fn read(connection: &mut ObjectConnection, key: &str) -> Result<i64, Error> {
        number(connection.get(key).await?.as_deref())
    }

    async fn write(connection: &mut ObjectConnection, key: &str, value: i64) -> Result<(), Error> {
        connection.put(key, value.to_string()).await
    }

    async fn committed(
        &self,
        space: &Namespace,
        name: &Name,
        key: &str,
    ) -> Result<Option<i64>, Error> {
        number(self.db.snapshot(space, name).await?.get(key).await?.as_deref()).map(Some)
    }
}

fn number(bytes: Option<&[u8]>) -> Result<i64, Error> {
    let text = String::from_utf8_lossy(bytes.unwrap_or(b"0"));
    text.parse().map_err(|error| Error::wrap(ErrorKind::Other, error))
}

/// Puts one object, in a transaction of its own.
async fn put(claim: &mut Claim<ObjectDb>, key: &str, text: &str) -> Result<(), Error> {
    let mut tx = claim.begin().await?;
    tx.put(key, text.to_owned()).await?;
    tx.commit().await
}

/// Checks all that a reader with no lock finds under a name.
async fn expect(db: &ObjectDb, name: &str, expected: &[(&str, &str)]) -> Result<()> {
    let snapshot = db.snapshot(&Namespace::default(), name).await?;
    ensure!(snapshot.list().count() == expected.len(), "{name} has {snapshot:?}");
    for (key, text) in expected {
        let found = snapshot.get(key).await?;
        ensure!(found.as_deref() == Some(text.as_bytes()), "{key:?} is {found:?}, not {text:?}");
    }
    Ok(())
}

enum Buyer<'a> {
    Guarded(Claim<ObjectDb>),
    Plain(&'a dyn ObjectStore),
}

impl Buyer<'_> {
    async fn read(&mut self, item: &str) -> Result<i64> {
        Ok(match self {
            Self::Guarded(claim) => Bucket::read(&mut *claim.read().await?, item).await?,
            Self::Plain(plain) => number(Some(&plain.get(&item.into()).await?.bytes().await?))?,
        })
    }

    /// Returns whether the write was accepted.
    async fn write(&mut self, item: &str, stock: i64) -> Result<bool> {
        match self {
            Self::Guarded(claim) => match put(claim, item, &stock.to_string()).await {
                Ok(()) => Ok(true),
                refused => fails(ErrorKind::Stale, refused).map(|_| false),
            },
            Self::Plain(plain) => {
                Ok(plain.put(&item.into(), stock.to_string().into()).await.map(|_| true)?)
            }
        }
    }
}

async fn the_last_item_is_sold_once_with_the_guard_and_twice_without(bucket: Bucket) -> Result<()> {
    let plain = bucket.link.plain_objects()?;
    for (is_guarded, frozen_first) in [(true, true), (true, false), (false, true), (false, false)] {
        let item = &format!("{is_guarded}-{frozen_first}");
        let buyer = async |number| match is_guarded {
            true => bucket.claim(item, number).await.map(Buyer::Guarded),
            false => Ok(Buyer::Plain(&*plain)),
        };
        buyer(32).await?.write(item, 1).await?;
        let mut frozen = buyer(33).await?;
        ensure!(frozen.read(item).await? == 1);
        let mut successor = buyer(34).await?;
        ensure!(successor.read(item).await? == 1);

        let sold = match frozen_first {
            true => (frozen.write(item, 0).await?, successor.write(item, 0).await?),
            false => {
                let first = successor.write(item, 0).await?;
                (frozen.write(item, 0).await?, first)
            }
        };
        ensure!(sold == (!is_guarded, true), "{item}: {sold:?}");
    }
    Ok(())
}
