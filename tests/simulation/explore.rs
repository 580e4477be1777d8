//! From seeds to schedules, on every core, and from a failure to its smallest form.

use std::fmt;
use std::num::NonZero;
use std::ops::Range;
use std::sync::OnceLock;
use std::thread;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestError, TestRng, TestRunner};

use crate::controls::Guard;
use crate::observer::Report;
use crate::run::run;
use crate::schedule::{Kind, Schedule, Work, schedules};

#[derive(Clone, Copy)]
pub struct Search {
    pub work: Work,
    pub guard: Guard,
    pub faults: fn(Kind) -> bool,
}

/// A schedule that fails, shrunk.
pub struct Counterexample {
    pub seed: u64,
    pub schedule: Schedule,
    pub report: Report,
}

impl Search {
    /// Runs the schedule of each seed until `holds` rejects one.
    pub fn explore(
        self,
        seeds: Range<u64>,
        holds: impl Fn(&Report) -> bool + Sync,
    ) -> Option<Counterexample> {
        let threads = thread::available_parallelism().map_or(1, NonZero::get);
        let found = OnceLock::new();
        let work = |first: usize| {
            let schedules = schedules(self.work, self.faults);
            for seed in seeds.clone().skip(first).step_by(threads) {
                if found.get().is_some() {
                    return;
                }
                if let Some(counterexample) = self.try_seed(seed, &schedules, &holds) {
                    found.get_or_init(|| counterexample);
                }
            }
        };
        thread::scope(|scope| (0..threads).for_each(|n| drop(scope.spawn(move || work(n)))));
        found.into_inner()
    }

    fn try_seed(
        self,
        seed: u64,
        schedules: &impl Strategy<Value = Schedule>,
        holds: impl Fn(&Report) -> bool,
    ) -> Option<Counterexample> {
        let config = Config {
            cases: 1,
            max_shrink_iters: 1000,
            failure_persistence: None,
            ..Config::default()
        };
        // Spread out, since neighbouring seeds would start this generator off alike.
        let state = fastrand::Rng::with_seed(seed).u128(..).to_le_bytes();
        let random = TestRng::from_seed(RngAlgorithm::XorShift, &state);
        let verdict = TestRunner::new_with_rng(config, random).run(schedules, |schedule| {
            prop_assert!(holds(&run(&schedule, self.guard)));
            Ok(())
        });
        match verdict.err()? {
            TestError::Fail(_, schedule) => {
                Some(Counterexample { seed, report: run(&schedule, self.guard), schedule })
            }
            TestError::Abort(reason) => panic!("seed {seed} gave no schedule: {reason}"),
        }
    }
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "seed {} shrinks to {:?}", self.seed, self.schedule)?;
        self.report.trace.iter().try_for_each(|event| writeln!(f, "{event}"))?;
        write!(f, "{}", self.report.problems().join("\n"))
    }
}
