//! Clients for the cases, and the means to harm them.

mod process;
mod tap;
mod wire;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::try_join_all;
use lock_core::backend::{Backend, Scope};
use lock_core::{Builder, Locks, Namespace, Source};

pub use self::{process::Process, tap::Tap, wire::Wire};
use super::Fixture;
use crate::proxy::Proxy;

/// No case lasts this long, so a lock that comes free did not do so by expiry.
const LONG_TTL: Duration = Duration::from_secs(120);

/// One namespace on the service under test.
#[derive(Clone)]
pub struct Rig {
    pub fixture: Arc<dyn Fixture>,
    namespace: Namespace,
}

impl Rig {
    pub fn new(fixture: Arc<dyn Fixture>) -> Result<Self> {
        Ok(Self { fixture, namespace: format!("case-{:012x}", fastrand::u64(..1 << 48)).parse()? })
    }

    /// Another namespace, whose name starts with this one's.
    pub fn neighbour(&self, suffix: &str) -> Result<Self> {
        Ok(Self { namespace: format!("{}{suffix}", self.namespace).parse()?, ..self.clone() })
    }

    /// The settings of a client that must not lose its lease.
    pub fn lasting(&self) -> Builder {
        Locks::builder().ttl(LONG_TTL)
    }

    /// The settings of a client that must keep its lease while a case waits for its renewals.
    pub fn sturdy(&self) -> Builder {
        Locks::builder().ttl(2 * self.fixture.short_ttl())
    }

    /// The settings of a client that is meant to lose its lease.
    pub fn mortal(&self) -> Builder {
        Locks::builder().ttl(self.fixture.short_ttl())
    }

    pub async fn client(&self) -> Result<Locks> {
        self.connect(self.lasting()).await
    }

    pub async fn clients(&self, count: usize) -> Result<Vec<Locks>> {
        try_join_all((0..count).map(|_| self.client())).await
    }

    pub async fn pair(&self) -> Result<(Locks, Locks)> {
        tokio::try_join!(self.client(), self.client())
    }

    pub async fn connect(&self, settings: Builder) -> Result<Locks> {
        Ok(self.tapped(settings).await?.0)
    }

    /// A client whose calls to the back end can be counted and spoilt.
    pub async fn tapped(&self, settings: Builder) -> Result<(Locks, Tap)> {
        self.connect_via(settings, Vec::new()).await
    }

    /// A client whose network can fail.
    pub async fn wired(&self, settings: Builder) -> Result<(Locks, Wire)> {
        let proxies = try_join_all(self.fixture.addresses().into_iter().map(Proxy::start)).await?;
        let addresses = proxies.iter().map(Proxy::address).collect();
        let (locks, tap) = self.connect_via(settings, addresses).await?;
        Ok((locks, Wire::new(proxies, tap)))
    }

    /// A mortal client that can be frozen.
    pub async fn process(&self) -> Result<Process> {
        Process::start(self.clone()).await
    }

    /// How many entries the namespace has.
    pub async fn entries(&self) -> Result<usize> {
        let backend = self.fixture.backend(self.namespace.clone()).await?;
        Ok(backend.inspect(Scope::Prefix("")).await?.len())
    }

    async fn connect_via(&self, settings: Builder, via: Vec<SocketAddr>) -> Result<(Locks, Tap)> {
        let tap = Tap::default();
        let route = Route { fixture: self.fixture.clone(), via, tap: tap.clone() };
        Ok((settings.namespace(&self.namespace).connect(route).await?, tap))
    }
}

struct Route {
    fixture: Arc<dyn Fixture>,
    via: Vec<SocketAddr>,
    tap: Tap,
}

impl Source for Route {
    async fn into_backend(self, namespace: Namespace) -> lock_core::Result<Arc<dyn Backend>> {
        let backend = match self.via.as_slice() {
            [] => self.fixture.backend(namespace).await?,
            proxies => self.fixture.backend_via(namespace, proxies).await?,
        };
        Ok(self.tap.around(backend))
    }
}
