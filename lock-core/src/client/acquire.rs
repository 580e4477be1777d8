//! Taking locks: the order of names, waiting, deadlines, and starting over after a failure.

use std::sync::Arc;
use std::time::Duration;

use tracing::Instrument;

use super::grant::Grant;
use super::owned::{OwnedEntry, OwnedSet};
use super::request::silent;
use super::session::Session;
use super::settings::CallOptions;
use super::shared::{Client, closed};
use super::state::State;
use crate::backend::Action;
use crate::timeouts::{MAX_BACK_OFF, MAX_OUTAGE_BACK_OFF, REQUEST_TIMEOUT};
use crate::{Error, ErrorKind, Name, Result};

/// How long a call that does not wait rides out failures, such as a connection gone stale.
const TRY_RETRY_LIMIT: Duration = Duration::from_secs(1);

/// How long a call without a deadline rides out failures.
const RETRY_LIMIT: Duration = Duration::from_secs(5);

/// How long a call that waits for one name stays in the queues of the names after it.
const OUT_OF_ORDER: Duration = Duration::from_millis(50);

/// What to call when a name first turns out to be someone else's.
#[derive(Default)]
pub(crate) struct OnWait<'a>(Option<Box<dyn FnOnce() + Send + 'a>>);

impl<'a> OnWait<'a> {
    pub fn new(call: impl FnOnce() + Send + 'a) -> Self {
        Self(Some(Box::new(call)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    No,
    For(Duration),
    Forever,
}

impl Wait {
    pub fn at_most(timeout: Duration) -> Self {
        if timeout.is_zero() { Self::No } else { Self::For(timeout) }
    }

    pub fn less(self, spent: Duration) -> Self {
        match self {
            Self::For(timeout) => Self::at_most(timeout.saturating_sub(spent)),
            other => other,
        }
    }

    pub fn limit(self) -> Duration {
        match self {
            Self::No => Duration::ZERO,
            Self::For(timeout) => timeout,
            Self::Forever => Duration::MAX,
        }
    }
}

pub(crate) fn busy(names: &[Name], wait: Wait) -> Error {
    let what = match names {
        [name] => format!("the lock {name:?}"),
        _ => format!("one of {} locks", names.len()),
    };
    Error::new(
        ErrorKind::Busy,
        match wait {
            Wait::For(timeout) => format!("{what} was not granted within {timeout:?}"),
            _ => format!("{what} is held by someone else"),
        },
    )
}

impl Client {
    /// Takes `names`, which are sorted and distinct.
    pub async fn acquire(
        self: &Arc<Self>,
        names: &[Name],
        wait: Wait,
        options: &CallOptions,
        on_wait: OnWait<'_>,
    ) -> Result<Vec<Arc<Grant>>> {
        options.check()?;
        let started = self.runtime.now();
        let call =
            Call { client: self, names, wait, options, on_wait, contended: false, outage: None };
        let grants = call.run().instrument(tracing::debug_span!("lock.wait", ?names)).await;
        let outcome = grants.as_ref().map_or_else(|error| error.kind().as_str(), |_| "granted");
        metrics::histogram!("fenced_lock_wait_seconds", "outcome" => outcome)
            .record(self.runtime.now().saturating_sub(started));
        grants
    }
}

/// One caller's wait.
struct Call<'a, 'w> {
    client: &'a Arc<Client>,
    names: &'a [Name],
    wait: Wait,
    options: &'a CallOptions,
    on_wait: OnWait<'w>,
    /// Whether the server has ever said that someone else has a name.
    contended: bool,
    /// Since when every request has failed, and the latest error.
    outage: Option<(Duration, Error)>,
}

/// An entry that holds its lock, and its token number.
type Won = (OwnedEntry, i64);

impl Call<'_, '_> {
    async fn run(mut self) -> Result<Vec<Arc<Grant>>> {
        let client = self.client;
        let limit = if self.wait == Wait::No { REQUEST_TIMEOUT } else { self.wait.limit() };
        let won = match self.wait {
            Wait::Forever => self.retry().await?,
            _ => match client.runtime.timeout(limit, self.retry()).await {
                Some(won) => won?,
                None => return Err(self.timed_out(limit)),
            },
        };
        let max_hold = self.options.max_hold;
        won.into_iter().map(|(owned, number)| Grant::new(client, owned, number, max_hold)).collect()
    }

    fn timed_out(self, limit: Duration) -> Error {
        match self.outage {
            Some((_, error)) => cannot_take(error),
            None if !self.contended && limit >= TRY_RETRY_LIMIT => silent(limit),
            None => busy(self.names, self.wait),
        }
    }

    async fn retry(&mut self) -> Result<Vec<Won>> {
        let Client { runtime, closed: is_closed, .. } = &**self.client;
        let retry_limit = match self.wait {
            Wait::No => TRY_RETRY_LIMIT,
            Wait::For(timeout) => timeout,
            Wait::Forever => RETRY_LIMIT,
        };
        let mut failures = 0;
        loop {
            let error = match self.take_all().await {
                Ok(Some(won)) => return Ok(won),
                Ok(None) => return Err(busy(self.names, self.wait)),
                Err(_) if is_closed.is_cancelled() => return Err(closed()),
                Err(error) if error.kind().is_transient() => error,
                Err(error) => return Err(error),
            };
            let now = runtime.now();
            let since = self.outage.take().map(|(since, _)| since);
            failures = if since.is_some() { failures + 1 } else { 0 };
            let since = since.unwrap_or(now);
            if now.saturating_sub(since) >= retry_limit {
                return Err(cannot_take(error));
            }
            self.outage = Some((since, error));
            // A server that is full, or just back, gains nothing from being asked more often.
            let longest = (now.saturating_sub(since) / 20).clamp(MAX_BACK_OFF, MAX_OUTAGE_BACK_OFF);
            runtime.back_off(failures, longest).await;
        }
    }

    /// Takes every name on one lease. `None` means that a call that does not wait was refused.
    async fn take_all(&mut self) -> Result<Option<Vec<Won>>> {
        let session = self.client.session().await?;
        let mut set = OwnedSet { session: &session, entries: Vec::new() };
        set.entries.resize_with(self.names.len(), || None);
        let numbers = match self.wait {
            Wait::No => self.try_for_all(&session, &mut set.entries).await?,
            _ => self.queue_for_all(&session, &mut set.entries).await?,
        };
        if numbers.len() < self.names.len() {
            return Ok(None);
        }
        if !set.entries.iter().flatten().all(OwnedEntry::is_held) {
            return Err(lapsed());
        }
        Ok(Some(set.entries.drain(..).flatten().zip(numbers).collect()))
    }

    /// Joins every queue at once, and takes the grants in order.
    ///
    /// A has "a" and waits for "b", while B has "b" and waits for "a". That ends because B leaves
    /// the queues past the name that it waits for. It does so only after a while, since the usual
    /// reason to wait is one holder of the whole set, who then hands it over in one exchange.
    async fn queue_for_all(
        &mut self,
        session: &Arc<Session>,
        entries: &mut [Option<OwnedEntry>],
    ) -> Result<Vec<i64>> {
        let (mut numbers, mut has_waited) = (Vec::with_capacity(entries.len()), false);
        for at in 0..entries.len() {
            if entries[at].is_none() {
                self.create(session, entries, Action::Join);
            }
            let [Some(own), later @ ..] = &mut entries[at..] else { return Err(lapsed()) };
            let mut number = None;
            if !later.is_empty() {
                own.entry.until(|state| !matches!(state, State::Unsent | State::Sent)).await;
                if own.entry.state().waits() && !std::mem::replace(&mut has_waited, true) {
                    // These were free, so they are likely to be free later.
                    later.iter_mut().for_each(|it| drop(it.take_if(|it| it.is_held())));
                }
                number = session.runtime.timeout(OUT_OF_ORDER, self.wait_for(own, later)).await;
            }
            let number = match number {
                Some(number) => number,
                None => {
                    later.fill_with(|| None);
                    self.wait_for(own, &[]).await
                }
            };
            numbers.push(number?.ok_or_else(lapsed)?);
        }
        Ok(numbers)
    }

    /// Tries all the names together, and returns the numbers of those before the first refusal.
    async fn try_for_all(
        &mut self,
        session: &Arc<Session>,
        entries: &mut [Option<OwnedEntry>],
    ) -> Result<Vec<i64>> {
        self.create(session, entries, Action::Try);
        let mut numbers = Vec::with_capacity(entries.len());
        for owned in entries.iter().flatten() {
            let Some(number) = self.wait_for(owned, &[]).await? else { break };
            numbers.push(number);
        }
        Ok(numbers)
    }

    fn note_contention(&mut self) {
        (self.contended, self.outage) = (true, None);
        self.on_wait.0.take().into_iter().for_each(|call| call());
    }

    /// Makes the entries that are missing.
    fn create(&self, session: &Arc<Session>, entries: &mut [Option<OwnedEntry>], action: Action) {
        let new = |name| OwnedEntry::new(session, name, action, self.options.label.clone());
        session.together(entries.len(), || {
            for (entry, name) in entries.iter_mut().zip(self.names) {
                entry.get_or_insert_with(|| new(name));
            }
        });
    }

    /// Waits for an entry to be granted. `None` means that the server does not have it.
    /// Whenever it polls, it asks about the waiters among `later` too.
    async fn wait_for(
        &mut self,
        OwnedEntry { session, entry }: &OwnedEntry,
        later: &[Option<OwnedEntry>],
    ) -> Result<Option<i64>> {
        let number = loop {
            let (state, changed) = entry.watch();
            let recheck = match state {
                State::Unsent | State::Sent => None,
                State::Held(number) | State::Confirming(number) => break number,
                State::Waiting { recheck } => {
                    self.note_contention();
                    recheck
                }
                State::Abandoned | State::Releasing | State::Gone => {
                    if let Some(error) = entry.failure() {
                        return Err(error.clone());
                    }
                    if !session.is_live() {
                        return Err(lapsed());
                    }
                    self.note_contention();
                    return Ok(None);
                }
            };
            match recheck {
                None => changed.await,
                Some(recheck) => {
                    if session.runtime.timeout(recheck, changed).await.is_none() {
                        let later = later.iter().flatten().map(|owned| &owned.entry);
                        let waiters =
                            [entry].into_iter().chain(later).filter(|it| it.state().waits());
                        session.update(|table| waiters.for_each(|it| table.check(it.grant)));
                    }
                }
            }
        };
        Ok(Some(number))
    }
}

fn lapsed() -> Error {
    Error::unavailable("the lease or the entry was lost while waiting")
}

/// Whatever the last failure was, nothing is held, so it is neither stale nor of unknown outcome.
fn cannot_take(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Busy => error,
        _ => error.recast(ErrorKind::Unavailable, "cannot take the lock"),
    }
}
