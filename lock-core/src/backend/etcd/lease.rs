//! An etcd lease, and what the client knows of the keys on it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{GetOptions, LeaseGrantOptions, LeaseTimeToLiveOptions, Txn, TxnOp};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::Code;

use super::error::lease_gone;
use super::interest::Interest;
use super::keys::Keys;
use super::keyspace::{Keyspace, MAX_TXN_OPS, as_read};
use super::mirror::Mirror;
use super::shared::{Shared, State};
use super::{exchange, request, wanted, watch};
use crate::backend::{Lease, LeaseResult, Limits, Op, Reply, Scope, Terms};
use crate::{GrantId, Name, Result};

pub(super) struct EtcdLease {
    shared: Arc<Shared>,
}

impl EtcdLease {
    pub async fn grant(keyspace: Arc<Keyspace>, terms: Terms) -> Result<Self> {
        let (issuer, revision) = keyspace.issuer().await?;
        // Random, because a wiped server could give a number of its own choosing out again.
        let id = (terms.id as i64 & i64::MAX).max(1);
        let seconds = terms.ttl.as_secs_f64().ceil() as i64;
        let granted = keyspace.connection.call(|client| {
            let mut leases = client.lease_client();
            async move { leases.grant(seconds, Some(LeaseGrantOptions::new().with_id(id))).await }
        });
        let ttl = Duration::from_secs(granted.await?.ttl().try_into().unwrap_or(0));
        let (interest, mirror) = (Interest::default(), Mirror::default());
        let state = Mutex::new(State { keys: Keys::new(id), interest, mirror, issuer, revision });
        let interest_changed = Notify::new();
        let shared = Arc::new(Shared { keyspace, id, ttl, terms, state, interest_changed });
        let watched = shared.clone();
        shared.terms.tasks.spawn(async move { watch::run(&watched).await });
        Ok(Self { shared })
    }

    async fn keys(&self) -> LeaseResult<Vec<Vec<u8>>> {
        let Shared { keyspace, id, .. } = &*self.shared;
        let listed = keyspace.connection.call(|client| {
            let mut leases = client.lease_client();
            async move {
                let with_keys = LeaseTimeToLiveOptions::new().with_keys();
                match leases.time_to_live(*id, Some(with_keys)).await {
                    Err(etcd_client::Error::GRpcStatus(s)) if s.code() == Code::OutOfRange => {
                        Ok(None)
                    }
                    listed => listed.map(Some),
                }
            }
        });
        match listed.await? {
            Some(lease) if lease.ttl() < 0 => Err(lease_gone()),
            Some(lease) => Ok(lease.keys().to_vec()),
            // The driver caps that reply at 4 MiB. A range read has no such cap.
            None => {
                let all = keyspace.scan(Scope::Prefix(""), GetOptions::new()).await?;
                let ours = all.into_iter().filter(|stored| stored.lease() == *id);
                Ok(ours.map(|stored| stored.into_key_value().0).collect())
            }
        }
    }
}

#[async_trait]
impl Lease for EtcdLease {
    fn ttl(&self) -> Duration {
        self.shared.ttl
    }

    fn limits(&self) -> Limits {
        Limits::new(request::MAX_OPS, 2).gathering()
    }

    async fn renew(&self) -> LeaseResult<()> {
        let renewal = self.shared.keyspace.connection.call(|client| {
            let mut leases = client.lease_client();
            // Opening the stream renews once and awaits the answer.
            async move { leases.keep_alive(self.shared.id).await }
        });
        renewal.await?;
        // A leader renews without asking its followers, also while it is cut off or its disk has
        // stalled and they elect another, who lets the lease expire. A read takes a quorum.
        self.shared.keyspace.issuer().await?;
        Ok(())
    }

    async fn exchange(&self, ops: &[Op]) -> LeaseResult<Vec<Reply>> {
        exchange::run(&self.shared, ops).await
    }

    async fn entries(&self) -> LeaseResult<Vec<(Name, GrantId)>> {
        let Shared { keyspace, state, .. } = &*self.shared;
        let (mut entries, mut strays) = (Vec::new(), Vec::new());
        for key in self.keys().await? {
            let Some((name, suffix)) = keyspace.layout.split(&key) else { continue };
            let Ok(name) = Name::new(name) else { continue };
            match state.lock().keys.occupant(&name, suffix) {
                Some(grant) => entries.push((name, grant)),
                None => strays.push(TxnOp::get(key, None)),
            }
        }
        // These landed late, or were released a moment ago. Only their values name their grants.
        for reads in strays.chunks(MAX_TXN_OPS) {
            for read in keyspace.connection.txn(Txn::new().and_then(reads)).await?.op_responses() {
                for stored in as_read(Some(read))?.kvs() {
                    let entry = keyspace.layout.entry(stored)?;
                    entries.push((entry.name, entry.grant));
                }
            }
        }
        Ok(entries)
    }

    async fn wanted(&self, held: &[(Name, GrantId)]) -> LeaseResult<Option<Vec<GrantId>>> {
        wanted::run(&self.shared, held).await.map(Some)
    }

    async fn close(&self) -> LeaseResult<()> {
        let revocation = self.shared.keyspace.connection.call(|client| {
            let mut leases = client.lease_client();
            async move { leases.revoke(self.shared.id).await }
        });
        revocation.await.map(drop)
    }
}
