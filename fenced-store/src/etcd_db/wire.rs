//! A connection on which a restore has been ruled out or written down.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use etcd_client::{
    GetOptions, GetResponse, ResponseHeader, Txn, TxnOp, TxnOpResponse, TxnResponse,
};
use lock_core::for_store::{EtcdCluster, EtcdMember};
use lock_core::{Name, Namespace, Url};
use parking_lot::Mutex;

use super::keys::{self, INCARNATION, ROOT};
use super::restore;
use crate::buffered::{Found, Record, repeated, text};
use crate::{Error, ErrorKind, Result};

pub(crate) struct Wires {
    pub(super) cluster: EtcdCluster,
    latest: Mutex<Option<Arc<Wire>>>,
    replacing: tokio::sync::Mutex<()>,
}

/// A restore ends every member's process, and so every wire.
pub(super) struct Wire {
    pub member: EtcdMember,
    /// As last read. It is empty until the store's first claim.
    pub incarnation: Mutex<String>,
    /// The highest revision in any reply.
    pub revision: AtomicI64,
}

impl Wires {
    pub(super) fn new(url: &Url) -> Result<Self> {
        let (latest, replacing) = Default::default();
        Ok(Self { cluster: EtcdCluster::new(url, INCARNATION)?, latest, replacing })
    }

    pub(super) async fn current(&self) -> Result<Arc<Wire>> {
        let usable = || self.latest.lock().clone().filter(|wire| wire.member.is_usable());
        if let Some(wire) = usable() {
            return Ok(wire);
        }
        let _one_at_a_time = self.replacing.lock().await;
        if let Some(wire) = usable() {
            return Ok(wire);
        }
        let (incarnation, revision) = Default::default();
        let wire =
            Wire { member: self.cluster.member().await.map_err(explain)?, incarnation, revision };
        let previous = self.latest.lock().clone();
        // Boxed, or every request would carry the large future of a rare event.
        let inspected = Box::pin(restore::inspect(&wire, previous.as_deref(), false)).await;
        inspected.map_err(|error| match error.kind() {
            ErrorKind::OutcomeUnknown => error.recast(ErrorKind::Unavailable, "cannot connect"),
            _ => error,
        })?;
        Ok(self.latest.lock().insert(Arc::new(wire)).clone())
    }

    /// A quorum read, on its own. etcd 3.4 may refuse any txn at its quota.
    pub(super) async fn get(&self, key: &[u8], options: Option<GetOptions>) -> Result<GetResponse> {
        repeated(|| async { self.current().await?.get(key, options.clone()).await }).await
    }

    /// For a txn that is safe to send twice.
    pub(super) async fn txn(&self, txn: Txn) -> Result<TxnResponse> {
        repeated(|| async { self.current().await?.txn(txn.clone()).await }).await
    }

    /// Makes `reads` in one step with a look at the records of `names`.
    pub(super) async fn read(
        &self,
        namespace: &Namespace,
        names: &[Name],
        reads: &[TxnOp],
    ) -> Result<Found<Vec<GetResponse>>> {
        repeated(|| async {
            let wire = self.current().await?;
            let all: Vec<_> = look(namespace, names).chain(reads.iter().cloned()).collect();
            wire.found(&wire.txn(Txn::new().and_then(all)).await?, names.len())
        })
        .await
    }
}

impl Wire {
    pub async fn get(&self, key: &[u8], options: Option<GetOptions>) -> Result<GetResponse> {
        let reply = self.member.call(self.member.kv().get(key, options)).await.map_err(explain)?;
        self.note(reply.header());
        Ok(reply)
    }

    pub async fn txn(&self, txn: Txn) -> Result<TxnResponse> {
        let reply = self.member.call(self.member.kv().txn(txn)).await.map_err(explain)?;
        self.note(reply.header());
        Ok(reply)
    }

    fn note(&self, header: Option<&ResponseHeader>) {
        self.revision.fetch_max(header.map_or(0, ResponseHeader::revision), Relaxed);
    }

    /// Takes up the stored incarnation, and returns it.
    pub fn adopt(&self, stored: Option<&[u8]>) -> Result<String> {
        let id = stored.map(text::fields).transpose()?.and_then(|mut fields| fields.next());
        let id = id.unwrap_or_default().to_owned();
        self.incarnation.lock().clone_from(&id);
        Ok(id)
    }

    /// Reads the replies to a [`look`] at so many names, and returns the reads that followed it.
    pub fn found(&self, reply: &TxnResponse, names: usize) -> Result<Found<Vec<GetResponse>>> {
        let mut reads = reads(reply);
        if reads.len() < 2 + names {
            return Err(malformed());
        }
        let rest = reads.split_off(2 + names);
        let here = self.adopt(keys::value(&reads[0]))?;
        let records: Vec<Record> =
            text::records(reads[2..].iter().map(keys::value), keys::value(&reads[1]), &here)?;
        Ok((records, rest))
    }
}

/// The reads that give the records of `names`.
pub(super) fn look<'a>(
    namespace: &Namespace,
    names: impl IntoIterator<Item = &'a Name>,
) -> impl Iterator<Item = TxnOp> {
    let fences = names.into_iter().map(|name| keys::fence(namespace, name));
    let keys = [INCARNATION.to_owned(), keys::floor(namespace)].into_iter().chain(fences);
    keys.map(|key| TxnOp::get(key, None))
}

fn reads(reply: &TxnResponse) -> Vec<GetResponse> {
    let read = |reply| if let TxnOpResponse::Get(read) = reply { Some(read) } else { None };
    reply.op_responses().into_iter().filter_map(read).collect()
}

pub(super) fn malformed() -> Error {
    Error::new(ErrorKind::Other, "etcd's reply does not match the request")
}

/// Gives a store's remedy in place of that for the locks.
fn explain(error: Error) -> Error {
    let text = error.to_string();
    Error::invalid(if text.contains("too many operations") {
        "the transaction has more operations than etcd's --max-txn-ops allows, which is 128 by \
         default: each key, lock name and job counts as one. Split it, or raise the limit"
            .to_owned()
    } else if text.contains("--max-request-bytes") {
        "the transaction is larger than etcd's --max-request-bytes allows, which is 1.5 MiB by \
         default: split it, or raise the limit"
            .to_owned()
    } else if text.contains("permission denied") {
        format!("permission denied: the user needs readwrite on the prefix {ROOT} and on your keys")
    } else {
        return error;
    })
}
