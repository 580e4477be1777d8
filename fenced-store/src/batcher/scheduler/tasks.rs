//! What the scheduler is waiting for. All of it is polled in the scheduler's own task, so what it
//! starts together leaves in one request, and what is answered together is seen together.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{AbortHandle, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;

pub struct Tasks<T> {
    running: FuturesUnordered<BoxFuture<'static, Option<T>>>,
    events: Arc<Mutex<Vec<T>>>,
}

/// Dropping it stops the task.
pub struct Task(AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<T> Default for Tasks<T> {
    fn default() -> Self {
        Self { running: FuturesUnordered::new(), events: Arc::default() }
    }
}

impl<T: Send + 'static> Tasks<T> {
    pub fn start(&mut self, task: impl Future<Output = T> + Send + 'static) -> Task {
        let (task, handle) = abortable(task);
        self.running.push(task.map(Result::ok).boxed());
        Task(handle)
    }

    pub fn detach(&mut self, task: impl Future<Output = T> + Send + 'static) {
        self.running.push(task.map(Some).boxed());
    }

    /// Lets one of the tasks report `event` before it ends.
    pub fn reporter(&self, event: T) -> impl FnOnce() + Send + use<T> {
        let events = self.events.clone();
        move || events.lock().push(event)
    }

    /// All that has happened since the last call.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Vec<T> {
        while let Poll::Ready(Some(ended)) = self.running.poll_next_unpin(context) {
            self.events.lock().extend(ended);
        }
        std::mem::take(&mut self.events.lock())
    }
}
