//! The connection to one member at a time.
//!
//! The driver would spread requests over all endpoints, dead ones included. Instead, a connection
//! is kept until a request on it fails or is given up, and then the members race to replace it.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions, Txn, TxnResponse};
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::error::{classify, hung_up, of_lease};
use crate::backend::pem::Pem;
use crate::backend::{LeaseError, LeaseResult, retry};
use crate::timeouts::SERVER_TIMEOUT;
use crate::{Error, ErrorKind, Result, Url};

/// The driver's 4 MiB would not hold a listing of 100,000 locks.
pub(super) const MAX_REPLY: usize = 1 << 30;

/// The head start of each endpoint over the next, which spares the others a login.
const STAGGER: Duration = Duration::from_millis(50);

/// A server that is merely shutting down hangs up once, and then stops listening.
const HANG_UPS: usize = 3;

pub(super) enum Target {
    Endpoints { endpoints: Vec<String>, options: Box<ConnectOptions>, tls: bool },
    Given(Box<Client>),
}

impl Target {
    pub fn from_url(url: &Url) -> Result<Self> {
        url.expose_params(&[])?;
        if !url.path().is_empty() {
            return Err(Error::invalid("an etcd URL has no path; use ?namespace=NAME"));
        }
        // A member that is cut off from its leader then refuses requests and ends its watches.
        let mut options =
            ConnectOptions::new().with_require_leader(true).with_auto_token_refresh(true);
        match (url.user(), url.expose_password()) {
            (Some(user), Some(password)) => options = options.with_user(user, password),
            (None, None) => {}
            _ => return Err(Error::invalid("an etcd login needs both a user and a password")),
        }
        if let Some(files) = url.tls() {
            options = options.with_tls(tls(Pem::read(files)?));
        }
        let endpoints = url.hosts().iter().map(ToString::to_string).collect();
        Ok(Self::Endpoints { endpoints, options: Box::new(options), tls: url.tls().is_some() })
    }

    /// Finds a member that can read `probe`, which takes a quorum.
    async fn dial(&self, probe: &str, first_time: bool) -> Result<Client> {
        let (endpoints, options, vet_tls) = match self {
            Self::Endpoints { endpoints, options, tls } => (endpoints, options, *tls && first_time),
            Self::Given(client) => return Ok((**client).clone()),
        };
        let mut attempts = FuturesUnordered::new();
        for (place, endpoint) in (0..).zip(endpoints) {
            attempts.push(async move {
                sleep(STAGGER * place).await;
                match timeout(SERVER_TIMEOUT, reach(endpoint, options, probe, vet_tls)).await {
                    Ok(outcome) => outcome,
                    Err(_) => Err(Error::unavailable(format!("no answer in {SERVER_TIMEOUT:?}"))),
                }
                .map_err(|error| error.context(endpoint))
            });
        }
        let mut failure = Error::unavailable("no etcd endpoint was given");
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(client) => return Ok(client),
                // A refused login says more than a member that is down.
                Err(_) if failure.kind() == ErrorKind::Invalid => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

/// In TLS 1.3 a client certificate is judged after the client has finished its handshake, and the
/// driver often loses the verdict. With `vet_tls`, a server that keeps hanging up then has refused.
async fn reach(
    endpoint: &str,
    options: &ConnectOptions,
    probe: &str,
    vet_tls: bool,
) -> Result<Client> {
    for _ in 0..HANG_UPS {
        let attempt = async {
            let mut client = Client::connect([endpoint], Some(options.clone())).await?;
            client.get(probe, None).await.map(|_| client)
        };
        match attempt.await {
            Err(error) if vet_tls && hung_up(&error) => sleep(STAGGER).await,
            outcome => return outcome.map_err(classify),
        }
    }
    Err(Error::invalid("etcd hangs up after the TLS handshake; check tls_cert and tls_key"))
}

fn tls(Pem { ca, identity }: Pem) -> TlsOptions {
    let options = match ca {
        Some(ca) => TlsOptions::new().ca_certificate(Certificate::from_pem(ca)),
        None => TlsOptions::new().with_webpki_roots(),
    };
    match identity {
        Some((certificate, key)) => options.identity(Identity::from_pem(certificate, key)),
        None => options,
    }
}

pub(super) struct Link {
    pub client: Client,
    /// Cancelled once the link is no longer trusted. Requests already on it may still finish.
    pub retired: CancellationToken,
}

pub(super) struct Connection(Arc<Mutex<Dialer>>);

struct Dialer {
    target: Target,
    probe: String,
    link: Option<Arc<Link>>,
}

impl Connection {
    pub fn new(target: Target, probe: String) -> Self {
        Self(Arc::new(Mutex::new(Dialer { target, probe, link: None })))
    }

    pub async fn link(&self) -> Result<Arc<Link>> {
        let mut dialer = self.0.clone().lock_owned().await;
        if let Some(link) = dialer.link.as_ref().filter(|link| !link.retired.is_cancelled()) {
            return Ok(link.clone());
        }
        // In a task of its own, since a login can take longer than a renewal is willing to wait.
        let dial = tokio::spawn(async move {
            let client = dialer.target.dial(&dialer.probe, dialer.link.is_none()).await?;
            let link = Arc::new(Link { client, retired: CancellationToken::new() });
            Ok(dialer.link.insert(link).clone())
        });
        dial.await.map_err(|error| Error::wrap(ErrorKind::Unavailable, error))?
    }

    /// Sends a request once. Being dropped counts against the member: it means a timeout.
    pub async fn call<T, F>(&self, request: impl FnOnce(&Client) -> F) -> LeaseResult<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let link = self.link().await?;
        let retire_on_drop = link.retired.clone().drop_guard();
        let outcome = request(&link.client).await.map_err(of_lease);
        if matches!(outcome, Ok(_) | Err(LeaseError::Gone(_))) {
            retire_on_drop.disarm();
        }
        outcome
    }

    pub async fn txn(&self, txn: Txn) -> LeaseResult<TxnResponse> {
        self.call(|client| {
            let mut kv = client.kv_client().max_decoding_message_size(MAX_REPLY);
            async move { kv.txn(txn).await }
        })
        .await
    }

    /// For a transaction that is safe to send twice: the member may have died since its last use.
    pub async fn repeatable(&self, txn: Txn) -> Result<TxnResponse> {
        self.link().await?;
        let send = || self.txn(txn.clone()).map_err(Error::from);
        retry::on_dead_connection(send, |error| error.kind() == ErrorKind::Unavailable).await
    }
}
