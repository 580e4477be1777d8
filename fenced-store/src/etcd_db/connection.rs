//! Guarded reads and writes.

use std::collections::BTreeMap;
use std::fmt;

use etcd_client::{GetOptions, KeyValue, TxnOp};

use super::keys::RESERVED;
use super::wire::{Wires, malformed};
use crate::buffered::Session;
use crate::{Error, Result};

/// What a read or a transaction of an [`EtcdDb`](crate::EtcdDb) dereferences to.
///
/// Each read is one request, which also checks the fences, and sees this transaction's own writes. A
/// write is gathered here, and the commit makes them all in one txn. One that is refused fails the
/// commit too.
pub struct EtcdConnection(Session<Wires>);

impl EtcdConnection {
    /// The value of a key. Cancel-safe.
    pub async fn get(&mut self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        match self.0.buffer.get(key.as_ref()) {
            Some(own) => Ok(own.clone()),
            None => Ok(self.read(key.as_ref(), None).await?.into_values().next()),
        }
    }

    /// Every key that starts with `prefix`, and its value. Cancel-safe.
    pub async fn get_prefix(
        &mut self,
        prefix: impl AsRef<[u8]>,
    ) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let prefix = prefix.as_ref();
        let mut found = self.read(prefix, Some(GetOptions::new().with_prefix())).await?;
        for (key, own) in self.0.buffer.iter().filter(|(key, _)| key.starts_with(prefix)) {
            match own {
                Some(value) => found.insert(key.clone(), value.clone()),
                None => found.remove(key),
            };
        }
        Ok(found)
    }

    /// Sets a key, and takes it off any lease.
    pub fn put(&mut self, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Result<()> {
        self.write(key.into(), Some(value.into()))
    }

    /// Deletes a key, if it exists.
    pub fn delete(&mut self, key: impl Into<Vec<u8>>) -> Result<()> {
        self.write(key.into(), None)
    }

    async fn read(
        &mut self,
        key: &[u8],
        options: Option<GetOptions>,
    ) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let read = [TxnOp::get(key, options)];
        let found = self.0.store.read(self.0.namespace(), self.0.names(), &read).await;
        let mut reply = self.0.guarded(found).await?.pop().ok_or_else(malformed)?;
        Ok(reply.take_kvs().into_iter().map(KeyValue::into_key_value).collect())
    }

    fn write(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) -> Result<()> {
        self.0.write(|writes| {
            if let Some(prefix) = RESERVED.iter().find(|it| key.starts_with(it.as_bytes())) {
                return Err(Error::invalid(format!("the keys under {prefix} are Fenced's own")));
            }
            if key.is_empty() {
                return Err(Error::invalid("an etcd key cannot be empty"));
            }
            writes.insert(key, value);
            Ok(())
        })
    }
}

impl From<Session<Wires>> for EtcdConnection {
    fn from(session: Session<Wires>) -> Self {
        Self(session)
    }
}

impl AsMut<Session<Wires>> for EtcdConnection {
    fn as_mut(&mut self) -> &mut Session<Wires> {
        &mut self.0
    }
}

impl fmt::Debug for EtcdConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdConnection").finish_non_exhaustive()
    }
}
