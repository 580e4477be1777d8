//! Following who holds a name, without a lease.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::Stream;
use futures_util::future::try_join_all;
use tokio::sync::{Notify, mpsc};

use super::LocksAdmin;
use super::status::granted;
use crate::backend::{Entry, Scope};
use crate::client::Client;
use crate::timeouts::MAX_OUTAGE_BACK_OFF;
use crate::{ErrorKind, GrantId, Name, Result};

/// The time between two looks where the server pushes no news, and where news may be lost.
const POLL: Duration = Duration::from_millis(50);
const POLL_BESIDE_NEWS: Duration = Duration::from_secs(1);

/// How long an outage has to last before it is reported.
const PATIENCE: Duration = Duration::from_secs(5);

/// How many changes wait for a slow reader. It misses those that come and go while so many do.
const BACKLOG: usize = 64;

/// A [`Stream`] of how something stands now, and then after each change.
///
/// It follows from the moment that it is made until it is dropped, and ends when the client is
/// closed. etcd and ZooKeeper push their changes, and other servers are asked every 50 ms. A state
/// that is over before it is looked at is skipped.
///
/// An error does not end it. It yields one when the server has been out of reach for 5 s, or at
/// once if waiting will not help, and the current state when it can see again.
#[must_use = "it does nothing but report"]
pub struct Changes<T>(mpsc::Receiver<Result<T>>);

pub(crate) enum Watched {
    /// A plain lock, with its labels.
    Election(Name),
    /// A name as any kind.
    Name(Name),
}

impl<T: Send + 'static> Changes<T> {
    /// `view` is called with the entries whenever their holders have changed.
    pub(crate) fn start(
        client: &Arc<Client>,
        watched: Result<Watched>,
        view: impl FnMut(Vec<Entry>) -> Result<T> + Send + 'static,
    ) -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let client = client.clone();
        client.runtime.clone().spawn(Box::pin(async move {
            let watched = match watched {
                Ok(watched) => watched,
                Err(error) => return drop(sender.send(Err(error)).await),
            };
            let (news, has_news) = Default::default();
            let follower = Follower { client: &client, watched, news, has_news };
            tokio::select! {
                biased;
                () = sender.closed() => {}
                () = client.closed.cancelled() => {}
                never = follower.listen() => match never {},
                never = follower.report(view, &sender) => match never {},
            }
        }));
        Self(receiver)
    }
}

impl<T> Changes<T> {
    /// Waits for the next item. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<T>> {
        self.0.recv().await
    }
}

impl<T> Stream for Changes<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        self.0.poll_recv(cx)
    }
}

impl<T> fmt::Debug for Changes<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").finish_non_exhaustive()
    }
}

struct Follower<'a> {
    client: &'a Arc<Client>,
    watched: Watched,
    news: Notify,
    has_news: AtomicBool,
}

/// What the reader was last told.
#[derive(PartialEq)]
enum Told {
    Nothing,
    Holders(Vec<GrantId>),
    Failure(ErrorKind),
}

impl Follower<'_> {
    async fn listen(&self) -> Infallible {
        let (Watched::Election(name) | Watched::Name(name)) = &self.watched;
        let scopes = match self.watched {
            Watched::Election(_) => &[Scope::Name(name)][..],
            Watched::Name(_) => &[Scope::Name(name), Scope::Parts(name)],
        };
        let changed = || {
            self.has_news.store(true, Relaxed);
            self.news.notify_one();
        };
        loop {
            let watches = scopes.iter().map(|scope| self.client.backend.watch(*scope, &changed));
            match try_join_all(watches.collect::<Vec<_>>()).await {
                Ok(_) => return std::future::pending().await,
                Err(error) => tracing::debug!(%error, "the watch ended"),
            }
            self.has_news.store(false, Relaxed);
            self.news.notify_one();
            self.client.runtime.sleep(POLL_BESIDE_NEWS).await;
        }
    }

    async fn report<T>(
        &self,
        mut view: impl FnMut(Vec<Entry>) -> Result<T>,
        reader: &mpsc::Sender<Result<T>>,
    ) -> Infallible {
        let runtime = &self.client.runtime;
        let (mut told, mut failing_since, mut failures) = (Told::Nothing, None, 0_u32);
        loop {
            let started = runtime.now();
            let (found, item) = match self.look().await {
                Ok(entries) => {
                    (failing_since, failures) = (None, 0);
                    let found = Told::Holders(granted(&entries).map(|it| it.grant).collect());
                    let item = (found != told).then(|| view(entries));
                    (found, item)
                }
                Err(error) => {
                    failures = failures.saturating_add(1);
                    let lasted =
                        runtime.now().saturating_sub(*failing_since.get_or_insert(started));
                    let is_due = lasted >= PATIENCE || !error.kind().is_transient();
                    let found = Told::Failure(error.kind());
                    let item = (is_due && found != told).then_some(Err(error));
                    (found, item)
                }
            };
            if let Some(item) = item {
                told = found;
                drop(reader.send(item).await);
            }
            if failures > 0 {
                runtime.back_off(failures.saturating_add(4), MAX_OUTAGE_BACK_OFF).await;
            } else {
                let pause = if self.has_news.load(Relaxed) { POLL_BESIDE_NEWS } else { POLL };
                runtime.timeout(pause, self.news.notified()).await;
            }
        }
    }

    async fn look(&self) -> Result<Vec<Entry>> {
        let admin = LocksAdmin { client: self.client };
        match &self.watched {
            Watched::Election(name) => {
                admin.require_labels().await?;
                admin.inspect(Scope::Name(name)).await
            }
            Watched::Name(name) => admin.inspect_as_any_kind(name).await,
        }
    }
}
