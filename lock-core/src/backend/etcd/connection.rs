//! The connection to one member at a time.
//!
//! The driver would spread requests over all endpoints, dead ones included. Instead, a connection
//! is kept until a request on it fails or is given up, and then the members race to replace it.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{
    Certificate, Client, ConnectOptions, GetOptions, GetResponse, Identity, TlsOptions, Txn,
    TxnResponse,
};
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::error::{auth_is_off, classify, hung_up, is_full, wants_login};
use super::link::{Link, auth_turned_on};
use super::once;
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

/// A user and a password.
type Login = Option<(String, String)>;

pub(super) enum Target {
    Endpoints { endpoints: Vec<String>, dialling: Box<Dialling> },
    Given(Box<Client>),
}

pub(super) struct Dialling {
    options: ConnectOptions,
    login: Login,
    tls: Option<TlsOptions>,
    /// Whether the driver may replace a link's connection by itself.
    redials: bool,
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
        let login = match (url.user(), url.expose_password()) {
            (Some(user), Some(password)) => Some((user.into(), password.into())),
            (None, None) => None,
            _ => return Err(Error::invalid("an etcd login needs both a user and a password")),
        };
        let tls = url.tls().map(Pem::read).transpose()?.map(tls);
        if let Some(tls) = &tls {
            options = options.with_tls(tls.clone());
        }
        let endpoints = url.hosts().iter().map(ToString::to_string).collect();
        let dialling = Box::new(Dialling { options, login, tls, redials: true });
        Ok(Self::Endpoints { endpoints, dialling })
    }

    pub fn without_redialling(mut self) -> Self {
        if let Self::Endpoints { dialling, .. } = &mut self {
            dialling.redials = false;
        }
        self
    }

    /// Finds a member that can read `probe`, which takes a quorum.
    async fn dial(&self, probe: &str, previous: Option<&Link>) -> Result<Link> {
        let (endpoints, dialling) = match self {
            Self::Endpoints { endpoints, dialling } => (endpoints, dialling),
            Self::Given(client) => {
                // The driver may renew a login that has expired, but never one from before a
                // change of roles.
                if previous.is_some_and(Link::login_is_outdated) {
                    in_time(client.refresh_token().map_err(classify)).await?;
                }
                return Ok(Link::new((**client).clone(), false));
            }
        };
        let vet_tls = dialling.tls.is_some() && previous.is_none();
        let mut attempts = FuturesUnordered::new();
        for (place, endpoint) in (0..).zip(endpoints) {
            attempts.push(async move {
                // Even a sleep of no time lasts until the timer's next millisecond.
                if place > 0 {
                    sleep(STAGGER * place).await;
                }
                let reached = in_time(reach(endpoint, dialling, probe, vet_tls)).await;
                reached.map_err(|error| error.context(endpoint))
            });
        }
        let mut failure = Error::unavailable("no etcd endpoint was given");
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(link) => return Ok(link),
                // A refused login says more than a member that is down.
                Err(_) if failure.kind() == ErrorKind::Invalid => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

async fn in_time<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = timeout(SERVER_TIMEOUT, request).await;
    answer.unwrap_or_else(|_| Err(Error::unavailable(format!("no answer in {SERVER_TIMEOUT:?}"))))
}

/// In TLS 1.3 a client certificate is judged after the client has finished its handshake, and the
/// driver often loses the verdict. With `vet_tls`, a server that keeps hanging up then has refused.
async fn reach(
    endpoint: &str,
    Dialling { options, login, tls, redials }: &Dialling,
    probe: &str,
    vet_tls: bool,
) -> Result<Link> {
    for _ in 0..HANG_UPS {
        let mut skipped_login = false;
        let attempt = async {
            let mut client = match redials {
                true => Client::connect([endpoint], Some(options.clone())).await?,
                false => once::connect(endpoint, options, tls.as_ref()).await?,
            };
            match client.update_user(login.clone()).await {
                Err(error) if auth_is_off(&error) => skipped_login = true,
                outcome => outcome?,
            }
            client.get(probe, None).await.map(|_| client)
        };
        match attempt.await {
            Err(error) if vet_tls && hung_up(&error) => sleep(STAGGER).await,
            Err(error) if skipped_login && wants_login(&error) => return Err(auth_turned_on()),
            outcome => return Ok(Link::new(outcome.map_err(classify)?, skipped_login)),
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

pub(super) struct Connection {
    dialer: Arc<Mutex<Dialer>>,
    /// Whether etcd may know the client as a user, by a login or by a certificate.
    pub may_have_role: bool,
}

struct Dialer {
    target: Target,
    probe: String,
    link: Option<Arc<Link>>,
}

impl Connection {
    pub fn new(target: Target, probe: String) -> Self {
        let may_have_role = match &target {
            Target::Endpoints { dialling, .. } => {
                dialling.login.is_some() || dialling.tls.is_some()
            }
            Target::Given(_) => true,
        };
        Self { dialer: Arc::new(Mutex::new(Dialer { target, probe, link: None })), may_have_role }
    }

    pub async fn link(&self) -> Result<Arc<Link>> {
        let mut dialer = self.dialer.clone().lock_owned().await;
        if let Some(link) = dialer.link.as_ref().filter(|link| !link.retired.is_cancelled()) {
            return Ok(link.clone());
        }
        // In a task of its own, since a login can take longer than a renewal is willing to wait.
        let dial = tokio::spawn(async move {
            let link = dialer.target.dial(&dialer.probe, dialer.link.as_deref()).await?;
            Ok(dialer.link.insert(Arc::new(link)).clone())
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
        let outcome = request(&link.client).await.map_err(|error| link.judge(error));
        // The quota stops every member alike, and a new link would cost a login and the watches.
        if !matches!(&outcome, Err(LeaseError::Failed(error)) if !is_full(error)) {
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

    /// For a transaction that is safe to send twice.
    pub async fn repeatable(&self, txn: Txn) -> Result<TxnResponse> {
        self.repeat(|| self.txn(txn.clone())).await
    }

    /// A quorum read. It is no transaction, since etcd 3.4 may refuse any at its quota.
    pub async fn read(&self, key: &[u8], options: GetOptions) -> Result<GetResponse> {
        let get = |client: &Client| {
            let mut kv = client.kv_client().max_decoding_message_size(MAX_REPLY);
            let options = options.clone();
            async move { kv.get(key, Some(options)).await }
        };
        self.repeat(|| self.call(get)).await
    }

    /// The member may have died since its last use, or the login lapsed.
    async fn repeat<T, F: Future<Output = LeaseResult<T>>>(
        &self,
        send: impl Fn() -> F,
    ) -> Result<T> {
        self.link().await?;
        let send = || send().map_err(Error::from);
        retry::on_dead_connection(send, |error| error.kind() == ErrorKind::Unavailable).await
    }
}
