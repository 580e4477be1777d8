//! The one path by which the books change: read, decide, write.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fenced_store::{Claim, ErrorKind, Handler, Result, Token, Transaction};
use serde::{Deserialize, Serialize};

use crate::Guard;
use crate::model::{Outcome, Pause, Request};
use crate::rules::{self, Books, Wanted};
use crate::tables::{Dialect, Records, Tables};

/// Works through a batch of requests, whichever locks each takes.
pub(crate) struct BatchHandler<DB: Dialect> {
    pub tables: Tables<DB>,
    pub guard: Guard,
    pub observer: Option<Arc<dyn Observer>>,
}

impl<DB: Dialect> Handler<DB> for BatchHandler<DB> {
    type Request = Request;
    type Reply = Outcome;

    const MIXED: bool = true;

    /// For rules this quick, one transaction does. A batch that is to be watched or paused reads
    /// first, as work does that computes or calls out, and then has none open for any length of time.
    async fn handle<'c>(
        &self,
        claim: &'c mut Claim<DB>,
        requests: &[Request],
    ) -> Result<(Transaction<'c, DB>, Vec<Outcome>)> {
        let wanted = Wanted::by(requests);
        let reads_first = self.observer.is_some()
            || self.guard == Guard::UnguardedRead
            || requests.iter().any(Request::pauses);
        if !reads_first {
            let mut tx = claim.begin().await?;
            let books = self.tables.read(&mut tx, &wanted).await?;
            let (changes, outcomes) = rules::decide(&books, requests, tx.tokens());
            self.tables.write(&mut tx, &changes).await?;
            return Ok((tx, outcomes));
        }

        // If a later holder gets in after this, the write is rejected, and no reply goes out without
        // that write.
        let tokens = claim.tokens().to_vec();
        let books = match self.guard {
            // Broken on purpose: after a failover, the pool can still reach the old primary.
            Guard::UnguardedRead => self.tables.find(&wanted).await?,
            _ => self.tables.read(&mut *claim.read().await?, &wanted).await?,
        };

        let at = |stage| Progress { stage, tokens: &tokens, requests, books: &books };
        self.report(at(Stage::Read)).await;
        let (changes, outcomes) = rules::decide(&books, requests, &tokens);
        pause(requests, |request| &request.pause_after_read).await;

        let mut tx = match claim.begin().await {
            Err(error) if error.kind() == ErrorKind::Stale => {
                metrics::counter!("inventory_stale_writes_total").increment(1);
                self.report(at(Stage::Rejected)).await;
                return Err(error);
            }
            begun => begun?,
        };
        self.tables.write(&mut tx, &changes).await?;
        self.report(at(Stage::Written)).await;
        pause(requests, |request| &request.pause_before_commit).await;
        Ok((tx, outcomes))
    }
}

impl<DB: Dialect> BatchHandler<DB> {
    async fn report(&self, progress: Progress<'_>) {
        if let Some(observer) = &self.observer {
            observer.observe(progress).await;
        }
    }
}

/// Waits out the longest pause that a request of the batch asks for.
async fn pause(requests: &[Request], which: fn(&Request) -> &Pause) {
    let longest = requests.iter().map(|request| which(request).take()).max();
    if let Some(length) = longest.filter(|length| *length > Duration::ZERO) {
        metrics::counter!("inventory_fault_pauses_total").increment(1);
        tokio::time::sleep(length).await;
    }
}

/// Follows batches as they run, for demonstrations.
#[async_trait]
pub trait Observer: Send + Sync + 'static {
    /// Called at each stage. The batch waits until it returns, and drops it if that takes too long.
    async fn observe(&self, progress: Progress<'_>);
}

/// Where one attempt at a batch stands.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What has just happened.
    pub stage: Stage,
    /// The tokens that it runs under.
    pub tokens: &'a [Token],
    /// Its requests.
    pub requests: &'a [Request],
    /// What it read.
    pub books: &'a Books,
}

/// A point in one attempt at a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// It has read, and has no transaction open.
    Read,
    /// The guard would not begin its write, because a successor has claimed.
    Rejected,
    /// It has written, and is yet to commit.
    Written,
}
