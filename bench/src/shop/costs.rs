//! Where a side's processor time goes.

use std::fmt;
use std::time::Instant;

/// Counters at one moment.
pub struct Reading {
    pub at: Instant,
    pub requests: i64,
    /// Seconds of processor time, for each program whose time is known.
    pub seconds: Vec<(String, f64)>,
    pub batches: f64,
    /// The requests in those batches, with each attempt counted.
    pub batched: f64,
}

/// What the counters gained over some rounds.
#[derive(Default)]
pub struct Costs {
    elapsed: f64,
    requests: f64,
    seconds: Vec<(String, f64)>,
    batches: f64,
    batched: f64,
}

impl Costs {
    pub fn add(&mut self, before: &Reading, after: &Reading) {
        self.elapsed += (after.at - before.at).as_secs_f64();
        self.requests += (after.requests - before.requests) as f64;
        self.batches += after.batches - before.batches;
        self.batched += after.batched - before.batched;
        self.seconds.resize(after.seconds.len(), (String::new(), 0.0));
        let readings = before.seconds.iter().zip(&after.seconds);
        for (total, ((_, before), (name, after))) in self.seconds.iter_mut().zip(readings) {
            *total = (name.clone(), total.1 + after - before);
        }
    }
}

impl fmt::Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.seconds.is_empty() {
            let micros = |seconds| 1e6 * seconds / self.requests;
            let all: f64 = self.seconds.iter().map(|(_, seconds)| seconds).sum();
            let part = |(name, seconds): &(_, _)| format!("{name} {:.0}", micros(*seconds));
            let parts = self.seconds.iter().map(part).collect::<Vec<_>>().join(", ");
            let busy = all / self.elapsed;
            write!(f, "; {:.0} µs a request ({parts}); {busy:.2} cores busy", micros(all))?;
        }
        if self.batches > 0.0 {
            write!(f, "; batches of {:.1}", self.batched / self.batches)?;
        }
        Ok(())
    }
}
