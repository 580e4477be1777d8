//! One client's runtime. All of its tasks pass one gate, so it can be stopped whole.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lock_core::runtime::Runtime;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::time::{Instant, sleep};

/// Leaves the clock room to jump back.
const BOOTED_AGO: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone)]
pub struct Process(Arc<Inner>);

struct Inner {
    id: usize,
    handle: Handle,
    origin: Instant,
    state: Mutex<State>,
    /// Has no permits, and is closed by a crash.
    life: Semaphore,
    cancellation: Notify,
}

struct State {
    clock_at_origin: Duration,
    pauses: u32,
    parked: Vec<Waker>,
    random: fastrand::Rng,
    panicked: bool,
}

impl Process {
    pub fn new(id: usize, random: fastrand::Rng) -> Self {
        Self(Arc::new(Inner {
            id,
            handle: Handle::current(),
            origin: Instant::now(),
            state: Mutex::new(State {
                clock_at_origin: BOOTED_AGO,
                pauses: 0,
                parked: Vec::new(),
                random,
                panicked: false,
            }),
            life: Semaphore::new(0),
            cancellation: Notify::new(),
        }))
    }

    pub fn id(&self) -> usize {
        self.0.id
    }

    /// Starts `task` in this process. The future yields its output, or `None` after a crash.
    pub fn start<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> BoxFuture<'static, Option<T>> {
        let (done, output) = oneshot::channel();
        self.spawn(Box::pin(task.map(|output| drop(done.send(output)))));
        let process = self.clone();
        Box::pin(async move {
            tokio::select! {
                biased;
                output = output => output.ok(),
                _ = process.0.life.acquire() => None,
            }
        })
    }

    /// Runs `work` until it ends or [`cancel`](Self::cancel) drops it.
    pub async fn cancellable<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.0.cancellation.notified() => None,
            output = work => Some(output),
        }
    }

    pub fn cancel(&self) {
        self.0.cancellation.notify_waiters();
    }

    pub fn pause(&self, span: Duration) {
        self.0.state.lock().pauses += 1;
        let process = self.clone();
        self.0.handle.spawn(sleep(span).map(move |()| {
            let mut state = process.0.state.lock();
            state.pauses -= 1;
            state.parked.drain(..).for_each(Waker::wake);
        }));
    }

    /// Its tasks are not dropped either, since their destructors would clean up.
    pub fn crash(&self) {
        self.0.life.close();
    }

    pub fn is_alive(&self) -> bool {
        !self.0.life.is_closed()
    }

    pub fn has_panicked(&self) -> bool {
        self.0.state.lock().panicked
    }

    pub fn set_clock(&self, jump: impl FnOnce(Duration) -> Duration) {
        let clock = &mut self.0.state.lock().clock_at_origin;
        *clock = jump(*clock);
    }

    /// Lets a pause, a crash or a cancellation that has just been ordered take hold.
    pub async fn submit(&self) {
        tokio::task::yield_now().await;
        poll_fn(|context| self.poll_running(context)).await;
    }

    fn poll_running(&self, context: &Context<'_>) -> Poll<()> {
        let mut state = self.0.state.lock();
        if state.pauses == 0 && self.is_alive() {
            return Poll::Ready(());
        }
        state.parked.push(context.waker().clone());
        Poll::Pending
    }
}

impl Runtime for Process {
    fn now(&self) -> Duration {
        self.0.state.lock().clock_at_origin + self.0.origin.elapsed()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(sleep(duration))
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let process = self.clone();
        let mut task = AssertUnwindSafe(task).catch_unwind();
        self.0.handle.spawn(poll_fn(move |context| {
            ready!(process.poll_running(context));
            if ready!(task.poll_unpin(context)).is_err() {
                process.0.state.lock().panicked = true;
            }
            Poll::Ready(())
        }));
    }

    fn random(&self) -> u128 {
        self.0.state.lock().random.u128(..)
    }
}
