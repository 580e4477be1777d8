//! One queue per set of names. A queue exists for exactly as long as its runner does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lock_core::Name;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(super) struct Queues<T> {
    queues: Mutex<BTreeMap<Arc<[Name]>, Queue<T>>>,
    arrivals: AtomicU64,
}

struct Queue<T> {
    /// By arrival, so that a retry keeps its place.
    jobs: BTreeMap<u64, T>,
    deserted: Arc<Notify>,
}

impl<T> Default for Queues<T> {
    fn default() -> Self {
        Self { queues: Mutex::default(), arrivals: AtomicU64::new(0) }
    }
}

impl<T> Queues<T> {
    pub fn arrival(&self) -> u64 {
        self.arrivals.fetch_add(1, Ordering::Relaxed)
    }

    /// Queues `job`. If the queue is new, the caller must start its runner.
    pub fn join<'a>(
        &'a self,
        names: &'a Arc<[Name]>,
        arrival: u64,
        job: T,
    ) -> (Place<'a, T>, bool) {
        let mut queues = self.queues.lock();
        let mut new = false;
        let queue = queues.entry(names.clone()).or_insert_with(|| {
            new = true;
            Queue { jobs: BTreeMap::new(), deserted: Arc::default() }
        });
        queue.jobs.insert(arrival, job);
        (Place { queues: self, names, arrival }, new)
    }

    /// Takes the oldest jobs.
    pub fn take(&self, names: &[Name], most: usize) -> Vec<T> {
        let mut queues = self.queues.lock();
        let Some(queue) = queues.get_mut(names) else { return Vec::new() };
        std::iter::from_fn(|| queue.jobs.pop_first()).take(most).map(|(_, job)| job).collect()
    }

    /// Removes the queue if it is empty, and then its runner must stop.
    pub fn close_if_empty(&self, names: &[Name]) -> bool {
        let mut queues = self.queues.lock();
        let empty = queues.get(names).is_none_or(|queue| queue.jobs.is_empty());
        if empty {
            queues.remove(names);
        }
        empty
    }

    /// Completes when every caller has left the queue.
    pub async fn deserted(&self, names: &[Name]) {
        loop {
            let deserted = match self.queues.lock().get(names) {
                Some(queue) if !queue.jobs.is_empty() => queue.deserted.clone(),
                _ => return,
            };
            deserted.notified().await;
        }
    }
}

/// A job's place in its queue. Dropping it withdraws the job, unless a batch has taken it.
pub(super) struct Place<'a, T> {
    queues: &'a Queues<T>,
    names: &'a [Name],
    arrival: u64,
}

impl<T> Place<'_, T> {
    /// Returns whether the job was still queued.
    pub fn leave(&self) -> bool {
        let job = self.queues.queues.lock().get_mut(self.names).and_then(|queue| {
            let job = queue.jobs.remove(&self.arrival)?;
            if queue.jobs.is_empty() {
                queue.deserted.notify_one();
            }
            Some(job)
        });
        job.is_some()
    }
}

impl<T> Drop for Place<'_, T> {
    fn drop(&mut self) {
        self.leave();
    }
}
