//! The way to a namespace's primary, for the Redis store.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{AsyncConnectionConfig, Cmd, InfoDict, RedisError, Value};
use tokio::time::{Instant, timeout};

use super::check::writes;
use super::error::classify;
use super::primary::{Connection, Primary, info};
use super::replicas::Listing;
use super::runner::{send, shortfall};
use super::scripts::Keys;
use super::settings::Settings;
use crate::backend::silence::Silence;
use crate::timeouts::CALL_TIMEOUT;
use crate::{Error, ErrorKind, Finding, Namespace, Result, Url};

/// How long a look at the server's role, replicas and settings is relied on.
const CONFIRM_EVERY: Duration = Duration::from_secs(1);

/// One connection to the primary that has a namespace's keys. It is replaced when it fails.
pub struct RedisPrimary {
    primary: Primary,
    /// Judges the section `memory` of `INFO`.
    vet: fn(&InfoDict) -> Result<()>,
    kept: Mutex<Option<Arc<Kept>>>,
    confirming: tokio::sync::Mutex<()>,
    /// Whether a connection has closed since the last look. A commit that is sent on a closed
    /// connection would have an unknown outcome for no good reason.
    hung_up: Arc<AtomicBool>,
}

struct Kept {
    connection: Connection,
    silence: Silence,
    confirmed: Mutex<Option<Instant>>,
}

/// What `fencectl doctor` reports on.
pub struct RedisState {
    /// Whether the server takes writes.
    pub writes: Finding,
    /// How many replicas are online.
    pub replicas: usize,
    /// The URL's `replicas`.
    pub wanted: Option<usize>,
}

impl RedisPrimary {
    /// Connects on first use.
    pub fn new(url: &Url, namespace: &Namespace, vet: fn(&InfoDict) -> Result<()>) -> Result<Self> {
        let settings = Settings::from_url(url)?;
        if settings.may_use_tls() {
            crate::crypto::ensure_provider();
        }
        let (kept, confirming, hung_up) = Default::default();
        let primary = Primary::new(settings, Keys::new(namespace));
        Ok(Self { primary, vet, kept, confirming, hung_up })
    }

    /// Whether a write may have to run `WAIT`.
    pub fn may_wait(&self) -> bool {
        self.primary.settings.may_wait()
    }

    /// Sends a command once. `command(false)` is its form for a server that has forgotten a script.
    ///
    /// It fails as [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if no reply came, or if it is to be
    /// `replicated` and was not. `explain` gets the first word on an error that the server sent.
    pub async fn run(
        &self,
        command: impl Fn(bool) -> Cmd,
        replicated: bool,
        explain: impl Fn(&RedisError) -> Option<Error>,
    ) -> Result<Value> {
        let kept = self.kept().await?;
        let replicas = if replicated { self.primary.acknowledgements() } else { 0 };
        let mut wire = kept.connection.wire.clone();
        let unknown = |error: Error| {
            *kept.confirmed.lock() = None;
            error.recast(ErrorKind::OutcomeUnknown, "Redis has not confirmed the request")
        };
        let sent = kept.silence.bound(send(&mut wire, command, replicas)).await;
        let (reply, acknowledged) = sent.and_then(|it| it.map_err(classify)).map_err(unknown)?;
        let reply = reply.extract_error().map_err(|error| {
            if error.is_cluster_error() || error.code() == Some("READONLY") {
                self.kept.lock().take();
            }
            explain(&error).unwrap_or_else(|| classify(error))
        })?;
        match acknowledged.extract_error().map_err(|error| unknown(classify(error)))? {
            Value::Int(count) if count >= replicas as i64 => Ok(reply),
            Value::Int(count) => Err(unknown(shortfall(count as usize, replicas))),
            _ => Err(unknown(shortfall(0, replicas))),
        }
    }

    /// Looks at the server afresh.
    pub async fn state(&self) -> Result<RedisState> {
        let mut wire = self.kept().await?.connection.wire.clone();
        let replicas = Listing::read(&info(&mut wire, &["replication"]).await?)?.online.len();
        let wanted = self.primary.settings.replicas;
        Ok(RedisState { writes: writes(&mut wire).await?, replicas, wanted })
    }

    async fn kept(&self) -> Result<Arc<Kept>> {
        if let Some(kept) = self.confirmed() {
            return Ok(kept);
        }
        let late = || Error::unavailable(format!("Redis was not reached within {CALL_TIMEOUT:?}"));
        // Boxed, or every request would carry the large future of a rare event.
        Box::pin(timeout(CALL_TIMEOUT, self.renew())).await.map_err(|_| late())?
    }

    fn usable(&self) -> Option<Arc<Kept>> {
        let kept = self.kept.lock().clone();
        kept.filter(|it| self.primary.is_current(&it.connection) && !it.silence.is_too_long())
    }

    fn confirmed(&self) -> Option<Arc<Kept>> {
        let lately = |at: Instant| at.elapsed() < CONFIRM_EVERY && !self.hung_up.load(Relaxed);
        self.usable().filter(|kept| kept.confirmed.lock().is_some_and(lately))
    }

    async fn renew(&self) -> Result<Arc<Kept>> {
        let _one_at_a_time = self.confirming.lock().await;
        if let Some(kept) = self.confirmed() {
            return Ok(kept);
        }
        if let Some(kept) = self.usable() {
            match self.confirm(&kept).await {
                Err(error) if error.kind() != ErrorKind::Invalid => drop(self.kept.lock().take()),
                confirmed => return confirmed.map(|()| kept),
            }
        }
        let hung_up = self.hung_up.clone();
        let config = AsyncConnectionConfig::new().set_push_sender(move |_| {
            hung_up.store(true, Relaxed);
            Ok::<_, Infallible>(())
        });
        let connection = self.primary.connect(&config).await?;
        let kept =
            Arc::new(Kept { connection, silence: Silence::default(), confirmed: None.into() });
        *self.kept.lock() = Some(kept.clone());
        self.confirm(&kept).await.map(|()| kept)
    }

    async fn confirm(&self, kept: &Kept) -> Result<()> {
        *kept.confirmed.lock() = None;
        self.hung_up.store(false, Relaxed);
        let mut connection = kept.connection.clone();
        let looked = kept.silence.bound(async {
            self.primary.confirm(&mut connection).await?;
            (self.vet)(&info(&mut connection.wire, &["memory"]).await?)
        });
        looked.await.map_err(|error| error.recast(ErrorKind::Unavailable, "Redis is silent"))??;
        *kept.confirmed.lock() = Some(Instant::now());
        Ok(())
    }
}
