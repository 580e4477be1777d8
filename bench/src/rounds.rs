//! Two sides, taking turns.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;

use crate::load::Sample;
use crate::report::Figure;

/// How much measuring to do.
#[derive(Clone, Copy)]
pub struct Pace {
    pub length: Duration,
    pub rounds: u32,
    pub rounds_without_goal: u32,
    pub jvm_warm_up: Duration,
}

impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { length, rounds, rounds_without_goal: fewer, .. } = self;
        write!(f, "Rounds:  {rounds} of {length:?} a side ({fewer} for rows without a goal)")
    }
}

/// Fenced or a peer, set up for one workload.
pub trait Side {
    /// Runs the workload for `length`, and fails unless what it did was correct.
    async fn run(&mut self, length: Duration) -> Result<Sample>;

    /// Ends its leases and processes, so that they take nothing from the next row.
    async fn close(self);
}

/// Warms both sides and runs the rounds. The side that goes first alternates, so that a machine
/// that speeds up or slows down favours neither.
pub async fn compare(
    ours: &mut impl Side,
    theirs: &mut impl Side,
    pace: Pace,
) -> Result<(Figure, Figure)> {
    ours.run(pace.length / 2).await.context("ours")?;
    theirs.run(pace.length / 2).await.context("theirs")?;
    let (mut our_samples, mut their_samples) = (Vec::new(), Vec::new());
    for round in 0..pace.rounds {
        for is_ours in [round % 2 == 0, round % 2 == 1] {
            match is_ours {
                true => our_samples.push(ours.run(pace.length).await.context("ours")?),
                false => their_samples.push(theirs.run(pace.length).await.context("theirs")?),
            }
        }
    }
    Ok((figure(&our_samples)?, figure(&their_samples)?))
}

/// [`compare`], and then closes both sides however that went.
pub async fn duel(
    mut ours: impl Side,
    mut theirs: impl Side,
    pace: Pace,
) -> Result<(Figure, Figure)> {
    let figures = compare(&mut ours, &mut theirs, pace).await;
    tokio::join!(ours.close(), theirs.close());
    figures
}

/// Warms one side and runs its rounds.
pub async fn alone(side: &mut impl Side, pace: Pace) -> Result<Figure> {
    side.run(pace.length / 2).await?;
    let mut samples = Vec::new();
    for _ in 0..pace.rounds {
        samples.push(side.run(pace.length).await?);
    }
    figure(&samples)
}

/// The median of the rounds' rates, and the latencies of all their steps together.
fn figure(samples: &[Sample]) -> Result<Figure> {
    let mut rates: Vec<_> = samples.iter().map(|sample| sample.rate).collect();
    rates.sort_by(f64::total_cmp);
    let mut latencies = Histogram::<u64>::new(3)?;
    for sample in samples {
        latencies.add(&sample.latencies)?;
    }
    let last = rates.len() - 1;
    let median = rates[last / 2].midpoint(rates[last.div_ceil(2)]);
    ensure!(median > 0.0, "in most rounds nothing finished: try a longer --duration");
    let millis = |quantile| Some(latencies.value_at_quantile(quantile) as f64 / 1000.0);
    Ok(Figure {
        value: median,
        range: (last > 0).then(|| [rates[0], rates[last]]),
        p50_ms: millis(0.5),
        p99_ms: millis(0.99),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(rate: f64, micros: u64, steps: u64) -> Sample {
        let mut latencies = Histogram::new(3).unwrap();
        latencies.record_n(micros, steps).unwrap();
        Sample { rate, latencies }
    }

    #[test]
    fn a_figure_is_the_median_rate_and_the_p99_of_all_rounds() {
        let samples = [sample(90.0, 100, 49), sample(10.0, 2000, 2), sample(20.0, 100, 49)];
        let Figure { value, range, p50_ms, p99_ms } = figure(&samples).unwrap();
        assert_eq!((value, range, p99_ms), (20.0, Some([10.0, 90.0]), Some(2.0)));
        assert_eq!(p50_ms, Some(0.1));
        assert_eq!(figure(&samples[..2]).unwrap().value, 50.0);
    }

    #[test]
    fn one_stalled_round_is_outvoted_but_a_stalled_side_has_no_figure() {
        let samples = [sample(0.0, 100, 1), sample(10.0, 100, 1), sample(20.0, 100, 1)];
        assert_eq!(figure(&samples).unwrap().value, 10.0);
        assert!(figure(&samples[..1]).is_err());
    }
}
