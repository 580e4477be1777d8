//! One queue per set of names. A lane exists for exactly as long as its runner does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lock_core::Name;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(super) struct Lanes<T> {
    lanes: Mutex<BTreeMap<Arc<[Name]>, Lane<T>>>,
    arrivals: AtomicU64,
}

struct Lane<T> {
    /// By arrival, so that a retry keeps its place.
    queue: BTreeMap<u64, T>,
    deserted: Arc<Notify>,
}

impl<T> Default for Lanes<T> {
    fn default() -> Self {
        Self { lanes: Mutex::default(), arrivals: AtomicU64::new(0) }
    }
}

impl<T> Lanes<T> {
    pub fn arrival(&self) -> u64 {
        self.arrivals.fetch_add(1, Ordering::Relaxed)
    }

    /// Queues `job`. If the lane is new, the caller must start its runner.
    pub fn join<'a>(
        &'a self,
        names: &'a Arc<[Name]>,
        arrival: u64,
        job: T,
    ) -> (Place<'a, T>, bool) {
        let mut lanes = self.lanes.lock();
        let mut new = false;
        let lane = lanes.entry(names.clone()).or_insert_with(|| {
            new = true;
            Lane { queue: BTreeMap::new(), deserted: Arc::default() }
        });
        lane.queue.insert(arrival, job);
        (Place { lanes: self, names, arrival }, new)
    }

    /// Takes the oldest jobs.
    pub fn take(&self, names: &[Name], most: usize) -> Vec<T> {
        let mut lanes = self.lanes.lock();
        let Some(lane) = lanes.get_mut(names) else { return Vec::new() };
        std::iter::from_fn(|| lane.queue.pop_first()).take(most).map(|(_, job)| job).collect()
    }

    /// Removes the lane if it is empty, and then its runner must stop.
    pub fn close_if_empty(&self, names: &[Name]) -> bool {
        let mut lanes = self.lanes.lock();
        let empty = lanes.get(names).is_none_or(|lane| lane.queue.is_empty());
        if empty {
            lanes.remove(names);
        }
        empty
    }

    /// Completes when every caller has left the lane.
    pub async fn deserted(&self, names: &[Name]) {
        loop {
            let deserted = match self.lanes.lock().get(names) {
                Some(lane) if !lane.queue.is_empty() => lane.deserted.clone(),
                _ => return,
            };
            deserted.notified().await;
        }
    }
}

/// A job's place in its lane. Dropping it withdraws the job, unless a batch has taken it.
pub(super) struct Place<'a, T> {
    lanes: &'a Lanes<T>,
    names: &'a [Name],
    arrival: u64,
}

impl<T> Place<'_, T> {
    /// Returns whether the job was still queued.
    pub fn leave(&self) -> bool {
        let job = self.lanes.lanes.lock().get_mut(self.names).and_then(|lane| {
            let job = lane.queue.remove(&self.arrival)?;
            if lane.queue.is_empty() {
                lane.deserted.notify_one();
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
