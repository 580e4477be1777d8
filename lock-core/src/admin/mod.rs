//! Inspection and repair, apart from the calls that take locks.

mod changes;
mod finding;
mod shorthand;
mod status;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::changes::Changes;
pub(crate) use self::changes::Watched;
pub use self::finding::{Finding, Severity};
pub use self::status::{Holding, Status};
use crate::backend::{Entry, Scope, until_silent};
use crate::client::Client;
use crate::timeouts::CALL_TIMEOUT;
use crate::{Error, Kind, Name, Result, Token};

/// Raising the issuer further would leave too few numbers for the grants to come.
const MAX_FLOOR: i64 = 1 << 62;

/// Inspection and repair of a lock service. [`Locks::admin`](crate::Locks::admin) makes one.
///
/// A call fails once the server has been silent for 8 s, and a long listing takes the time that it
/// needs. Cancelling one of these calls leaves it done or not done, never half done.
///
/// None needs a lease. [`list`](Self::list), [`status`](Self::status) and [`check`](Self::check)
/// only read, so on a [lazy](crate::Builder::lazy) client they work while the server is full.
#[derive(Clone, Copy)]
pub struct LocksAdmin<'a> {
    pub(crate) client: &'a Arc<Client>,
}

impl LocksAdmin<'_> {
    /// The locks, semaphores and read-write locks that are held or waited for and whose names start
    /// with `prefix`, in byte order.
    pub async fn list(self, prefix: &str) -> Result<Vec<Status>> {
        let mut found = Status::of_all(&self.inspect(Scope::Prefix(prefix)).await?);
        found.retain(|status| status.name.starts_with(prefix));
        Ok(found)
    }

    /// The state of one name. If it is in use as several kinds, that of the first.
    pub async fn status(self, name: impl AsRef<str>) -> Result<Status> {
        let name = Name::picked(name.as_ref())?;
        let mut found = Status::of_all(&self.inspect(Scope::Name(&name)).await?);
        if found.is_empty() {
            found = Status::of_all(&self.inspect_parts(&name).await?);
        }
        Ok(found.into_iter().next().unwrap_or(Status::free(name)))
    }

    /// The state of one name, once for each [`Kind`] that it is in use as.
    pub async fn uses(self, name: impl AsRef<str>) -> Result<Vec<Status>> {
        Ok(Status::of_all(&self.inspect_as_any_kind(&Name::picked(name.as_ref())?).await?))
    }

    /// The [`uses`](Self::uses) of one name as any kind but this. For a plain lock that takes one
    /// request, and not two.
    pub async fn other_uses(self, name: impl AsRef<str>, kind: Kind) -> Result<Vec<Status>> {
        let mut uses = match kind {
            Kind::Lock => Status::of_all(&self.inspect_parts(&Name::picked(name.as_ref())?).await?),
            _ => self.uses(name).await?,
        };
        uses.retain(|status| status.kind != kind);
        Ok(uses)
    }

    /// The [`uses`](Self::uses) of one name now, and after each change of holder.
    pub fn watch(self, name: impl AsRef<str>) -> Changes<Vec<Status>> {
        let watched = Name::picked(name.as_ref()).map(Watched::Name);
        Changes::start(self.client, watched, |entries| Ok(Status::of_all(&entries)))
    }

    /// Ends the current grants of `name`, and no later one: that of a lock, and all of a semaphore
    /// or a read-write lock. Returns the first one's token, or `None` if there was none. If it
    /// fails or is cancelled, some may be left.
    ///
    /// A holder may go on writing until a successor claims. Revoke its token in the store to
    /// stop it at once.
    pub async fn break_lock(self, name: impl AsRef<str>) -> Result<Option<Token>> {
        let tokens = self.grants(name).await?;
        for token in &tokens {
            self.break_grant(token).await?;
        }
        Ok(tokens.into_iter().next())
    }

    /// The tokens of the current grants of `name`, as any kind. Whoever has them can write as
    /// their holders.
    pub async fn grants(self, name: impl AsRef<str>) -> Result<Vec<Token>> {
        let entries = self.inspect_as_any_kind(&Name::picked(name.as_ref())?).await?;
        status::granted(&entries).filter_map(|entry| self.token_of(entry)).collect()
    }

    /// Ends one grant, if it is not over yet.
    pub async fn break_grant(self, token: &Token) -> Result<()> {
        self.ask(self.client.backend.remove(token.name(), token.grant())).await.map(drop)
    }

    /// How far the issuer has come: no token so far is above this number.
    pub async fn watermark(self) -> Result<i64> {
        self.ask(self.client.backend.watermark()).await
    }

    /// A number below the token of every live holder, every waiter and every grant to come.
    pub async fn horizon(self) -> Result<i64> {
        // In this order. Otherwise: the listing is empty, A is granted 8, the watermark reads 8,
        // and the horizon is not below A's token.
        let watermark = self.watermark().await?;
        let live = self.inspect(Scope::Prefix("")).await?;
        let numbers = live.iter().filter_map(|entry| entry.number);
        Ok(numbers.map(|number| number.saturating_sub(1)).fold(watermark, i64::min))
    }

    /// Where the issuer stands, read even from a server that is full. It is for reports: unlike the
    /// [`watermark`](Self::watermark) it writes nothing, and promises nothing of later grants.
    pub async fn position(self) -> Result<i64> {
        self.ask(self.client.backend.position()).await
    }

    /// Makes every later token in the namespace higher than `floor`, which may be at most 2^62.
    /// It never lowers the issuer, and is safe to repeat and to run under load.
    pub async fn raise_above(self, floor: i64) -> Result<()> {
        if floor > MAX_FLOOR {
            return Err(Error::invalid(format!("cannot raise tokens to {floor}, above 2^62")));
        }
        self.ask(self.client.backend.raise(floor.max(0))).await
    }

    /// Checks the server's settings, and the TTL granted if the client has had a lease.
    pub async fn check(self) -> Result<Vec<Finding>> {
        let asked = self.client.settings.ttl;
        let ttl = self.client.granted_ttl().map(|granted| {
            if asked.abs_diff(granted) < Duration::from_millis(1) {
                return Finding::ok("ttl", format!("the server grants {granted:?}"));
            }
            let detail = format!("asked for {asked:?}, the server grants {granted:?}");
            Finding::warning("ttl", detail, "ask for that TTL, or change the server's limits")
        });
        Ok(ttl.into_iter().chain(self.ask(self.client.backend.check()).await?).collect())
    }

    /// Closes the client and deletes its namespace from the server. Tokens may then start over,
    /// so it is for a namespace that is retired for good.
    pub async fn erase_namespace(self) -> Result<()> {
        self.client.close().await;
        self.ask(self.client.backend.erase()).await
    }

    pub(crate) async fn current(self, name: &Name) -> Result<Option<Token>> {
        let entries = self.inspect(Scope::Name(name)).await?;
        entries.iter().find(|entry| entry.holds).and_then(|it| self.token_of(it)).transpose()
    }

    fn token_of(self, entry: &Entry) -> Option<Result<Token>> {
        let namespace = self.client.settings.namespace.clone();
        Some(Token::new(namespace, entry.name.clone(), entry.number?, entry.grant))
    }

    pub(crate) async fn inspect(self, scope: Scope<'_>) -> Result<Vec<Entry>> {
        self.ask(self.client.backend.inspect(scope)).await
    }

    /// The entries of the semaphore and the read-write lock of this name.
    pub(crate) async fn inspect_parts(self, name: &Name) -> Result<Vec<Entry>> {
        let mut entries = self.inspect(Scope::Parts(name)).await?;
        entries.retain(|entry| Scope::Parts(name).covers(&entry.name));
        Ok(entries)
    }

    async fn inspect_as_any_kind(self, name: &Name) -> Result<Vec<Entry>> {
        let mut entries = self.inspect(Scope::Name(name)).await?;
        entries.extend(self.inspect_parts(name).await?);
        Ok(entries)
    }

    pub(crate) async fn require_labels(self) -> Result<()> {
        self.ask(self.client.backend.require_labels()).await
    }

    async fn ask<T>(self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = until_silent(&*self.client.runtime, CALL_TIMEOUT, request).await;
        answer.map_err(|error| self.client.explain(error))
    }
}

impl fmt::Debug for LocksAdmin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = &self.client.settings.namespace;
        f.debug_struct("LocksAdmin").field("namespace", namespace).finish_non_exhaustive()
    }
}
