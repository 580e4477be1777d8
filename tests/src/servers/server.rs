//! One server and its life cycle.

use std::{collections::BTreeMap, fs, net::SocketAddr, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use tokio::{sync::OnceCell, time::timeout};

use super::{
    Builder, Kind, Link, PASSWORD, Sandbox, Tls, USER, certificates,
    port::Ports,
    recipes::{BUCKET, Recipe, Settings},
};

/// Generous, for a JVM on a machine that is busy with other tests.
pub(super) const READY_WITHIN: Duration = Duration::from_secs(120);
pub(super) const PROBE_WITHIN: Duration = Duration::from_secs(5);

/// The one plain server of this kind that the whole test process shares, started on first use.
///
/// Keep apart from other tests with [`Server::database`] or a namespace, and do not stop it.
/// If the call that is starting it is cancelled, the next one starts afresh.
pub async fn shared(kind: Kind) -> Result<&'static Server> {
    const KINDS: usize = Kind::ALL.len() + Kind::OBJECTS.len();
    static SERVERS: [OnceCell<Server>; KINDS] = [const { OnceCell::const_new() }; KINDS];
    SERVERS[kind as usize].get_or_try_init(|| Server::start(kind)).await
}

/// A throw-away server. Dropping it ends the process and removes the data.
///
/// Memory, SQLite and a directory have a URL but no process: stopping them is an error.
#[derive(Debug)]
pub struct Server {
    pub(super) options: Builder,
    pub(super) sandbox: Sandbox,
    // After the sandbox, so that the ports stay reserved until the process has gone.
    pub(super) ports: Ports,
    recipe: Option<Box<dyn Recipe>>,
    link: Link,
}

impl Server {
    /// Starts a server without login or TLS, and waits until it answers. Cancelling removes it.
    pub async fn start(kind: Kind) -> Result<Self> {
        Self::builder(kind).start().await
    }

    /// Prepares a variant, or a [`Group`](super::Group) of them.
    pub fn builder(kind: Kind) -> Builder {
        Builder::new(kind)
    }

    /// Reserves a directory and ports, and starts nothing.
    pub(super) fn new(recipe: Option<Box<dyn Recipe>>, options: Builder) -> Result<Self> {
        let unprivileged = matches!(options.kind, Kind::Postgres | Kind::MySql);
        let last_signal = recipe.as_ref().map_or(Signal::SIGKILL, |recipe| recipe.last_signal());
        let sandbox = Sandbox::with(&options.kind.to_string(), unprivileged, last_signal)?;
        if options.tls != Tls::Off {
            // Copies, because the server may run as another user.
            let files = certificates()?;
            sandbox.write("ca.pem", fs::read(&files.ca)?)?;
            sandbox.write("server.pem", fs::read(&files.server_cert)?)?;
            sandbox.write("server.key", fs::read(&files.server_key)?)?;
        }
        let ports = Ports::reserve()?;
        let link = link_to(&options, ports.client.address(), &sandbox)?;
        Ok(Self { options, sandbox, ports, recipe, link })
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        self.options.kind
    }

    /// Where clients connect. Nothing listens there unless [`Kind::has_server`].
    pub fn address(&self) -> SocketAddr {
        self.ports.client.address()
    }

    /// A URL for Fenced, with the login and the TLS files that this server needs.
    pub fn url(&self) -> String {
        self.link.to_string()
    }

    /// [`url`](Self::url) through a proxy that forwards to [`address`](Self::address).
    pub fn url_via(&self, proxy: SocketAddr) -> String {
        self.link().via([proxy]).to_string()
    }

    /// [`url`](Self::url) in parts, to add a namespace or to spoil the login.
    pub fn link(&self) -> Link {
        self.link.clone()
    }

    /// The directory of its files. All that it stores is in the subdirectory `data`.
    pub fn directory(&self) -> &Path {
        self.sandbox.directory()
    }

    /// Everything that it has printed.
    pub fn log(&self) -> String {
        self.sandbox.log()
    }

    /// The product and its version, such as `Valkey 8.1.3`. Safe to cancel.
    pub async fn version(&self) -> Result<String> {
        match (&self.recipe, self.kind()) {
            (Some(recipe), _) => recipe.version(self).await,
            (None, Kind::Sqlite) => self.query_text("SELECT 'SQLite ' || sqlite_version()").await,
            (None, kind) => Ok(kind.to_string()),
        }
    }

    /// Whether its process is alive, frozen or not.
    pub fn is_running(&self) -> bool {
        self.sandbox.is_running()
    }

    /// Shuts it down cleanly, if it runs. Cancelling does not call the shutdown off.
    pub async fn stop(&self) -> Result<()> {
        self.end(self.recipe()?.stop_signal()).await
    }

    /// Ends it with SIGKILL, if it runs. Cancelling does not save it.
    pub async fn kill(&self) -> Result<()> {
        self.recipe()?;
        self.end(Signal::SIGKILL).await
    }

    /// Suspends it with SIGSTOP. On Postgres that holds up new connections only.
    pub fn freeze(&self) -> Result<()> {
        self.recipe()?;
        self.sandbox.signal(Signal::SIGSTOP)
    }

    /// Resumes it after [`freeze`](Self::freeze).
    pub fn thaw(&self) -> Result<()> {
        self.sandbox.signal(Signal::SIGCONT)
    }

    /// Stops it if it runs, starts it on the same port and data, and waits until it answers.
    /// A member of a group answers only once a majority runs. Cancelling may leave it stopped.
    pub async fn restart(&self) -> Result<()> {
        self.stop().await?;
        self.explain(self.launch().await)
    }

    /// Like [`restart`](Self::restart), but it comes back as new, with all data gone. Not for one
    /// member of an etcd group or a Redis Cluster, whose peers would not know it.
    /// After cancelling, call it again.
    pub async fn wipe_and_restart(&self) -> Result<()> {
        let afresh = async {
            let Some(recipe) = &self.recipe else { return self.sandbox.empty_directory("data") };
            self.end(recipe.last_signal()).await?;
            self.sandbox.empty_directory("data")?;
            recipe.prepare(self).await?;
            self.launch().await?;
            recipe.provision(self).await
        };
        self.explain(afresh.await)
    }

    pub(super) async fn end(&self, signal: Signal) -> Result<()> {
        self.sandbox.signal(signal)?;
        self.thaw()?;
        self.sandbox.wait().await.map(drop)
    }

    async fn launch(&self) -> Result<()> {
        let recipe = self.recipe()?;
        let command = recipe.command(self)?;
        let deadline = tokio::time::Instant::now() + READY_WITHIN;
        self.sandbox.spawn(&command)?;
        loop {
            let probe = timeout(PROBE_WITHIN, recipe.probe(self)).await;
            let Err(error) = probe.unwrap_or_else(|late| Err(late.into())) else { return Ok(()) };
            ensure!(tokio::time::Instant::now() < deadline, "it never answered: {error:#}");
            if !self.is_running() {
                ensure!(recipe.exited_too_soon(&self.log()), "it exited");
                self.sandbox.spawn(&command)?;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    fn explain(&self, started: Result<()>) -> Result<()> {
        started.with_context(|| {
            format!("{} did not start; its log ends:\n{}\n", self.kind(), self.sandbox.log_tail())
        })
    }

    fn recipe(&self) -> Result<&dyn Recipe> {
        self.recipe.as_deref().with_context(|| format!("{} has no server process", self.kind()))
    }

    /// A recipe's settings, followed by the test's, which take the place of any of the same name.
    pub(super) fn settings(&self, recipe: Settings) -> impl Iterator<Item = (String, String)> {
        let chosen = &self.options.settings;
        let kept = move |(name, _): &(String, String)| chosen.iter().all(|(own, _)| own != name);
        recipe.0.into_iter().filter(kept).chain(chosen.iter().cloned())
    }
}

fn link_to(options: &Builder, address: SocketAddr, sandbox: &Sandbox) -> Result<Link> {
    let kind = options.kind;
    let (plain, secure, path) = match kind {
        Kind::Memory => ("memory", "memory", String::new()),
        Kind::Sqlite => ("sqlite", "sqlite", sandbox.path("data/fenced.db")),
        Kind::Postgres => ("postgres", "postgres", "/postgres".into()),
        Kind::MySql => ("mysql", "mysql", "/fenced".into()),
        Kind::Redis => ("redis", "rediss", String::new()),
        Kind::Etcd => ("etcd", "etcds", String::new()),
        Kind::ZooKeeper => ("zk", "zks", String::new()),
        Kind::S3 => ("s3", "s3", format!("{BUCKET}/default")),
        Kind::File => ("file", "file", sandbox.path("data/default")),
    };
    let scheme = if options.tls == Tls::Off { plain } else { secure }.into();
    let mut link = Link { kind, scheme, login: None, hosts: vec![], path, params: BTreeMap::new() };
    if !kind.has_server() {
        ensure!(!options.login && options.tls == Tls::Off, "{kind} has neither login nor TLS");
        return Ok(link);
    }
    if kind == Kind::S3 {
        ensure!(options.tls == Tls::Off, "{kind} is not set up for TLS");
        // Always with keys: a client that has none asks the cloud's metadata address for some.
        let link = link.param("access_key_id", USER).param("secret_access_key", PASSWORD);
        return Ok(link.param("region", "us-east-1").via([address]));
    }
    if options.login || matches!(kind, Kind::Postgres | Kind::MySql) {
        link = link.login(USER, options.password());
    }
    if options.tls != Tls::Off {
        link = link.param("tls_ca", &certificates()?.ca);
    }
    if options.tls == Tls::Mutual {
        let files = certificates()?;
        link = link.param("tls_cert", &files.client_cert).param("tls_key", &files.client_key);
    }
    Ok(link.via([address]))
}
