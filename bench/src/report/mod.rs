//! Results, and whether they meet their goals.

mod chart;
mod table;

use fenced_tests::servers::Kind;
use serde::{Deserialize, Serialize};

pub use self::chart::chart;
pub use self::table::{heading, label, summary};

/// One side's result over all its rounds.
pub struct Figure {
    pub value: f64,
    /// The lowest and the highest round, if there were several.
    pub range: Option<[f64; 2]>,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
}

impl Figure {
    pub fn once(value: f64) -> Self {
        Self { value, range: None, p50_ms: None, p99_ms: None }
    }
}

/// What a workload found.
pub struct Outcome {
    pub peer: &'static str,
    pub unit: &'static str,
    pub ours: Figure,
    pub theirs: Figure,
    /// Each instance's part of the work, if there were several.
    pub shares: Vec<f64>,
    pub note: String,
}

impl Outcome {
    pub fn new(peer: &'static str, unit: &'static str, (ours, theirs): (Figure, Figure)) -> Self {
        Self { peer, unit, ours, theirs, shares: Vec::new(), note: String::new() }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// The least ratio to a peer. From 1 up, the p99 must also be no worse than the peer's.
    /// Each instance must get at least half of an even share of the work.
    Target(f64),
    /// The least ratio to Fenced itself, at a smaller size or with its defaults.
    AtLeast(f64),
    /// The most memory, as a ratio.
    AtMost(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Met,
    Missed,
    /// The ratio is high enough, but the p99 is worse than the peer's.
    MissedP99,
    /// The ratio and the p99 are good, but an instance got too little of the work.
    MissedShare,
}

/// One line of the table, and one object of the JSON.
#[derive(Serialize, Deserialize)]
pub struct Row {
    workload: String,
    backend: String,
    #[serde(default = "one")]
    instances: usize,
    peer: String,
    ours: f64,
    theirs: f64,
    ratio: f64,
    unit: String,
    #[serde(flatten)]
    goal: Option<Goal>,
    verdict: Option<Verdict>,
    ours_range: Option<[f64; 2]>,
    theirs_range: Option<[f64; 2]>,
    ours_p50_ms: Option<f64>,
    theirs_p50_ms: Option<f64>,
    ours_p99_ms: Option<f64>,
    theirs_p99_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shares: Vec<f64>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    note: String,
}

fn one() -> usize {
    1
}

impl Row {
    pub fn new(workload: &str, backend: Kind, goal: Option<Goal>, outcome: Outcome) -> Self {
        let Outcome { peer, unit, ours, theirs, shares, note } = outcome;
        let ratio = ours.value / theirs.value;
        let instances = shares.len().max(1);
        let starved = shares.iter().any(|share| *share < 0.5 / instances as f64);
        let verdict = goal.map(|goal| match goal {
            Goal::Target(least) | Goal::AtLeast(least) if ratio < least => Verdict::Missed,
            Goal::Target(least) if least >= 1.0 && ours.p99_ms > theirs.p99_ms => {
                Verdict::MissedP99
            }
            Goal::AtMost(most) if ratio > most => Verdict::Missed,
            Goal::Target(_) if starved => Verdict::MissedShare,
            _ => Verdict::Met,
        });
        Self {
            workload: workload.into(),
            backend: backend.to_string(),
            instances,
            peer: peer.into(),
            ours: ours.value,
            theirs: theirs.value,
            ratio,
            unit: unit.into(),
            goal,
            verdict,
            ours_range: ours.range,
            theirs_range: theirs.range,
            ours_p50_ms: ours.p50_ms,
            theirs_p50_ms: theirs.p50_ms,
            ours_p99_ms: ours.p99_ms,
            theirs_p99_ms: theirs.p99_ms,
            shares,
            note,
        }
    }

    /// The workload, with the number of instances if there are several.
    fn label(&self) -> String {
        label(&self.workload, self.instances)
    }

    fn target(&self) -> Option<f64> {
        match self.goal {
            Some(Goal::Target(ratio)) => Some(ratio),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Against a peer with a rate of 100 and a p99 of 10 ms.
    fn row(goal: Option<Goal>, rate: f64, p99_ms: f64) -> Row {
        let figure = |value, p99_ms| Figure { p99_ms: Some(p99_ms), ..Figure::once(value) };
        let figures = (figure(rate, p99_ms), figure(100.0, 10.0));
        Row::new("solo", Kind::Etcd, goal, Outcome::new("<peer>", "cycles/s", figures))
    }

    #[test]
    fn a_target_of_one_or_more_also_needs_a_p99_that_is_no_worse() {
        let verdict = |target, rate, p99_ms| row(Some(Goal::Target(target)), rate, p99_ms).verdict;
        assert_eq!(verdict(2.0, 200.0, 10.0), Some(Verdict::Met));
        assert_eq!(verdict(2.0, 199.0, 1.0), Some(Verdict::Missed));
        assert_eq!(verdict(2.0, 300.0, 11.0), Some(Verdict::MissedP99));
        assert_eq!(verdict(1.0, 100.0, 11.0), Some(Verdict::MissedP99));
        assert_eq!(verdict(0.9, 100.0, 11.0), Some(Verdict::Met));
    }

    #[test]
    fn a_target_needs_each_instance_to_get_half_of_an_even_share() {
        let verdict = |shares: [f64; 3]| {
            let outcome = Outcome::new("", "", (Figure::once(2.0), Figure::once(1.0)));
            let outcome = Outcome { shares: shares.into(), ..outcome };
            Row::new("hot", Kind::Etcd, Some(Goal::Target(1.0)), outcome).verdict
        };
        assert_eq!(verdict([0.17, 0.33, 0.5]), Some(Verdict::Met));
        assert_eq!(verdict([0.16, 0.34, 0.5]), Some(Verdict::MissedShare));
    }

    #[test]
    fn saved_rows_are_charted_with_their_text_as_text() {
        let rows = [row(Some(Goal::Target(2.0)), 250.0, 1.0), row(None, 50.0, 1.0)];
        let saved: Vec<Row> = serde_json::from_str(&serde_json::to_string(&rows).unwrap()).unwrap();
        assert_eq!(saved.iter().map(Row::target).collect::<Vec<_>>(), [Some(2.0), None]);
        assert_eq!(chart(&saved).matches("&lt;peer&gt;").count(), 1);
    }
}
