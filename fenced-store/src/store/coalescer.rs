//! Lets concurrent claims share a round trip and a commit. Whatever gathers while one request is
//! out goes in the next, so a lone claim never waits for company.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use lock_core::runtime::Runtime;
use lock_core::{Name, Namespace};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{unanswered, within};
use crate::storage::{Move, Storage};
use crate::{Database, Fence, Result};

/// A request that takes longer may be on a dead connection, and later claims stop waiting for it.
const OVERTAKE_AFTER: Duration = Duration::from_millis(500);

pub(super) struct Coalescer<DB: Database> {
    storage: Arc<dyn Storage<DB>>,
    runtime: Arc<dyn Runtime>,
    /// `Some` while a task is sending.
    queue: Mutex<Option<VecDeque<Request>>>,
}

struct Request {
    namespace: Namespace,
    moves: Vec<Move>,
    reply: oneshot::Sender<Result<Vec<Fence>>>,
}

impl<DB: Database> Coalescer<DB> {
    pub fn new(storage: Arc<dyn Storage<DB>>, runtime: Arc<dyn Runtime>) -> Arc<Self> {
        Arc::new(Self { storage, runtime, queue: Mutex::default() })
    }

    /// Tries moves of different names without waiting for their fences, and returns the fences as
    /// they then stand.
    pub async fn advance(
        self: &Arc<Self>,
        namespace: &Namespace,
        moves: Vec<Move>,
    ) -> Result<Vec<Fence>> {
        let (reply, receiver) = oneshot::channel();
        let idle = {
            let mut queue = self.queue.lock();
            let idle = queue.is_none();
            let request = Request { namespace: namespace.clone(), moves, reply };
            queue.get_or_insert_default().push_back(request);
            idle
        };
        if idle {
            self.runtime.spawn(Box::pin(Sender(Some(self.clone())).run()));
        }
        receiver.await.unwrap_or_else(|_| Err(unanswered()))
    }

    /// The next requests: of one namespace, with each name once.
    fn take(&self) -> Option<(Namespace, Vec<Request>)> {
        let mut slot = self.queue.lock();
        let mut queue = slot.take()?;
        queue.retain(|request| !request.reply.is_closed());
        let namespace = queue.front()?.namespace.clone();
        let (mut batch, mut rest, mut names) = (Vec::new(), VecDeque::new(), HashSet::new());
        while let Some(request) = queue.pop_front() {
            let fits = request.namespace == namespace
                && names.len() + request.moves.len() <= Name::MAX_PER_CALL
                && !request.moves.iter().any(|step| names.contains(&step.name));
            if !fits {
                rest.push_back(request);
                continue;
            }
            if !queue.is_empty() {
                names.extend(request.moves.iter().map(|step| step.name.clone()));
            }
            batch.push(request);
        }
        *slot = Some(rest);
        Some((namespace, batch))
    }

    async fn send(self: Arc<Self>, namespace: Namespace, batch: Vec<Request>) {
        let mut moves: Vec<_> = batch.iter().flat_map(|request| request.moves.clone()).collect();
        moves.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let fences = within(&*self.runtime, self.storage.advance(&namespace, &moves, false)).await;
        let fence = |step: &Move| {
            let (fences, index) =
                (fences.as_ref(), moves.partition_point(|it| it.name < step.name));
            fences.map_err(Clone::clone)?.get(index).copied().ok_or_else(unanswered)
        };
        for request in batch {
            drop(request.reply.send(request.moves.iter().map(fence).collect()));
        }
    }
}

/// The sending task. If it is cut short it fails the queue, so that the next claim starts another.
struct Sender<DB: Database>(Option<Arc<Coalescer<DB>>>);

impl<DB: Database> Sender<DB> {
    async fn run(mut self) {
        while let Some(coalescer) = &self.0 {
            match coalescer.take() {
                Some((namespace, batch)) => {
                    let mut send = Box::pin(coalescer.clone().send(namespace, batch));
                    if coalescer.runtime.timeout(OVERTAKE_AFTER, &mut send).await.is_none() {
                        coalescer.runtime.spawn(send);
                    }
                }
                None => self.0 = None,
            }
        }
    }
}

impl<DB: Database> Drop for Sender<DB> {
    fn drop(&mut self) {
        if let Some(coalescer) = &self.0 {
            coalescer.queue.lock().take();
        }
    }
}
