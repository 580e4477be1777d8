//! The clock, task spawning and randomness that locks and stores run on.
//!
//! They use nothing ambient, so a simulation can freeze one client whole, skew its clock, and
//! replay a run from a seed.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};

/// A source of time, tasks and random numbers.
pub trait Runtime: Send + Sync + 'static {
    /// The time since some fixed moment. It must keep counting while the process is paused.
    fn now(&self) -> Duration;

    /// Completes once `duration` has passed, counted from this call.
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;

    /// Runs `task` in the background.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// A random number. Grant ids are drawn from it, so outside tests it must be unguessable.
    fn random(&self) -> u128;
}

impl dyn Runtime {
    /// Runs `future` for at most `limit`. `None` means that the time ran out and it was dropped.
    pub async fn timeout<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        match select(pin!(future), self.sleep(limit)).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    /// Sleeps before retry number `failures + 1`: about 2 ms, doubling up to `most`, with jitter.
    pub fn back_off(&self, failures: u32, most: Duration) -> BoxFuture<'static, ()> {
        let span = Duration::from_millis(2 << failures.min(16)).min(most);
        self.sleep(span / 2 + span / 512 * u32::from(self.random() as u8))
    }
}

/// The default [`Runtime`]: the calling task's tokio runtime, whose paused clock it honours.
///
/// # Panics
///
/// Outside a tokio runtime.
pub fn tokio() -> Arc<dyn Runtime> {
    Arc::new(Tokio {
        handle: tokio::runtime::Handle::current(),
        origin: tokio::time::Instant::now(),
        suspended_at_origin: suspended(),
    })
}

struct Tokio {
    handle: tokio::runtime::Handle,
    origin: tokio::time::Instant,
    suspended_at_origin: Duration,
}

impl Runtime for Tokio {
    fn now(&self) -> Duration {
        // Whole seconds, so that the noise of reading two clocks never shows.
        let suspended = suspended().saturating_sub(self.suspended_at_origin).as_secs();
        self.origin.elapsed() + Duration::from_secs(suspended)
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.handle.spawn(task);
    }

    fn random(&self) -> u128 {
        rand::random()
    }
}

/// How long the machine has been suspended since boot. `Instant` skips that time; leases do not.
#[cfg(target_os = "linux")]
fn suspended() -> Duration {
    use rustix::time::{ClockId, clock_gettime};
    let read = |clock| Duration::try_from(clock_gettime(clock)).unwrap_or_default();
    read(ClockId::Boottime).saturating_sub(read(ClockId::Monotonic))
}

#[cfg(not(target_os = "linux"))]
fn suspended() -> Duration {
    Duration::ZERO
}
