//! The way to a member, for the etcd store.

use std::sync::Arc;

use etcd_client::{Client, KvClient};

use super::connection::{Connection, MAX_REPLY, Target};
use super::error::{is_full, was_not_sent};
use super::health;
use super::link::Link;
use crate::{Error, ErrorKind, Finding, Result, Url};

/// Finds a member, and another when that fails.
pub struct EtcdCluster(Connection);

/// One TCP connection, and so one run of one member's process. It is never made again unnoticed.
#[derive(Clone)]
pub struct EtcdMember(Arc<Link>);

impl EtcdCluster {
    /// Connects on first use, to a member that can read the key `probe`.
    pub fn new(url: &Url, probe: &str) -> Result<Self> {
        Ok(Self(Connection::new(Target::from_url(url)?.without_redialling(), probe.into())))
    }

    /// The member in use, or its replacement.
    pub async fn member(&self) -> Result<EtcdMember> {
        self.0.link().await.map(EtcdMember)
    }

    /// Reports on the cluster, which is at `revision`, and on the privileges under `root`.
    pub async fn check(&self, root: &str, revision: i64) -> Result<Vec<Finding>> {
        health::check(&self.0, root, revision).await
    }
}

impl EtcdMember {
    /// Whether it has yet to fail, or to fall silent.
    pub fn is_usable(&self) -> bool {
        if self.0.silence.is_too_long() {
            self.0.retired.cancel();
        }
        !self.0.retired.is_cancelled()
    }

    /// For a request to pass to [`call`](Self::call).
    pub fn client(&self) -> Client {
        self.0.client.clone()
    }

    /// The same, for replies of any size.
    pub fn kv(&self) -> KvClient {
        self.0.client.kv_client().max_decoding_message_size(MAX_REPLY)
    }

    /// Bounds a request. It fails as [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) unless etcd
    /// cannot have carried it out.
    pub async fn call<T>(
        &self,
        request: impl Future<Output = Result<T, etcd_client::Error>>,
    ) -> Result<T> {
        let (was_sent, error) = match self.0.silence.bound(request).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => (!was_not_sent(&error), Error::from(self.0.judge(error))),
            Err(silent) => (true, silent),
        };
        if error.kind() == ErrorKind::Invalid {
            return Err(error);
        }
        if !is_full(&error) {
            self.0.retired.cancel();
        }
        let unknown =
            || error.recast(ErrorKind::OutcomeUnknown, "etcd has not confirmed the request");
        Err(if was_sent { unknown() } else { error })
    }

    /// Whether etcd has answered that it is at its storage quota.
    pub fn is_full(error: &Error) -> bool {
        is_full(error)
    }
}
