//! Where callers leave their requests. The scheduler runs for as long as it has something to do.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

pub(super) struct Inbox<J> {
    state: Mutex<State<J>>,
    arrivals: AtomicU64,
    /// Wakes the scheduler.
    pub news: Notify,
    stopped: Notify,
}

struct State<J> {
    jobs: Vec<J>,
    /// Whether a scheduler runs.
    attended: bool,
    /// Whether a caller has left since the scheduler last looked.
    deserted: bool,
}

impl<J> Default for Inbox<J> {
    fn default() -> Self {
        let state = Mutex::new(State { jobs: Vec::new(), attended: false, deserted: false });
        Self { state, arrivals: AtomicU64::new(0), news: Notify::new(), stopped: Notify::new() }
    }
}

impl<J> Inbox<J> {
    /// A request's place in the order of arrival.
    pub fn arrival(&self) -> u64 {
        self.arrivals.fetch_add(1, Relaxed)
    }

    /// Returns whether the caller has to start a scheduler.
    pub fn post(&self, job: J) -> bool {
        let mut state = self.state.lock();
        state.jobs.push(job);
        let (first, attended) = (state.jobs.len() == 1, state.attended);
        state.attended = true;
        drop(state);
        if first && attended {
            self.news.notify_one();
        }
        !attended
    }

    pub fn take(&self) -> Vec<J> {
        std::mem::take(&mut self.state.lock().jobs)
    }

    /// Has the scheduler look for what no one needs any longer.
    pub fn desert(&self) {
        self.state.lock().deserted = true;
        self.news.notify_one();
    }

    pub fn take_deserted(&self) -> bool {
        std::mem::take(&mut self.state.lock().deserted)
    }

    /// Notes that the scheduler has stopped, unless jobs have come. Then another has to follow it.
    pub fn stop_if_empty(&self) -> bool {
        let mut state = self.state.lock();
        state.attended = !state.jobs.is_empty();
        self.stopped.notify_waiters();
        !state.attended
    }

    /// Notes that the scheduler was dropped with its runtime, and drops the jobs that it has left.
    pub fn abandon(&self) {
        while !self.stop_if_empty() {
            drop(self.take());
        }
    }

    pub async fn stopped(&self) {
        loop {
            let stopped = pin!(self.stopped.notified());
            if !self.state.lock().attended {
                return;
            }
            stopped.await;
        }
    }
}
