use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::client::{CallOptions, Client, OnWait, Wait};
use crate::recipes::part::Part;
use crate::runtime::Runtime;
use crate::{Builder, Guard, GuardSet, LocksAdmin, Name, Namespace, Owner, Result, Source, Token};

/// A client of one lock service. Make one per process and clone it freely: clones share one lease,
/// and still exclude each other.
///
/// # Settings for one call
///
/// [`max_hold`](Self::max_hold) and [`label`](Self::label) each return a clone that differs in that
/// setting. It shares the lease, and costs no request.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> lock_core::Result<()> {
/// # let locks = lock_core::Locks::connect("memory://").await?;
/// let minute = std::time::Duration::from_secs(60);
/// let guard = locks.max_hold(minute).label("nightly export").lock("export").await?;
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// Dropping the future of any method that takes a lock withdraws the attempt and leaves nothing
/// on the server.
///
/// # Errors
///
/// Taking a lock fails with [`Invalid`](crate::ErrorKind::Invalid) for a bad name or setting,
/// [`Busy`](crate::ErrorKind::Busy) when someone else has it and the wait is over, and
/// [`Unavailable`](crate::ErrorKind::Unavailable) when the service cannot be reached.
#[derive(Clone)]
pub struct Locks {
    pub(crate) client: Arc<Client>,
    pub(crate) options: CallOptions,
}

impl Locks {
    /// Connects to a URL, or through your own pool or client, with the default settings.
    pub async fn connect(source: impl Source) -> Result<Self> {
        Self::builder().connect(source).await
    }

    /// Starts configuring a client.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A clone whose grants end after `max_hold`, or have no limit with `None`; see
    /// [`Builder::max_hold`]. Zero makes its calls fail as [`Invalid`](crate::ErrorKind::Invalid).
    #[must_use]
    pub fn max_hold(&self, max_hold: impl Into<Option<Duration>>) -> Self {
        self.with(CallOptions { max_hold: max_hold.into(), ..self.options.clone() })
    }

    /// A clone whose calls queue, like all others; see [`Builder::fair`].
    #[must_use]
    pub fn fair(&self, _fair: bool) -> Self {
        self.clone()
    }

    /// A clone whose grants and waiters show `label` in place of the client's; see
    /// [`Builder::label`]. Over 256 bytes makes its calls fail as
    /// [`Invalid`](crate::ErrorKind::Invalid).
    #[must_use]
    pub fn label(&self, label: impl AsRef<str>) -> Self {
        self.with(CallOptions { label: Some(label.as_ref().into()), ..self.options })
    }

    /// Waits for `name`, however long others hold it.
    ///
    /// A waiter whose lease lapses joins the queue again. It gives up once it has no place in the
    /// queue and the service has failed for 5 s on end. To wait out any outage, give
    /// [`lock_timeout`](Self::lock_timeout) `Duration::MAX`.
    pub async fn lock(&self, name: impl AsRef<str>) -> Result<Guard> {
        self.acquire([name], Wait::Forever).await.map(Guard)
    }

    /// Like [`lock`](Self::lock), and calls `on_wait` once if the server says that it has to wait.
    pub async fn lock_noting_wait(
        &self,
        name: &Name,
        on_wait: impl FnOnce() + Send,
    ) -> Result<Guard> {
        Part::refuse(name)?;
        let (names, on_wait) = (std::slice::from_ref(name), OnWait::new(on_wait));
        let grants = self.client.acquire(names, Wait::Forever, &self.options, on_wait).await?;
        Ok(Guard(GuardSet::new(grants)))
    }

    /// Takes `name` if no one holds it or waits for it.
    pub async fn try_lock(&self, name: impl AsRef<str>) -> Result<Guard> {
        self.acquire([name], Wait::No).await.map(Guard)
    }

    /// Waits at most `timeout` for `name`, through outages too. A zero timeout means
    /// [`try_lock`](Self::try_lock), and `Duration::MAX` no limit.
    pub async fn lock_timeout(&self, name: impl AsRef<str>, timeout: Duration) -> Result<Guard> {
        self.acquire([name], Wait::at_most(timeout)).await.map(Guard)
    }

    /// Waits for all of `names`. A repeated name counts once.
    ///
    /// It joins all their queues together, so a set that others hold takes a few round trips. While
    /// it waits for one name it keeps those before it in byte order, and any after it for 50 ms at
    /// most. So calls cannot deadlock each other.
    pub fn lock_all(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> impl Future<Output = Result<GuardSet>> + Send {
        self.acquire(names, Wait::Forever)
    }

    /// Takes all of `names` if all are free, and otherwise none.
    pub fn try_lock_all(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> impl Future<Output = Result<GuardSet>> + Send {
        self.acquire(names, Wait::No)
    }

    /// Waits at most `timeout` for all of `names`, and otherwise takes none.
    pub fn lock_all_timeout(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        timeout: Duration,
    ) -> impl Future<Output = Result<GuardSet>> + Send {
        self.acquire(names, Wait::at_most(timeout))
    }

    /// A new identity that may take a lock that it already holds. It keeps this handle's settings.
    pub fn owner(&self) -> Owner {
        Owner::new(self.client.clone(), self.options.clone())
    }

    /// Asks the server whether `token` holds its lock right now, and gives it 8 s to answer.
    /// Cancel-safe.
    pub async fn confirm(&self, token: &Token) -> Result<bool> {
        let current = self.admin().current(token.name()).await?;
        Ok(token.namespace() == self.namespace()
            && current.is_some_and(|current| current.grant() == token.grant()))
    }

    /// Inspection and repair.
    pub fn admin(&self) -> LocksAdmin<'_> {
        LocksAdmin { client: &self.client }
    }

    /// Releases every lock of this client and its clones, and fails their waiting and later calls.
    ///
    /// Call it before the process exits: dropped guards release in the background, which an
    /// exiting runtime cuts short, and others would then wait out the TTL. If the future is
    /// dropped, closing goes on in the background.
    pub async fn close(&self) {
        self.client.close().await;
    }

    /// Whether [`close`](Self::close) has been called on this client or a clone.
    pub fn is_closed(&self) -> bool {
        self.client.closed.is_cancelled()
    }

    /// The namespace of this client's locks and tokens.
    pub fn namespace(&self) -> &Namespace {
        &self.client.settings.namespace
    }

    /// The TTL that the server granted for the latest lease, or before the first the one asked for.
    pub fn ttl(&self) -> Duration {
        self.client.granted_ttl().unwrap_or(self.client.settings.ttl)
    }

    /// The runtime that this client runs on.
    pub fn runtime(&self) -> &Arc<dyn Runtime> {
        &self.client.runtime
    }

    fn with(&self, options: CallOptions) -> Self {
        Self { client: self.client.clone(), options }
    }

    fn acquire(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        wait: Wait,
    ) -> impl Future<Output = Result<GuardSet>> + Send {
        let names = Name::sorted(names);
        async move { self.take(&names?, wait).await }
    }

    /// Takes `names`, which are sorted and distinct.
    pub(crate) async fn take(&self, names: &[Name], wait: Wait) -> Result<GuardSet> {
        self.client.acquire(names, wait, &self.options, OnWait::default()).await.map(GuardSet::new)
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locks").field("namespace", self.namespace()).finish_non_exhaustive()
    }
}
