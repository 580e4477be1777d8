//! One value, on each kind of store.

#[cfg(feature = "etcd")]
use fenced_store::EtcdDb;
use fenced_store::{AnyConnection, ObjectDb, ObjectStream, RedisDb};
use futures_util::{StreamExt, stream};
use lock_core::url::Scheme;
use lock_core::{Error, Name, Namespace, Result, Url};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::exit;

/// The most input that is read for a store that takes a value whole.
const MAX_VALUE: u64 = 64 << 20;

pub async fn put(tx: &mut AnyConnection, key: &str, input: impl AsyncRead + Unpin) -> Result<()> {
    if let Some(objects) = tx.driver::<ObjectDb>() {
        return objects.put_from(key, input).await.map(drop);
    }
    let mut value = Vec::new();
    let read = input.take(MAX_VALUE + 1).read_to_end(&mut value).await;
    if read.map_err(exit::system("cannot read the input"))? as u64 > MAX_VALUE {
        return Err(Error::invalid("the input is above 64 MiB: use an object store"));
    }
    #[cfg(feature = "etcd")]
    if let Some(etcd) = tx.driver::<EtcdDb>() {
        return etcd.put(key, value);
    }
    tx.driver::<RedisDb>().ok_or_else(unknown)?.set(key, value)
}

pub async fn get(read: &mut AnyConnection, key: &str) -> Result<Option<ObjectStream>> {
    if let Some(objects) = read.driver::<ObjectDb>() {
        return objects.stream(key).await;
    }
    #[cfg(feature = "etcd")]
    if let Some(etcd) = read.driver::<EtcdDb>() {
        return etcd.get(key).await.map(whole);
    }
    read.driver::<RedisDb>().ok_or_else(unknown)?.get(key).await.map(whole)
}

/// Reads with no guard. On Redis and etcd, every name sees the same keys.
pub async fn committed(
    url: &Url,
    namespace: &Namespace,
    name: &Name,
    key: &str,
) -> Result<Option<ObjectStream>> {
    match url.scheme() {
        scheme if scheme.is_object_store() => {
            Ok(ObjectDb::at(url)?.snapshot(namespace, name).await?.stream(key))
        }
        #[cfg(feature = "etcd")]
        Scheme::Etcd => EtcdDb::at(url).await?.get(key).await.map(whole),
        #[cfg(not(feature = "etcd"))]
        Scheme::Etcd => Err(unknown()),
        _ => RedisDb::at(url).await?.get(namespace, key).await.map(whole),
    }
}

fn whole(value: Option<Vec<u8>>) -> Option<ObjectStream> {
    value.map(|value| stream::iter([Ok(value.into())]).boxed())
}

fn unknown() -> Error {
    Error::invalid("this build has no such store: for etcd, build with `--features etcd`")
}
