use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use async_trait::async_trait;
use lock_core::{Error, Namespace, backend::Backend};

/// What a [`Case`](super::Case) asks of a [`Fixture`] besides [`backend`](Fixture::backend).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Needs {
    /// Nothing more.
    Nothing,
    /// [`addresses`](Fixture::addresses) and [`backend_via`](Fixture::backend_via).
    Proxy,
    /// [`stop`](Fixture::stop) and [`start`](Fixture::start), on a service that no other case uses.
    Restart,
}

/// The way to one lock service. The suite cancels these calls only when a case has failed.
#[async_trait]
pub trait Fixture: Send + Sync + 'static {
    /// Connects afresh, usually through [`Source::into_backend`](lock_core::Source::into_backend).
    ///
    /// Share no connection between calls. The suite freezes a client, driver and all, by stopping
    /// the tokio runtime on which this call was made.
    async fn backend(&self, namespace: Namespace) -> lock_core::Result<Arc<dyn Backend>>;

    /// A TTL that the service grants as asked, for clients that are meant to die. Several cases
    /// wait it out, and it must be long enough to renew on a busy machine.
    fn short_ttl(&self) -> Duration {
        Duration::from_secs(3)
    }

    /// Every loopback address that a client talks to, if proxies can stand in for them.
    ///
    /// Without any, the suite makes outages at the [`Backend`] trait, which cannot silence a
    /// driver that sends heartbeats by itself.
    fn addresses(&self) -> Vec<SocketAddr> {
        Vec::new()
    }

    /// Like [`backend`](Self::backend), with one proxy for each of the
    /// [`addresses`](Self::addresses).
    async fn backend_via(
        &self,
        _namespace: Namespace,
        _proxies: &[SocketAddr],
    ) -> lock_core::Result<Arc<dyn Backend>> {
        Err(Error::invalid("this fixture cannot connect through proxies"))
    }

    /// Stops the service.
    async fn stop(&self) -> Result<()> {
        bail!("this fixture cannot stop its service")
    }

    /// Starts the stopped service on the same addresses and data, and waits until it answers.
    async fn start(&self) -> Result<()> {
        bail!("this fixture cannot start its service")
    }
}
