//! Locks on ZooKeeper: a queue of ephemeral sequential nodes per name.
//!
//! `layout` describes the nodes, `queue` and `turn` how entries move through them, and `lease` the
//! sessions that they hang on.

mod acl;
mod check;
mod dialer;
mod error;
mod handoff;
mod inspect;
mod issuer;
mod layout;
mod lease;
mod ledger;
mod queue;
mod session;
mod tls;
mod turn;

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use zookeeper_client as zk;

use self::dialer::Dialer;
use self::error::{classify, found, is_session_over, of_lease};
use self::lease::ZooKeeperLease;
use self::session::Session;
use super::{Backend, Entry, Lease, Scope, Terms};
use crate::{Finding, GrantId, Name, Namespace, Result, Source, Url};

/// The timeout of a session that is opened for one call and holds no lock.
const ONE_CALL_SESSION: Duration = Duration::from_secs(10);

pub(crate) fn connect(url: &Url, namespace: Namespace) -> Result<Arc<dyn Backend>> {
    Ok(ZooKeeper::backend(Dialer::from_url(url)?, namespace))
}

/// Uses a session that you own. Its timeout is the TTL, and closing the locks leaves it open.
///
/// Fenced cannot replace it: once it has expired, every call fails as
/// [`Invalid`](crate::ErrorKind::Invalid). For a client that heals itself, give a `Connector` and
/// an address.
impl Source for zk::Client {
    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        Ok(ZooKeeper::backend(Dialer::Borrowed(self), namespace))
    }
}

/// Opens sessions with your settings, such as SASL, at an address in the driver's own syntax.
/// The TTL replaces the connector's session timeout.
impl<Address: Into<String> + Send> Source for (zk::Connector, Address) {
    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        Ok(ZooKeeper::backend(Dialer::from_connector(self.0, self.1.into()), namespace))
    }
}

struct ZooKeeper {
    dialer: Arc<Dialer>,
    namespace: Namespace,
    /// The session of the newest lease.
    latest: Mutex<Weak<Session>>,
    /// The newest session without a lease. It lasts for as long as a call, such as a watch, has it.
    visiting: Mutex<Weak<Session>>,
}

impl ZooKeeper {
    fn backend(dialer: Dialer, namespace: Namespace) -> Arc<dyn Backend> {
        let (latest, visiting) = Default::default();
        Arc::new(Self { dialer: Arc::new(dialer), namespace, latest, visiting })
    }

    /// Runs `work` on the lease's session if that is connected, or else on one of its own: a wiped
    /// server turns the old session away until it times out.
    async fn on_any_session<T, F>(&self, work: impl FnOnce(Arc<Session>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let session = match connected(&self.latest) {
            Some(session) => session,
            None => self.visit().await?,
        };
        work(session).await
    }

    async fn visit(&self) -> Result<Arc<Session>> {
        if let Some(session) = connected(&self.visiting) {
            return Ok(session);
        }
        let session = Session::visit(&self.dialer, &self.namespace, ONE_CALL_SESSION).await?;
        *self.visiting.lock() = Arc::downgrade(&session);
        Ok(session)
    }
}

fn connected(session: &Mutex<Weak<Session>>) -> Option<Arc<Session>> {
    let session = session.lock().upgrade();
    session.filter(|session| session.client.state() == zk::SessionState::SyncConnected)
}

#[async_trait]
impl Backend for ZooKeeper {
    async fn open(&self, terms: Terms) -> Result<Box<dyn Lease>> {
        let session = Session::open(&self.dialer, &self.namespace, terms.ttl).await?;
        *self.latest.lock() = Arc::downgrade(&session);
        let (dialer, namespace) = (self.dialer.clone(), self.namespace.clone());
        Ok(Box::new(ZooKeeperLease::new(dialer, namespace, session, terms)))
    }

    async fn inspect(&self, scope: Scope<'_>) -> Result<Vec<Entry>> {
        self.on_any_session(|session| async move { inspect::entries(&session, scope).await }).await
    }

    async fn remove(&self, name: &Name, grant: GrantId) -> Result<bool> {
        self.on_any_session(|session| async move { session.remove(name, grant).await }).await
    }

    async fn watermark(&self) -> Result<i64> {
        self.on_any_session(|session| async move { session.watermark().await }).await
    }

    async fn raise(&self, floor: i64) -> Result<()> {
        self.on_any_session(|session| async move { session.raise(floor).await }).await
    }

    async fn erase(&self) -> Result<()> {
        self.on_any_session(|session| async move { session.erase().await }).await
    }

    /// Not on the lease's session, which has to end with the lease.
    async fn watch(&self, scope: Scope<'_>, changed: &(dyn Fn() + Sync)) -> Result<()> {
        inspect::watch(&*self.visit().await?, scope, changed).await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.on_any_session(|session| async move { check::findings(&session).await }).await
    }
}
