//! Lets concurrent claims share a round trip and a commit. Whatever gathers while one request is
//! out goes in the next, so a lone claim never waits for company.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use lock_core::runtime::Runtime;
use lock_core::{Name, Namespace};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{unanswered, within};
use crate::storage::{Move, Storage};
use crate::{Database, Fence, Result};

/// Small enough for a reply to fit in a socket's buffers, so that a client that stops reading
/// cannot keep the statement from committing.
const MAX_BATCH: usize = 128;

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
    step: Move,
    reply: oneshot::Sender<Result<Fence>>,
}

impl<DB: Database> Coalescer<DB> {
    pub fn new(storage: Arc<dyn Storage<DB>>, runtime: Arc<dyn Runtime>) -> Arc<Self> {
        Arc::new(Self { storage, runtime, queue: Mutex::default() })
    }

    /// Tries one move without waiting for its fence, and returns the fence as it then stands.
    pub async fn advance(self: &Arc<Self>, namespace: &Namespace, step: &Move) -> Result<Fence> {
        let (reply, receiver) = oneshot::channel();
        let idle = {
            let mut queue = self.queue.lock();
            let idle = queue.is_none();
            let request = Request { namespace: namespace.clone(), step: step.clone(), reply };
            queue.get_or_insert_default().push_back(request);
            idle
        };
        if idle {
            self.runtime.spawn(Box::pin(Sender(Some(self.clone())).run()));
        }
        receiver.await.unwrap_or_else(|_| Err(unanswered()))
    }

    /// The next batch: one namespace, each name once, in byte order.
    fn take(&self) -> Option<(Namespace, BTreeMap<Name, Request>)> {
        let mut slot = self.queue.lock();
        let mut queue = slot.take()?;
        queue.retain(|request| !request.reply.is_closed());
        let namespace = queue.front()?.namespace.clone();
        let (mut batch, mut rest) = (BTreeMap::new(), VecDeque::new());
        for request in queue {
            let fits = batch.len() < MAX_BATCH && request.namespace == namespace;
            if fits && !batch.contains_key(&request.step.name) {
                batch.insert(request.step.name.clone(), request);
            } else {
                rest.push_back(request);
            }
        }
        *slot = Some(rest);
        Some((namespace, batch))
    }

    async fn send(self: Arc<Self>, namespace: Namespace, batch: BTreeMap<Name, Request>) {
        let (moves, replies): (Vec<_>, Vec<_>) =
            batch.into_values().map(|r| (r.step, r.reply)).unzip();
        match within(&*self.runtime, self.storage.advance(&namespace, &moves, false)).await {
            Ok(fences) => {
                replies.into_iter().zip(fences).for_each(|(to, fence)| drop(to.send(Ok(fence))))
            }
            Err(error) => replies.into_iter().for_each(|to| drop(to.send(Err(error.clone())))),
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
