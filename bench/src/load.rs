//! A closed loop of work, and what it achieved.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use tokio::task::JoinSet;

/// How much longer than planned a run may take, for its lead-in and its last steps.
const PATIENCE: Duration = Duration::from_secs(300);

/// Does one thing over and over, on a task of its own.
pub trait Worker: Send + 'static {
    /// Does it once, and says whether that counts towards the rate.
    fn step(&mut self) -> impl Future<Output = Result<bool>> + Send;
}

/// One side's result in one round.
pub struct Sample {
    /// Counted steps a second.
    pub rate: f64,
    /// How long the counted steps took, in microseconds.
    pub latencies: Histogram<u64>,
}

/// Runs all the workers for `length`, after a lead-in in which their queues fill.
///
/// No step is cut short. One that ends late adds nothing to the rate, but its latency is kept, or a
/// starved worker would go unseen. If this fails or is cancelled, the workers are dropped.
pub async fn drive<W: Worker>(workers: &mut Vec<W>, length: Duration) -> Result<Sample> {
    let window = Arc::new(Window {
        not_before: Instant::now() + length / 8,
        not_before_step: workers.len() / 8,
        steps: AtomicUsize::new(0),
        opened: OnceLock::new(),
        length,
    });
    let deadline = (window.not_before + length + PATIENCE).into();
    let mut tasks: JoinSet<_> = workers.drain(..).map(|one| repeat(one, window.clone())).collect();

    let (mut in_time, mut latencies) = (0, Histogram::new(3)?);
    while let Some(ended) =
        tokio::time::timeout_at(deadline, tasks.join_next()).await.context("a worker is stuck")?
    {
        let (worker, tally) = ended??;
        workers.push(worker);
        in_time += tally.in_time;
        for micros in tally.latencies {
            latencies.record(micros)?;
        }
    }
    Ok(Sample { rate: f64::from(in_time) / length.as_secs_f64(), latencies })
}

#[derive(Default)]
struct Tally {
    in_time: u32,
    latencies: Vec<u64>,
}

/// The part of a run that is measured.
///
/// It opens after some time and some steps. A thousand waiters take longer to queue up than a few
/// do, and with time alone that would be charged to their hand-offs.
struct Window {
    not_before: Instant,
    not_before_step: usize,
    steps: AtomicUsize,
    opened: OnceLock<Instant>,
    length: Duration,
}

impl Window {
    /// Notes that a step has ended, and tells when the window closes if it had opened by then.
    fn closes(&self, now: Instant) -> Option<Instant> {
        let opened = self.opened.get();
        if opened.is_none()
            && self.steps.fetch_add(1, Ordering::Relaxed) >= self.not_before_step
            && now >= self.not_before
        {
            self.opened.get_or_init(|| now);
        }
        opened.map(|opened| *opened + self.length)
    }
}

async fn repeat<W: Worker>(mut worker: W, window: Arc<Window>) -> Result<(W, Tally)> {
    let mut tally = Tally::default();
    loop {
        let began = Instant::now();
        let counts = worker.step().await?;
        let ended = Instant::now();
        let Some(closes) = window.closes(ended) else { continue };
        if counts {
            tally.in_time += u32::from(ended < closes);
            tally.latencies.push((ended - began).as_micros().try_into()?);
        }
        if ended >= closes {
            return Ok((worker, tally));
        }
    }
}
