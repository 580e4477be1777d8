//! Finds out which grants others are waiting for.
//!
//! The server is asked only while some holder wants to know, and about all of them in one request.
//! So a waiter has nothing to send, and one from an older release is noticed like any other.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::entry::Entry;
use super::session::Session;
use crate::backend::{Backend, Lease, LeaseError, LeaseResult, Scope};
use crate::timeouts::REQUEST_TIMEOUT;
use crate::{GrantId, Name};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const PAUSE_PER_GRANT: Duration = Duration::from_micros(40);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Inquiries {
    open: Mutex<Vec<Inquiry>>,
    added: Notify,
}

struct Inquiry {
    entry: Arc<Entry>,
    since: Duration,
    tell: oneshot::Sender<()>,
}

impl Inquiries {
    /// Completes when someone waits behind `entry`, and never if its grant is over first.
    pub async fn ask(&self, entry: Arc<Entry>, now: Duration) {
        let (tell, told) = oneshot::channel();
        self.open.lock().push(Inquiry { entry, since: now, tell });
        self.added.notify_one();
        if told.await.is_err() {
            std::future::pending().await
        }
    }

    /// When the newest of those that still matter was made.
    fn newest(&self) -> Option<Duration> {
        let mut open = self.open.lock();
        open.retain(|inquiry| !inquiry.tell.is_closed() && inquiry.entry.state().holds());
        open.last().map(|inquiry| inquiry.since)
    }

    fn grants(&self) -> Vec<(Name, GrantId)> {
        let (open, mut seen) = (self.open.lock(), HashSet::new());
        let entries = open.iter().filter(|it| !it.tell.is_closed()).map(|it| &it.entry);
        entries.filter(|it| seen.insert(it.grant)).map(|it| (it.name.clone(), it.grant)).collect()
    }

    fn answer(&self, wanted: Vec<GrantId>) {
        let wanted: HashSet<_> = wanted.into_iter().collect();
        for inquiry in self.open.lock().extract_if(.., |it| wanted.contains(&it.entry.grant)) {
            _ = inquiry.tell.send(());
        }
    }
}

/// Returns when the server says that the lease is gone.
pub(super) async fn run(session: &Session, backend: &dyn Backend, lease: &dyn Lease) {
    let Session { runtime, inquiries, .. } = session;
    let mut rest = SHORTEST_PAUSE;
    loop {
        match inquiries.newest() {
            None => inquiries.added.notified().await,
            // The longer no one has come, the less a few milliseconds matter to whoever does.
            Some(since) => {
                let pause = (runtime.now().saturating_sub(since) / 32).min(LONGEST_PAUSE);
                if pause > rest {
                    runtime.timeout(pause - rest, inquiries.added.notified()).await;
                }
            }
        }
        runtime.sleep(rest).await;
        let (held, asked) = (inquiries.grants(), runtime.now());
        if held.is_empty() {
            continue;
        }
        rest = match session.ask(REQUEST_TIMEOUT, wanted(backend, lease, &held)).await {
            Ok(wanted) => {
                inquiries.answer(wanted);
                // However many grants there are, both sides have most of their time for other work.
                let cost = runtime.now().saturating_sub(asked) * 4;
                let count = u32::try_from(held.len()).unwrap_or(u32::MAX);
                cost.max(PAUSE_PER_GRANT.saturating_mul(count)).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
            }
            Err(LeaseError::Gone(_)) => return,
            Err(error) => {
                tracing::debug!(%error, "could not ask who is waiting");
                LONGEST_PAUSE
            }
        };
    }
}

async fn wanted(
    backend: &dyn Backend,
    lease: &dyn Lease,
    held: &[(Name, GrantId)],
) -> LeaseResult<Vec<GrantId>> {
    if let Some(wanted) = lease.wanted(held).await? {
        return Ok(wanted);
    }
    let queues = held.iter().map(|(name, _)| backend.inspect(Scope::Name(name)));
    let queues = try_join_all(queues.collect::<Vec<_>>()).await?;
    let longer = held.iter().zip(queues).filter(|(_, queue)| queue.len() > 1);
    Ok(longer.map(|((_, grant), _)| *grant).collect())
}
