use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::client::{CallOptions, Client, Settings, check_label};
use crate::runtime::{self, Runtime};
use crate::timeouts::CALL_TIMEOUT;
use crate::{Error, Holder, Locks, Namespace, Result, Source, Url};

const MIN_TTL: Duration = Duration::from_millis(50);
const MAX_TTL: Duration = Duration::from_secs(24 * 60 * 60);

/// Configures a [`Locks`] client. Settings are checked by [`connect`](Self::connect).
#[derive(Clone)]
#[must_use]
pub struct Builder {
    ttl: Duration,
    max_hold: Option<Duration>,
    watchdog: bool,
    create: bool,
    lazy: bool,
    namespace: Option<String>,
    label: String,
    runtime: Option<Arc<dyn Runtime>>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            ttl: Duration::from_secs(30),
            max_hold: None,
            watchdog: true,
            create: true,
            lazy: false,
            namespace: None,
            label: String::new(),
            runtime: None,
        }
    }
}

impl Builder {
    /// How long the locks outlive a client that has gone silent: 50 ms to 24 h, 30 s by default.
    ///
    /// Some servers grant another value; [`Locks::ttl`] tells which.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl;
        self
    }

    /// Ends each grant this long after its last name was granted, even if its guard lives on.
    /// By default there is no limit. [`Locks::max_hold`] sets it for one call.
    pub fn max_hold(mut self, max_hold: impl Into<Option<Duration>>) -> Self {
        self.max_hold = max_hold.into();
        self
    }

    /// Whether grants are renewed, every third of the TTL, for as long as their guards live. That
    /// is the default. With `false`, each grant ends one TTL after it was made.
    pub fn watchdog(mut self, watchdog: bool) -> Self {
        self.watchdog = watchdog;
        self
    }

    /// With `false`, says that waiters need not be served in order of arrival.
    ///
    /// They are anyway. A holder that takes its lock straight back pays for a release and a grant,
    /// which on no back end doubles the rate of a queue, and it lengthens the others' waits.
    pub fn fair(self, _fair: bool) -> Self {
        self
    }

    /// Whether a SQL back end creates what it lacks, and brings its routines up to date. That is the
    /// default. With `false` the client never runs DDL and never creates a SQLite file: it fails as
    /// [`Invalid`](crate::ErrorKind::Invalid) instead.
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// With `true`, [`connect`](Self::connect) checks the settings and the URL and returns at once,
    /// so a service can start while the lock service is down. The first call connects, and reports
    /// a wrong address or login. No lease is taken until a lock is, so this also suits a client
    /// that only [inspects](Locks::admin).
    pub fn lazy(mut self, lazy: bool) -> Self {
        self.lazy = lazy;
        self
    }

    /// Sets the [`Namespace`]. A `namespace` parameter in the URL must agree.
    pub fn namespace(mut self, namespace: impl AsRef<str>) -> Self {
        self.namespace = Some(namespace.as_ref().to_owned());
        self
    }

    /// Up to 256 bytes that [`list`](crate::LocksAdmin::list) shows beside this client's host and
    /// process. [`Locks::label`] sets it for one call.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = label.into();
        self
    }

    /// Replaces the clock, task spawning and randomness, for simulation.
    pub fn runtime(mut self, runtime: Arc<dyn Runtime>) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// Connects and takes a lease, or fails within 8 s. A [lazy](Self::lazy) client does neither.
    ///
    /// Cancel-safe: at worst an empty lease is left to expire.
    pub async fn connect(self, source: impl Source) -> Result<Locks> {
        let url = source.url()?;
        let settings = self.settings(url.as_ref())?;
        let cannot_use = settings.cannot_use.clone();
        let options = CallOptions { max_hold: self.max_hold, label: None };
        options.check()?;
        let runtime = self.runtime.unwrap_or_else(runtime::tokio);
        let connect = async {
            let namespace = settings.namespace.clone();
            let backend = match self.create {
                true => source.into_backend(namespace).await,
                false => source.into_existing_backend(namespace).await,
            };
            let backend = backend.map_err(|error| error.context(&cannot_use))?;
            let client = Client::new(backend, runtime.clone(), settings);
            if !self.lazy {
                client.session().await?;
            }
            Ok(Locks { client, options })
        };
        // Drivers' futures are large, and would otherwise swell every caller's.
        let connected = runtime.timeout(CALL_TIMEOUT, Box::pin(connect)).await;
        connected.unwrap_or_else(|| {
            Err(Error::unavailable(format!("{cannot_use}: no answer in {CALL_TIMEOUT:?}")))
        })
    }

    fn settings(&self, url: Option<&Url>) -> Result<Settings> {
        let in_url = url.and_then(Url::namespace);
        let Self { ttl, watchdog, .. } = *self;
        if !(MIN_TTL..=MAX_TTL).contains(&ttl) {
            return Err(Error::invalid(format!("the TTL must be 50 ms to 24 h, not {ttl:?}")));
        }
        check_label(&self.label)?;
        let namespace = match (self.namespace.as_deref().map(Namespace::new).transpose()?, in_url) {
            (Some(set), Some(in_url)) if set != *in_url => {
                return Err(Error::invalid(format!(
                    "two namespaces are given, {set:?} and {in_url:?}: keep one"
                )));
            }
            (set, in_url) => set.or(in_url.cloned()).unwrap_or_default(),
        };
        let holder = Holder {
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            process: std::process::id(),
            label: self.label.clone(),
        };
        let at = url.map(|url| format!(" at {url}")).unwrap_or_default();
        let cannot_use = format!("cannot use the locks{at}").into();
        Ok(Settings { ttl, watchdog, namespace, holder, cannot_use })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("ttl", &self.ttl).finish_non_exhaustive()
    }
}
