//! How often each name is drawn.

use fastrand::Rng;

/// Under a steep skew, drawing until a new name comes up could take for ever.
const REDRAWS: usize = 16;

#[derive(Clone, Copy)]
pub enum Skew {
    /// With this exponent. 0 is uniform.
    Zipf(f64),
    /// Fitted to a month of a grocer's sales: a flatter head than Zipf's, and a thinner tail.
    Groceries,
}

pub struct Popularity {
    /// By rank, the sum of the weights so far.
    totals: Vec<f64>,
    /// By rank. They are shuffled, because a name's place in the lock order decides how long it
    /// is held.
    names: Vec<usize>,
}

impl Popularity {
    /// `count` is at least 1.
    pub fn new(count: usize, skew: Skew, seed: u64) -> Self {
        let mut total = 0.0;
        let totals = (1..=count).map(|rank| {
            let rank = rank as f64;
            total += match skew {
                Skew::Zipf(exponent) => rank.powf(-exponent),
                Skew::Groceries => (-3.07 * rank / count as f64).exp() / (rank + 1.0).sqrt(),
            };
            total
        });
        let mut names: Vec<_> = (0..count).collect();
        Rng::with_seed(seed).shuffle(&mut names);
        Self { totals: totals.collect(), names }
    }

    pub fn one(&self, rng: &mut Rng) -> usize {
        let point = rng.f64() * self.totals[self.totals.len() - 1];
        self.names[self.totals.partition_point(|total| *total < point)]
    }

    /// Different names, and as many as are wanted if there are that many.
    pub fn distinct(&self, wanted: usize, rng: &mut Rng) -> Vec<usize> {
        let mut drawn = Vec::with_capacity(wanted);
        for _ in 0..wanted {
            let mut tries = (0..REDRAWS).map(|_| self.one(rng)).chain(self.names.iter().copied());
            drawn.extend(tries.find(|name| !drawn.contains(name)));
        }
        drawn
    }
}
