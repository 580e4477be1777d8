//! From the start of `run` to a claimed lock, through outages and on servers short of connections.

use std::collections::HashSet;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use fenced_store::{AnyDb, Claim, Fenced, Job, Store};
use futures_util::future::try_join_all;
use lock_core::url::Scheme;
use lock_core::{Error, ErrorKind, Locks, Result, Url};
use tokio::time::{Instant, sleep, timeout};

use super::demand::{Demand, Guards};
use super::queue;
use crate::connect::{self, Service};
use crate::output;

/// How long a holder keeps the others waiting for a store that it cannot reach. Then it gives up
/// the lock, and its connection too, which may be the one that the next holder needs.
const CLAIM_PATIENCE: Duration = Duration::from_secs(10);

/// The pauses between attempts, before jitter doubles them at most. Hundreds may be making them.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// Whoever a server short of connections turns away stays away this many times as long as that
/// took, but no longer than it has waited so far. Otherwise: attempts slow the server, overlap, and
/// fill it by themselves.
const ABSENCE: u32 = 20;
const LONGEST_ABSENCE: Duration = Duration::from_secs(30);

/// How long a newcomer at first waits for a Postgres store, whose pool waits out a full server.
/// Otherwise: newcomers fill the server with the connections they have, and all wait for one more.
const STORE_PATIENCE: Duration = Duration::from_secs(1);

/// How long the store gets to answer when the wait is over, or was never wanted.
const LAST_TRY: Duration = Duration::from_secs(10);

pub struct Holding {
    pub locks: Locks,
    pub guards: Guards,
    /// One for each store.
    pub claims: Vec<Claim<AnyDb>>,
}

pub struct Waiter<'a> {
    pub service: &'a Service,
    pub settings: lock_core::Builder,
    pub stores: &'a [Url],
    pub demand: &'a Demand,
    pub job: Option<&'a Job>,
    /// When to give up, if ever.
    pub deadline: Option<Instant>,
}

/// The first keeps the job's record.
type Stores = Vec<Store<AnyDb>>;

/// An attempt that did not end in a claim.
enum Setback {
    /// It may pass, and is worth a line on standard error.
    Fault(Error),
    /// This process has made way for others, on a server that is short of connections.
    Crowded(Error),
    Final(Error),
}

/// What one attempt leaves to the next.
struct Progress {
    /// Whether the job's record has been looked for.
    has_looked: bool,
    /// It doubles, since the store may just be slow.
    store_patience: Duration,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        if error.kind().is_transient() { Self::Fault(error) } else { Self::Final(error) }
    }
}

impl Waiter<'_> {
    /// `None` means that the job has been done. However this ends, `client` is left to be closed.
    pub async fn acquire(&self, client: &mut Option<Locks>) -> Result<Option<Holding>> {
        let mut pauses = pauses(SHORTEST_PAUSE, LONGEST_PAUSE).build();
        let began = Instant::now();
        let mut told = HashSet::new();
        let mut progress =
            Progress { has_looked: self.job.is_none(), store_patience: STORE_PATIENCE };
        loop {
            let (started, mut absence) = (Instant::now(), Duration::ZERO);
            let attempt = match self.approach(client, &mut progress).await {
                Ok(Some((locks, stores))) => self.take(locks, stores).await,
                Ok(None) => Ok(None),
                Err(setback) => {
                    if self.service.has_few_connections() {
                        let longest = LONGEST_ABSENCE.min(began.elapsed());
                        absence = longest.min(started.elapsed() * ABSENCE);
                    }
                    Err(setback)
                }
            };
            let (error, is_fault) = match attempt {
                Ok(holding) => return Ok(holding),
                Err(Setback::Final(error)) => return Err(error),
                Err(Setback::Fault(error)) => (error, true),
                Err(Setback::Crowded(error)) => (error, false),
            };
            if self.time_left() == Some(Duration::ZERO) {
                return Err(error);
            }
            if told.insert(error.to_string()) {
                let line = format!("waiting to try again: {error}");
                if is_fault { output::note(line) } else { output::tell_terminal(line) }
            }
            if let Some(locks) = client.take() {
                connect::close(&locks).await;
            }
            let pause = pauses.next().unwrap_or(LONGEST_PAUSE).max(absence);
            sleep(self.time_left().map_or(pause, |left| left.min(pause))).await;
        }
    }

    /// In whole milliseconds, as a message may show it.
    fn time_left(&self) -> Option<Duration> {
        let left = self.deadline? - Instant::now();
        Some(Duration::new(left.as_secs(), left.subsec_millis() * 1_000_000))
    }

    /// Connects to all the servers.
    async fn approach<'c>(
        &self,
        client: &'c mut Option<Locks>,
        progress: &mut Progress,
    ) -> Result<Option<(&'c Locks, Stores)>, Setback> {
        // Whoever is turned away takes no lease.
        let is_scarce = self.service.has_few_connections();
        let locks =
            client.insert(self.service.connect(self.settings.clone().lazy(is_scarce)).await?);
        self.demand.refuse_other_kinds(locks).await?;
        let is_crowded = is_scarce && queue::is_crowded(locks, self.demand).await?;
        if is_crowded && progress.has_looked {
            return Err(self.crowded());
        }

        let is_postgres = self.stores.iter().any(|url| url.scheme() == Scheme::Postgres);
        let patience = progress.store_patience;
        let can_return = is_postgres && self.time_left().is_none_or(|left| left > patience);
        let last_try = self.time_left().map_or(Duration::MAX, |left| left.max(LAST_TRY));
        let limit = if can_return { patience } else { last_try };
        let Ok(stores) = timeout(limit, self.open_stores_unless_done()).await else {
            progress.store_patience = patience.saturating_mul(2);
            return Err(Setback::Crowded(Error::unavailable("the store is slow to answer")));
        };
        let Some(stores) = stores? else { return Ok(None) };
        progress.has_looked = true;
        if is_crowded { Err(self.crowded()) } else { Ok(Some((locks, stores))) }
    }

    fn crowded(&self) -> Setback {
        Setback::Crowded(queue::crowded(&self.demand.name))
    }

    /// A job that is done need not queue behind one with another key.
    async fn open_stores_unless_done(&self) -> Result<Option<Stores>> {
        let stores = self.open_stores().await?;
        match self.job.zip(stores.first()) {
            Some((job, first)) if job.is_done_in(first).await? => Ok(None),
            _ => Ok(Some(stores)),
        }
    }

    /// Locks and claims.
    async fn take(&self, locks: &Locks, stores: Stores) -> Result<Option<Holding>, Setback> {
        let (guards, stores) = match self.demand.take(locks, Some(Duration::ZERO)).await {
            Err(error) if error.kind() == ErrorKind::Busy => {
                let wait = self.time_left();
                if wait == Some(Duration::ZERO) {
                    return Err(Setback::Final(error));
                }
                // The wait may be long, and a store's connection is of no use until it is over.
                drop(stores);
                let may_leave = self.service.has_few_connections();
                let guards = queue::wait(locks, self.demand, wait, may_leave).await;
                (guards.ok_or_else(|| self.crowded())??, None)
            }
            guards => (guards?, Some(stores)),
        };
        // Two jobs of different kinds that start together have both seen the name unused.
        self.demand.refuse_other_kinds(locks).await?;

        let granted = Instant::now();
        // Who blocks a fence and cannot be evicted may never leave, so that takes a stated wait.
        let may_pass = |error: &Error| match error.kind() {
            ErrorKind::Busy => self.deadline.is_some(),
            kind => kind == ErrorKind::Unavailable,
        };
        let has_time = || granted.elapsed() < CLAIM_PATIENCE && guards.is_held();
        let claimed = (|| self.claim(locks, &guards, stores.clone()))
            .retry(pauses(SHORTEST_PAUSE / 10, SHORTEST_PAUSE))
            .when(|error| may_pass(error) && has_time() && self.time_left() != Some(Duration::ZERO))
            .await;
        match claimed {
            Ok(all) => Ok(all.map(|claims| Holding { locks: locks.clone(), guards, claims })),
            Err(error) if may_pass(&error) => Err(Setback::Fault(error)),
            Err(error) => Err(Setback::Final(error)),
        }
    }

    async fn open_stores(&self) -> Result<Stores> {
        try_join_all(self.stores.iter().map(connect::job_store)).await
    }

    /// `None` means that the job has been done.
    async fn claim(
        &self,
        locks: &Locks,
        guards: &Guards,
        stores: Option<Stores>,
    ) -> Result<Option<Vec<Claim<AnyDb>>>> {
        let stores = match stores {
            Some(stores) => stores,
            None => self.open_stores().await?,
        };
        let tokens = guards.tokens();
        let claim_in = async |store: Store<AnyDb>| {
            let claim = Fenced::new(locks.clone(), store.clone()).claim(&tokens).await?;
            // No other kind was in use when this job was granted, but a paused holder may be left.
            // A job that has been paused itself must not shut its successor out.
            for (name, kind) in self.demand.names().filter(|_| guards.is_held()) {
                store.admin().revoke_other_kinds(locks.namespace(), name, kind).await?;
            }
            Ok::<_, Error>(claim)
        };
        let mut claims = try_join_all(stores.into_iter().map(claim_in)).await?;
        // The pool may lead to a server that has not seen the last holder's record.
        if let Some((job, first)) = self.job.zip(claims.first_mut())
            && job.is_done_under(first).await?
        {
            return Ok(None);
        }
        Ok(Some(claims))
    }
}

/// Growing pauses with jitter, without end.
pub fn pauses(shortest: Duration, longest: Duration) -> ExponentialBuilder {
    let pauses = ExponentialBuilder::new().with_jitter().without_max_times();
    pauses.with_min_delay(shortest).with_max_delay(longest)
}
