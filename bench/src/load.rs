//! A closed loop of work, and what it achieved.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use tokio::task::JoinSet;

/// How long the steps that are under way at the end of a run get to finish.
const DRAIN_WITHIN: Duration = Duration::from_secs(120);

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
    let opens = Instant::now() + length / 8;
    let closes = opens + length;
    let mut tasks: JoinSet<_> = workers.drain(..).map(|one| repeat(one, opens, closes)).collect();

    let (mut in_time, mut latencies) = (0, Histogram::new(3)?);
    let deadline = (closes + DRAIN_WITHIN).into();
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
    ensure!(in_time > 0, "nothing finished in {length:?}: try a longer --duration");
    Ok(Sample { rate: f64::from(in_time) / length.as_secs_f64(), latencies })
}

#[derive(Default)]
struct Tally {
    in_time: u32,
    latencies: Vec<u64>,
}

async fn repeat<W: Worker>(mut worker: W, opens: Instant, closes: Instant) -> Result<(W, Tally)> {
    let mut tally = Tally::default();
    let mut began = Instant::now();
    while began < closes {
        let counts = worker.step().await?;
        let ended = Instant::now();
        if counts && ended >= opens {
            tally.in_time += u32::from(ended <= closes);
            tally.latencies.push((ended - began).as_micros().try_into()?);
        }
        began = ended;
    }
    Ok((worker, tally))
}
