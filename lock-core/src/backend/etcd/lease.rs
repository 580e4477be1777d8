//! A client's lease: one or more of etcd's, and what the client knows of the keys on them.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{GetOptions, LeaseTimeToLiveOptions, Txn, TxnOp};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::Code;

use super::error::lease_gone;
use super::interest::Interest;
use super::keys::Keys;
use super::keyspace::{Keyspace, MAX_TXN_OPS, as_read};
use super::loads::Loads;
use super::mirror::Mirror;
use super::shared::{Shared, State};
use super::{exchange, leases, request, wanted, watch};
use crate::backend::{Lease, LeaseResult, Limits, Op, Reply, Scope, Terms};
use crate::{GrantId, Name, Result};

pub(super) struct EtcdLease {
    shared: Arc<Shared>,
}

impl EtcdLease {
    pub async fn grant(keyspace: Arc<Keyspace>, terms: Terms) -> Result<Self> {
        let (issuer, revision) = keyspace.created_issuer().await?;
        let (id, ttl) = leases::grant(&keyspace.connection, terms.id, terms.ttl).await?;
        let (keys, loads) = (Keys::new(id), Loads::new(id, keyspace.connection.may_have_role));
        let (interest, mirror) = (Interest::default(), Mirror::default());
        let state = Mutex::new(State { keys, loads, interest, mirror, issuer, revision });
        let (interest_changed, interest_began) = (Notify::new(), Notify::new());
        let shared =
            Arc::new(Shared { keyspace, id, ttl, terms, state, interest_changed, interest_began });
        let watched = shared.clone();
        shared.terms.tasks.spawn(async move { watch::run(&watched).await });
        Ok(Self { shared })
    }

    async fn keys(&self, id: i64) -> LeaseResult<Vec<Vec<u8>>> {
        let keyspace = &self.shared.keyspace;
        let listed = keyspace.connection.call(|client| {
            let mut leases = client.lease_client();
            async move {
                let with_keys = LeaseTimeToLiveOptions::new().with_keys();
                match leases.time_to_live(id, Some(with_keys)).await {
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
                let ours = all.into_iter().filter(|stored| stored.lease() == id);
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
        leases::renew(&self.shared).await?;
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
        state.lock().loads.retire_idle();
        if let Err(error) = leases::revoke_retired(&self.shared).await {
            tracing::debug!(%error, "could not revoke an etcd lease that is no longer needed");
        }
        let listed = leases::on_each(&self.shared, |id| self.keys(id)).await?;
        let (mut entries, mut strays) = (Vec::new(), Vec::new());
        for key in listed.into_iter().flatten() {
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
        self.shared.state.lock().loads.end();
        leases::revoke_retired(&self.shared).await
    }
}
