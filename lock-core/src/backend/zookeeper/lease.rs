//! A lease is a session, or several when one cannot safely carry all its entries.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{join, join_all, try_join_all};
use parking_lot::Mutex;
use zookeeper_client::SessionState;

use super::dialer::Dialer;
use super::layout::{Node, Stem};
use super::ledger::{Ledger, OwnEntry, Progress};
use super::session::{BATCH, Session};
use super::{inspect, is_session_over, of_lease};
use crate::backend::{Lease, LeaseError, LeaseResult, Limits, Notifier, Op, Reply, Tasks, Terms};
use crate::{Error, ErrorKind, GrantId, Holder, Name, Namespace, Result};

/// The most bytes of entry paths on one session.
///
/// The server ends a session with one transaction that lists all its nodes. If that outgrows
/// `jute.maxbuffer` (1 MiB), followers cannot receive it and a restart cannot read it back.
const SESSION_LOAD: usize = 900_000;

/// Stays well below the 60 connections that a server allows one address by default.
const MAX_SESSIONS: usize = 32;

const SWEEP_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct ZooKeeperLease {
    dialer: Arc<Dialer>,
    namespace: Namespace,
    id: u32,
    pub ttl: Duration,
    pub holder: Holder,
    pub notifier: Notifier,
    pub tasks: Tasks,
    pub ledger: Mutex<Ledger>,
    /// Empty once closing has succeeded.
    sessions: Mutex<Vec<Arc<Session>>>,
    growing: tokio::sync::Mutex<()>,
    closed: AtomicBool,
}

impl ZooKeeperLease {
    pub fn new(
        dialer: Arc<Dialer>,
        namespace: Namespace,
        first: Arc<Session>,
        terms: Terms,
    ) -> Self {
        let lease = Self {
            dialer,
            namespace,
            id: terms.id as u32,
            ttl: first.client.session_timeout(),
            holder: terms.holder,
            notifier: terms.notifier,
            tasks: terms.tasks,
            ledger: Mutex::default(),
            sessions: Mutex::default(),
            growing: tokio::sync::Mutex::default(),
            closed: AtomicBool::new(false),
        };
        lease.adopt(first);
        lease
    }

    pub fn stem(&self, op: &Op) -> Stem {
        Stem { grant: op.grant, lease: self.id }
    }

    pub fn node(&self, op: &Op, sequence: i32) -> Node {
        Node { stem: self.stem(op), sequence }
    }

    fn adopt(&self, session: Arc<Session>) {
        let (mut states, notifier) = (session.client.state_watcher(), self.notifier.clone());
        self.tasks.spawn(async move {
            while !states.peek_state().is_terminated() {
                if states.changed().await == SessionState::SyncConnected {
                    notifier.resync();
                }
            }
            notifier.lease_lost();
        });
        self.sessions.lock().push(session);
    }

    fn sessions(&self) -> LeaseResult<Vec<Arc<Session>>> {
        let sessions = self.sessions.lock().clone();
        if self.closed.load(SeqCst) {
            return Err(LeaseError::gone("the lease is closed"));
        }
        Ok(sessions)
    }

    /// Books the entries that `ops` create on a session with room for them, and returns it.
    async fn session_for(&self, ops: &[Op]) -> LeaseResult<Arc<Session>> {
        loop {
            let sessions = self.sessions()?;
            if let Some(session) = sessions.iter().find(|session| self.book(session, ops)) {
                return Ok(session.clone());
            }
            let _turn = self.growing.lock().await;
            if self.sessions()?.len() == sessions.len() {
                self.grow(sessions.len()).await?;
            }
        }
    }

    fn book(&self, session: &Arc<Session>, ops: &[Op]) -> bool {
        // Each path is stored behind a four-byte length.
        let weigh = |op: &Op| session.layout.entry(&op.name, self.node(op, 0)).len() + 4;
        let new: Vec<_> = ops.iter().filter(|op| op.creates()).map(|op| (op, weigh(op))).collect();
        let weight: usize = new.iter().map(|(_, weight)| weight).sum();
        let fits = |load| Some(load + weight).filter(|load| *load <= SESSION_LOAD);
        let booked = session.load.fetch_update(Relaxed, Relaxed, fits).is_ok();
        if booked {
            self.ledger.lock().entries.extend(new.into_iter().map(|(op, weight)| {
                let (session, progress) = (session.clone(), Progress::default());
                (op.grant, OwnEntry { session, weight, progress, watch: None })
            }));
        }
        booked
    }

    async fn grow(&self, sessions: usize) -> Result<()> {
        if self.dialer.is_borrowed() || sessions >= MAX_SESSIONS {
            return Err(Error::invalid(format!(
                "too many locks at once: this client has filled its {sessions} ZooKeeper \
                 session(s), each of which can safely carry {SESSION_LOAD} bytes of paths"
            )));
        }
        let session = Session::open(&self.dialer, &self.namespace, self.ttl).await?;
        if session.client.session_timeout() < self.ttl {
            return Err(Error::unavailable("the ZooKeeper servers differ in their timeout limits"));
        }
        self.adopt(session);
        Ok(())
    }
}

#[async_trait]
impl Lease for ZooKeeperLease {
    fn ttl(&self) -> Duration {
        self.ttl
    }

    /// Renewal shares the connection, so little may be in flight ahead of it.
    fn limits(&self) -> Limits {
        Limits::new(BATCH, 2).gathering()
    }

    /// A session that joins during this call is extended by the write that creates its first entry.
    async fn renew(&self) -> LeaseResult<()> {
        let sessions = self.sessions()?;
        try_join_all(sessions.iter().map(|session| session.touch()))
            .await
            .map(drop)
            .map_err(of_lease)
    }

    async fn exchange(&self, ops: &[Op]) -> LeaseResult<Vec<Reply>> {
        let replies = match self.session_for(ops).await {
            Ok(session) => self.perform(&session, ops).await,
            // Releases must still get through: they are what makes room.
            Err(LeaseError::Failed(error)) => {
                let session = self.session_for(&[]).await?;
                let reply = async |op| match Op::creates(op) {
                    true => Reply::Failed(error.clone()),
                    false => self.carry_out(&session, op, false).await,
                };
                join_all(ops.iter().map(reply).collect::<Vec<_>>()).await
            }
            Err(gone) => return Err(gone),
        };
        let gone = replies.iter().find_map(|reply| match reply {
            Reply::Failed(error) if is_session_over(error) => Some(of_lease(error.clone())),
            _ => None,
        });
        gone.map_or(Ok(replies), Err)
    }

    async fn entries(&self) -> LeaseResult<Vec<(Name, GrantId)>> {
        let mut all = Vec::new();
        for session in self.sessions()? {
            // This runs once per renewal period. If the ACL cannot be read, the last one serves.
            let (entries, _) = join(session.entries(self.id), session.refresh_acl()).await;
            let entries = entries.map_err(of_lease)?;
            all.extend(entries.into_iter().map(|(name, node)| (name, node.stem.grant)));
        }
        Ok(all)
    }

    async fn wanted(&self, held: &[(Name, GrantId)]) -> LeaseResult<Option<Vec<GrantId>>> {
        let session = self.session_for(&[]).await?;
        inspect::wanted(&session, held).await.map(Some).map_err(of_lease)
    }

    /// Ending the sessions alone would leave the empty queues to the server's slow reaper. The
    /// driver ends a session when its last client is dropped, which spares a borrowed one.
    async fn close(&self) -> LeaseResult<()> {
        self.closed.store(true, SeqCst);
        self.ledger.lock().entries.clear();
        let sessions = self.sessions.lock().clone();
        try_join_all(sessions.iter().map(|session| session.sweep(self.id)))
            .await
            .map_err(of_lease)?;
        self.sessions.lock().clear();
        Ok(())
    }
}

impl Drop for ZooKeeperLease {
    fn drop(&mut self) {
        // A borrowed session outlives the lease, and would keep its entries for ever. So this one
        // task goes on until they are removed or the session ends.
        if self.dialer.is_borrowed()
            && let Some(session) = self.sessions.get_mut().pop()
        {
            let id = self.id;
            self.tasks.runtime().spawn(Box::pin(async move {
                let may_pass = |error: Error| {
                    error.kind() == ErrorKind::Unavailable && !is_session_over(&error)
                };
                while session.sweep(id).await.is_err_and(may_pass) {
                    tokio::time::sleep(SWEEP_PAUSE).await;
                }
            }));
        }
    }
}
