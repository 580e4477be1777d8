//! Every row of the benchmark, with its goal.

use anyhow::{Result, ensure};
use fenced_tests::servers::Kind::{self, Etcd, MySql, Postgres, Redis, Sqlite, ZooKeeper};

use crate::peers::Recipe;
use crate::report::{Goal, Row};
use crate::rig::Rig;
use crate::rounds::Pace;
use crate::shop::Way;
use crate::workloads::locking::{self, Shape};
use crate::workloads::{guard, memory, orders};

/// Our rate over the peer's for solo, spread and contended.
const LOCK_TARGETS: [(Kind, [f64; 3]); 4] = [
    (Etcd, [0.9, 2.0, 4.0]),
    (ZooKeeper, [0.9, 1.5, 1.0]),
    (Redis, [0.9, 1.0, 2.0]),
    (Postgres, [0.9, 4.0, 3.0]),
];

const SHAPES: [(&str, Shape); 3] =
    [("solo", Shape::SOLO), ("spread", Shape::SPREAD), ("contended", Shape::CONTENDED)];

/// A rate is flat if it keeps this much of itself at ten times the size.
const FLAT: f64 = 0.8;

/// One row to measure.
pub struct Case {
    pub name: &'static str,
    /// The lock back end.
    pub backend: Kind,
    goal: Option<Goal>,
    work: Work,
}

#[derive(Clone, Copy)]
enum Work {
    Locks { shape: Shape, ours: Recipe, theirs: Recipe },
    AfterBurst,
    Guard,
    Orders { items: u32, theirs: Way },
    TwoInstances,
    Waiters,
    LockMemory,
    StoredOrders,
    Overload,
}

/// The rows with a target come first, and those that leave much behind on a server come last.
fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |name, backend, goal, work| {
        cases.push(Case { name, backend, goal, work });
    };
    let locks = |shape, theirs| Work::Locks { shape, ours: Recipe::Fenced, theirs };
    let target = |ratio| Some(Goal::Target(ratio));

    for (backend, targets) in LOCK_TARGETS {
        for ((name, shape), ratio) in SHAPES.into_iter().zip(targets) {
            add(name, backend, target(ratio), locks(shape, Recipe::peer(backend)));
        }
    }
    add("guard", Etcd, target(0.75), Work::Guard);
    add("hot", Etcd, target(3.0), Work::Orders { items: 1, theirs: Way::Conditional });
    add("hot-locked", Etcd, target(15.0), Work::Orders { items: 1, theirs: Way::Locked });
    add("catalogue", Etcd, target(1.0), Work::Orders { items: 10_000, theirs: Way::Locked });

    let others = [
        (["solo-mysql", "spread-mysql", "contended-mysql"], MySql, Recipe::LeaseRow),
        (["solo-sqlite", "spread-sqlite", "contended-sqlite"], Sqlite, Recipe::LeaseRow),
        (["solo-pooled", "spread-pooled", "contended-pooled"], Postgres, Recipe::PooledLeaseRow),
        (["solo-advisory", "spread-advisory", "contended-advisory"], Postgres, Recipe::Advisory),
    ];
    for (names, backend, theirs) in others {
        for (name, (_, shape)) in names.into_iter().zip(SHAPES) {
            add(name, backend, None, locks(shape, theirs));
        }
    }
    for (backend, _) in LOCK_TARGETS {
        let (ours, theirs) = (Recipe::FencedUnfair, Recipe::peer(backend));
        add(
            "contended-unfair",
            backend,
            None,
            Work::Locks { shape: Shape::CONTENDED, ours, theirs },
        );
    }
    add("contended-after", Etcd, None, Work::AfterBurst);
    add("hot-two-instances", Etcd, Some(Goal::ShareAtLeast(0.25)), Work::TwoInstances);

    for (backend, _) in LOCK_TARGETS {
        add("growth-waiters", backend, Some(Goal::AtLeast(FLAT)), Work::Waiters);
    }
    add("growth-overload", Etcd, Some(Goal::AtMost(1.25)), Work::Overload);
    add("growth-orders", Etcd, Some(Goal::AtLeast(FLAT)), Work::StoredOrders);
    for (backend, _) in LOCK_TARGETS {
        add("growth-locks", backend, Some(Goal::AtMost(1.0)), Work::LockMemory);
    }
    cases
}

/// The names of the workloads, each once.
pub fn names() -> Vec<&'static str> {
    let mut names = Vec::new();
    for Case { name, .. } in all() {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

/// The rows that pass both filters. An empty filter passes all.
pub fn select(workloads: &[String], backends: &[Kind]) -> Result<Vec<Case>> {
    let mut cases = all();
    cases.retain(|case| {
        (workloads.is_empty() || workloads.iter().any(|name| name.eq_ignore_ascii_case(case.name)))
            && (backends.is_empty() || backends.contains(&case.backend))
    });
    ensure!(!cases.is_empty(), "none of the chosen workloads runs on the chosen back ends");
    Ok(cases)
}

impl Case {
    /// The servers that it needs.
    pub fn servers(&self) -> Vec<Kind> {
        match self.work {
            Work::Locks { .. } | Work::AfterBurst | Work::Waiters | Work::LockMemory => {
                vec![self.backend]
            }
            _ => vec![self.backend, Postgres],
        }
    }

    pub async fn measure(&self, rig: &mut Rig, mut pace: Pace) -> Result<Row> {
        let Self { backend, goal, .. } = *self;
        if goal.is_none() {
            pace.rounds = pace.rounds_without_goal;
        }
        if backend == ZooKeeper && !std::mem::replace(&mut rig.jvm_is_warm, true) {
            locking::warm(rig, backend, pace.jvm_warm_up).await?;
        }
        let outcome = match self.work {
            Work::Locks { shape, ours, theirs } => {
                locking::against(rig, backend, shape, [ours, theirs], pace).await
            }
            Work::AfterBurst => locking::after_burst(rig, backend, pace).await,
            Work::Guard => guard::against_unguarded(rig, pace).await,
            Work::Orders { items, theirs } => orders::against(rig, items, theirs, pace).await,
            Work::TwoInstances => orders::two_instances(rig, pace).await,
            Work::Waiters => locking::waiters(rig, backend, pace).await,
            Work::LockMemory => memory::per_lock(rig, backend).await,
            Work::StoredOrders => orders::stored(rig, pace).await,
            Work::Overload => memory::overloaded(rig, pace).await,
        };
        Ok(Row::new(self.name, backend, goal, outcome?))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_workload_runs_once_per_back_end_and_targets_keep_their_names_to_themselves() {
        let cases = all();
        let rows: BTreeSet<_> = cases.iter().map(|case| (case.name, case.backend)).collect();
        assert_eq!(rows.len(), cases.len());

        let (targeted, rest): (Vec<_>, Vec<_>) =
            cases.iter().partition(|case| matches!(case.goal, Some(Goal::Target(_))));
        assert!(rest.iter().all(|case| targeted.iter().all(|other| other.name != case.name)));
    }
}
