//! Looking at, and repairing, a lock service from the outside.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::backend::{Record, Scope};
use crate::{Error, Holder, Locks, Name, Result, Token};

const TIMEOUT: Duration = Duration::from_secs(8);

/// Raising the issuer further would leave too few numbers for the grants to come.
const MAX_FLOOR: i64 = 1 << 62;

/// Who holds a lock and who waits for it. It contains no usable token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The lock.
    pub name: Name,
    /// The current grant, if any.
    pub holding: Option<Holding>,
    /// The waiters, next in line first. Unfair clients do not queue, so they do not show.
    pub waiters: Vec<Holder>,
}

/// The current grant of a lock.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holding {
    /// The process that holds it.
    pub holder: Holder,
    /// Its token number.
    pub number: i64,
    /// The time since it was granted; on etcd and ZooKeeper, since it was asked for.
    pub age: Duration,
}

impl Status {
    fn free(name: Name) -> Self {
        Self { name, holding: None, waiters: Vec::new() }
    }

    fn add(&mut self, Record { holds, number, holder, age, .. }: Record) {
        match number.filter(|_| holds) {
            Some(number) => self.holding = Some(Holding { holder, number, age }),
            None => self.waiters.push(holder),
        }
    }
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// As it should be.
    Ok,
    /// It works, but a fault would cost more than it has to.
    Warning,
    /// A promise does not hold until this is mended.
    Problem,
}

/// The result of one health check.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What was checked, such as `durability`.
    pub topic: &'static str,
    /// What was found.
    pub detail: String,
    /// How to mend it, unless it is fine.
    pub remedy: Option<String>,
}

impl Finding {
    /// A check that passed.
    pub fn ok(topic: &'static str, detail: impl Into<String>) -> Self {
        Self { severity: Severity::Ok, topic, detail: detail.into(), remedy: None }
    }

    /// A finding of [`Severity::Warning`].
    pub fn warning(topic: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, remedy: Some(fix.into()), ..Self::ok(topic, detail) }
    }

    /// A finding of [`Severity::Problem`].
    pub fn problem(topic: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Problem, ..Self::warning(topic, detail, fix) }
    }
}

/// Inspection and repair. Each request to the server is given 8 s. Cancelling one of these calls
/// leaves it done or not done, never half done.
impl Locks {
    /// The locks that are held or waited for and whose names start with `prefix`, in byte order.
    pub async fn list(&self, prefix: &str) -> Result<Vec<Status>> {
        let mut locks = BTreeMap::new();
        for record in self.inspect(Scope::Prefix(prefix)).await? {
            locks
                .entry(record.name.clone())
                .or_insert_with_key(|name| Status::free(name.clone()))
                .add(record);
        }
        Ok(locks.into_values().collect())
    }

    /// The state of one lock.
    pub async fn status(&self, name: impl AsRef<str>) -> Result<Status> {
        let mut status = Status::free(Name::new(name.as_ref())?);
        for record in self.inspect(Scope::Name(&status.name)).await? {
            status.add(record);
        }
        Ok(status)
    }

    /// Asks the server whether `token` holds its lock right now.
    pub async fn confirm(&self, token: &Token) -> Result<bool> {
        let current = self.current(token.name()).await?;
        Ok(token.namespace() == self.namespace()
            && current.is_some_and(|current| current.grant() == token.grant()))
    }

    /// Ends the current grant of `name`, and no later one. Returns its token, or `None` if the
    /// lock was free.
    ///
    /// The holder may go on writing until a successor claims. Revoke the token in the store to
    /// stop it at once.
    pub async fn break_lock(&self, name: impl AsRef<str>) -> Result<Option<Token>> {
        let Some(token) = self.current(&Name::new(name.as_ref())?).await? else { return Ok(None) };
        self.ask(self.client.backend.remove(token.name(), token.grant())).await?;
        Ok(Some(token))
    }

    /// How far the issuer has come: no token so far is above this number.
    pub async fn watermark(&self) -> Result<i64> {
        self.ask(self.client.backend.watermark()).await
    }

    /// A number below the token of every live holder, every waiter and every grant to come.
    pub async fn horizon(&self) -> Result<i64> {
        // In this order: an entry that the listing misses is younger than the watermark.
        let watermark = self.watermark().await?;
        let live = self.inspect(Scope::Prefix("")).await?;
        let numbers = live.iter().filter_map(|record| record.number);
        Ok(numbers.map(|number| number.saturating_sub(1)).fold(watermark, i64::min))
    }

    /// Makes every later token in the namespace higher than `floor`, which may be at most 2^62.
    /// It never lowers the issuer, and is safe to repeat and to run under load.
    pub async fn raise_above(&self, floor: i64) -> Result<()> {
        if floor > MAX_FLOOR {
            return Err(Error::invalid(format!("cannot raise tokens to {floor}, above 2^62")));
        }
        self.ask(self.client.backend.raise(floor.max(0))).await
    }

    /// Checks the TTL granted and the server's settings.
    pub async fn check(&self) -> Result<Vec<Finding>> {
        let (asked, granted) = (self.client.settings.ttl, self.ttl());
        let ttl = if asked.abs_diff(granted) < Duration::from_millis(1) {
            Finding::ok("ttl", format!("the server grants {granted:?}"))
        } else {
            let detail = format!("asked for {asked:?}, the server grants {granted:?}");
            Finding::warning("ttl", detail, "ask for that TTL, or change the server's limits")
        };
        Ok([vec![ttl], self.ask(self.client.backend.check()).await?].concat())
    }

    /// Closes this client and deletes its namespace from the server. Tokens may then start over,
    /// so it is for a namespace that is retired for good.
    pub async fn erase_namespace(self) -> Result<()> {
        self.close().await;
        self.ask(self.client.backend.erase()).await
    }

    async fn current(&self, name: &Name) -> Result<Option<Token>> {
        let records = self.inspect(Scope::Name(name)).await?;
        let holder = records.into_iter().find(|record| record.holds);
        let namespace = self.namespace().clone();
        holder
            .and_then(|record| {
                Some(Token::new(namespace, record.name, record.number?, record.grant))
            })
            .transpose()
    }

    async fn inspect(&self, scope: Scope<'_>) -> Result<Vec<Record>> {
        self.ask(self.client.backend.inspect(scope)).await
    }

    async fn ask<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        crate::client::within(&*self.client.runtime, TIMEOUT, request).await
    }
}
