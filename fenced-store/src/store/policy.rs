//! What to do when a fence is in use: wait, then evict, then give up.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::try_join_all;
use lock_core::Namespace;
use tokio::sync::Notify;

use super::{Store, only, within};
use crate::storage::{Access, Move, Open};
use crate::timeouts::{STEP_PATIENCE, STEP_TIMEOUT};
use crate::{Claim, Database, Error, ErrorKind, Fence, Result};

const EVICT_EVERY: Duration = Duration::from_millis(250);
const MAX_BACK_OFF: Duration = Duration::from_millis(100);

impl<DB: Database> Store<DB> {
    /// Tries a move until it is made or cannot be, and returns the fence.
    pub(crate) async fn settle(&self, namespace: &Namespace, step: &Move) -> Result<Fence> {
        let moves = std::slice::from_ref(step);
        let is_in_use = &AtomicBool::new(false);
        self.persist(namespace, moves, |retry| async move {
            // A retry queues for the fence alone, so that a busy old holder cannot starve it. That
            // takes a pooled connection, so while one does, the others poll together.
            let place = retry.then(|| self.queueing.try_acquire().ok()).flatten();
            let polls = is_in_use.swap(false, Relaxed) && place.is_none();
            let fence = only(match retry && !polls {
                true => self.storage.advance(namespace, moves, place.is_some()).await?,
                false => self.coalescer.advance(namespace, moves.to_vec()).await?,
            })?;
            is_in_use.store(true, Relaxed);
            Ok((fence == step.to || !fence.admits(step.to)).then_some(fence))
        })
        .await
    }

    /// Like [`settle`](Self::settle) for each, but the fences that are free take one request.
    pub(crate) async fn settle_all(
        &self,
        namespace: &Namespace,
        moves: &[Move],
    ) -> Result<Vec<Fence>> {
        let began = self.runtime.now();
        let first = match moves {
            [_] => Ok(Vec::new()),
            _ => within(&*self.runtime, self.coalescer.advance(namespace, moves.to_vec())).await,
        };
        let first = match first {
            Err(error) if self.runtime.now() >= began.saturating_add(STEP_TIMEOUT) => {
                return Err(error);
            }
            first => first.unwrap_or_default(),
        };
        let settle = async |(index, step): (usize, &Move)| match first.get(index) {
            Some(fence) if *fence == step.to => Ok(*fence),
            _ => self.settle(namespace, step).await,
        };
        try_join_all(moves.iter().enumerate().map(settle).collect::<Vec<_>>()).await
    }

    pub(crate) async fn enter(
        &self,
        claim: &Claim<DB>,
        access: Access<'_>,
    ) -> Result<Box<dyn Open<DB>>> {
        let at = if access.read_only { "read" } else { "begin" };
        self.persist(claim.namespace(), &claim.moves(), |_| async move {
            match self.storage.enter(access).await? {
                Some(open) => Ok(Some(Ok(open))),
                None => Ok(self.rejection(claim, at).await?.map(Err)),
            }
        })
        .await?
        .map_err(Error::from)
    }

    /// Repeats `attempt` while it is blocked (`None`) or fails in passing.
    ///
    /// The grace period starts when a fence is first seen to be in use: time spent waiting for a
    /// connection says nothing of the holder. Eviction then runs beside the attempts, because one
    /// may itself be stuck behind the transaction that has to go.
    async fn persist<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        namespace: &Namespace,
        moves: &[Move],
        attempt: impl Fn(bool) -> F,
    ) -> Result<T> {
        let seen_blocked = Notify::new();
        let attempts = async {
            let (mut since, mut was_blocked, mut failures) = (self.runtime.now(), false, 0);
            loop {
                let error = match within(&*self.runtime, attempt(failures > 0)).await {
                    Ok(Some(done)) => return Ok(done),
                    Ok(None) => blocked(moves),
                    Err(error) if error.kind() == ErrorKind::Stale => return Err(error),
                    Err(error) if error.kind().is_transient() => error,
                    Err(error) => return Err(error),
                };
                let is_blocked = error.kind() == ErrorKind::Busy;
                if is_blocked && !was_blocked {
                    was_blocked = true;
                    seen_blocked.notify_one();
                    // A store that cannot evict has done its waiting by now.
                    if self.storage.can_evict() {
                        since = self.runtime.now();
                    }
                }
                // The first attempt may have spanned a pause, which says nothing about the store.
                let deadline = since.saturating_add(self.evict_after).saturating_add(STEP_PATIENCE);
                if self.runtime.now() >= deadline && (failures > 0 || is_blocked) {
                    return Err(error);
                }
                self.runtime.back_off(failures, MAX_BACK_OFF).await;
                failures += 1;
            }
        };
        let eviction = async {
            seen_blocked.notified().await;
            self.evict(namespace, moves).await
        };
        tokio::select! {
            biased;
            done = attempts => done,
            impossible = eviction => Err(impossible),
        }
    }

    /// Evicts, again and again, from the end of the grace period. Returns only if it never can.
    async fn evict(&self, namespace: &Namespace, moves: &[Move]) -> Error {
        self.runtime.sleep(self.evict_after).await;
        loop {
            for step in moves {
                match self.storage.evict(namespace, step).await {
                    Ok(false) => {}
                    Ok(true) => {
                        metrics::counter!("fenced_evictions_total").increment(1);
                        tracing::warn!(name = ?step.name, "evicted a stale holder's transaction");
                    }
                    Err(error) if error.kind() == ErrorKind::Invalid => {
                        let name = &step.name;
                        return error.recast(
                            ErrorKind::Busy,
                            format_args!("cannot evict the transaction that blocks {name:?}"),
                        );
                    }
                    Err(error) => tracing::debug!(%error, "eviction failed"),
                }
            }
            self.runtime.sleep(EVICT_EVERY).await;
        }
    }
}

fn blocked(moves: &[Move]) -> Error {
    let names: Vec<_> = moves.iter().take(3).map(|step| &step.name).collect();
    Error::new(
        ErrorKind::Busy,
        format!(
            "the fence of {names:?} is locked by a transaction that is not a stale holder's, so it is not evicted (see `fencectl doctor`)"
        ),
    )
}
