//! Every row of the benchmark, with its goal.

use anyhow::{Result, ensure};
use fenced_tests::servers::Kind::{self, Etcd, MySql, Postgres, Redis, S3, Sqlite, ZooKeeper};

use crate::options::Options;
use crate::peers::Recipe;
use crate::report::{Goal, Row};
use crate::rig::Rig;
use crate::shop::{Layout, Way};
use crate::traffic::Mix;
use crate::workloads::interfaces::{self, Interface};
use crate::workloads::locking::{self, Shape};
use crate::workloads::{keys, memory, object, orders};

/// Our rate over the peer's for solo, spread and contended.
const LOCK_TARGETS: [(Kind, [f64; 3]); 6] = [
    (Etcd, [0.95, 4.0, 6.0]),
    (ZooKeeper, [1.1, 3.0, 1.5]),
    (Redis, [0.95, 1.5, 3.0]),
    (Postgres, [1.0, 4.0, 3.0]),
    (MySql, [0.8, 2.0, 1.5]),
    (Sqlite, [1.0, 10.0, 2.5]),
];

/// The back ends of the rows about growth.
const GROWING: [Kind; 4] = [Etcd, ZooKeeper, Redis, Postgres];

const SHAPES: [(&str, Shape); 3] =
    [("solo", Shape::SOLO), ("spread", Shape::SPREAD), ("contended", Shape::CONTENDED)];

/// Each against a plain lock under the same load.
const RECIPES: [(&str, Option<f64>, Shape, Recipe); 4] = [
    ("permit", Some(0.8), Shape::CONTENDED, Recipe::FencedPermit(3)),
    ("permit-held", Some(0.8), Shape::WORKING, Recipe::FencedPermit(1)),
    ("reader", None, Shape::SOLO, Recipe::FencedReader),
    ("writer", None, Shape::SOLO, Recipe::FencedWriter),
];

/// Our rate over the peer's with one instance and with three.
const TRAFFIC_TARGETS: [(&str, Mix, [f64; 2]); 5] = [
    ("hot", Mix::Hot, [5.0, 4.0]),
    ("baskets", Mix::Baskets, [2.0, 1.5]),
    ("merchant", Mix::Merchant, [4.0, 3.0]),
    ("payments", Mix::Payments, [1.5, 1.0]),
    ("catalogue", Mix::Catalogue, [1.25, 1.0]),
];

const INSTANCES: [usize; 2] = [1, 3];

/// Where the locks are when Postgres is the store.
const BESIDE_POSTGRES: [Kind; 2] = [Etcd, Postgres];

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

pub enum Measured {
    Row(Box<Row>),
    /// Our side without a peer, as text.
    Alone(String),
}

#[derive(Clone, Copy)]
enum Work {
    Locks { shape: Shape, ours: Recipe, theirs: Recipe },
    AfterBurst,
    Interface(Interface),
    GuardKeys { flushed: bool },
    GuardObject,
    Traffic(Mix, Layout),
    Waiters,
    LockMemory,
    StoredOrders,
    Overload(Mix),
}

/// The rows with a target come first, and those that leave much behind on a server come last.
fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |name, backend, goal, work| {
        cases.push(Case { name, backend, goal, work });
    };
    let locks = |shape, theirs| Work::Locks { shape, ours: Recipe::Fenced, theirs };
    let traffic = |mix, locks, instances| {
        let store = if locks == Etcd { Postgres } else { locks };
        Work::Traffic(mix, Layout { way: Way::Fenced(locks), store, instances, ..Layout::USUAL })
    };
    let target = |ratio| Some(Goal::Target(ratio));

    for (backend, targets) in LOCK_TARGETS {
        for ((name, shape), ratio) in SHAPES.into_iter().zip(targets) {
            let work = match (name, backend) {
                ("contended", Etcd) => Work::AfterBurst,
                _ => locks(shape, Recipe::peer(backend)),
            };
            add(name, backend, target(ratio), work);
        }
    }
    for (name, backend, goal, interface) in interfaces::rows() {
        add(name, backend, goal, Work::Interface(interface));
    }
    let (ours, theirs) = (Recipe::FencedLeader, Recipe::EtcdElectionService);
    add("election", Etcd, target(4.0), Work::Locks { shape: Shape::CONTENDED, ours, theirs });
    for (name, goal, shape, ours) in RECIPES {
        for backend in [Etcd, ZooKeeper, Redis, Postgres, MySql, Sqlite] {
            let work = Work::Locks { shape, ours, theirs: Recipe::Fenced };
            add(name, backend, goal.and_then(target), work);
        }
    }
    add("guard-redis", Redis, target(0.8), Work::GuardKeys { flushed: false });
    add("guard-etcd", Etcd, target(0.8), Work::GuardKeys { flushed: false });
    add("guard-object", S3, target(0.9), Work::GuardObject);
    for (name, mix, targets) in TRAFFIC_TARGETS {
        for (instances, ratio) in INSTANCES.into_iter().zip(targets) {
            for backend in BESIDE_POSTGRES {
                add(name, backend, target(ratio), traffic(mix, backend, instances));
            }
        }
    }

    for backend in BESIDE_POSTGRES {
        let layout = Layout { way: Way::Fenced(backend), connections: 1, ..Layout::USUAL };
        add("lone", backend, None, Work::Traffic(Mix::Catalogue, layout));
    }
    let other_traffic: [(_, _, &[Kind]); 6] = [
        ("long-baskets", Mix::LongBaskets, &BESIDE_POSTGRES),
        ("catalogue-large", Mix::LargeCatalogue, &BESIDE_POSTGRES),
        ("baskets-mysql", Mix::Baskets, &[MySql]),
        ("payments-mysql", Mix::Payments, &[MySql]),
        ("baskets-sqlite", Mix::Baskets, &[Sqlite]),
        ("payments-sqlite", Mix::Payments, &[Sqlite]),
    ];
    for (name, mix, backends) in other_traffic {
        for instances in INSTANCES {
            for &backend in backends {
                add(name, backend, None, traffic(mix, backend, instances));
            }
        }
    }

    let others = [
        (["solo-pooled", "spread-pooled", "contended-pooled"], Postgres, Recipe::PooledLeaseRow),
        (["solo-advisory", "spread-advisory", "contended-advisory"], Postgres, Recipe::Advisory),
    ];
    for (names, backend, theirs) in others {
        for (name, (_, shape)) in names.into_iter().zip(SHAPES) {
            add(name, backend, None, locks(shape, theirs));
        }
    }
    add("guard-redis-aof", Redis, None, Work::GuardKeys { flushed: true });

    for backend in GROWING {
        add("growth-waiters", backend, Some(Goal::AtLeast(FLAT)), Work::Waiters);
    }
    add("growth-overload", Etcd, Some(Goal::AtMost(1.25)), Work::Overload(Mix::Hot));
    add("growth-baskets", Etcd, Some(Goal::AtMost(1.25)), Work::Overload(Mix::Baskets));
    add("growth-orders", Etcd, Some(Goal::AtLeast(FLAT)), Work::StoredOrders);
    for backend in GROWING {
        add("growth-locks", backend, Some(Goal::AtMost(1.0)), Work::LockMemory);
    }
    for (name, backend, goal, interface) in interfaces::slow_rows(Goal::AtLeast(FLAT)) {
        add(name, backend, goal, Work::Interface(interface));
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

/// The rows that pass every filter. An empty filter passes all.
pub fn select(options: &Options) -> Result<Vec<Case>> {
    let Options { only, backend, instances, alone, traffic, .. } = options;
    let mut cases = all();
    cases.retain(|case| {
        (only.is_empty() || only.iter().any(|name| name.eq_ignore_ascii_case(case.name)))
            && (backend.is_empty() || backend.contains(&case.backend))
            && instances.is_none_or(|count| count == case.instances())
            && (!alone || matches!(case.work, Work::Traffic(..)))
            && !(options.quick && only.is_empty() && case.is_slow())
    });
    ensure!(!cases.is_empty(), "no row fits --only, --backend, --instances and --alone together");
    for case in &mut cases {
        if let Work::Traffic(_, layout) = &mut case.work {
            layout.connections = traffic.connections.map_or(layout.connections, usize::from);
            case.goal = case.goal.filter(|_| !traffic.reshape());
        }
    }
    Ok(cases)
}

impl Case {
    /// The servers that it needs.
    pub fn servers(&self) -> Vec<Kind> {
        match self.work {
            Work::Locks { .. } | Work::AfterBurst | Work::Waiters | Work::LockMemory => {
                vec![self.backend]
            }
            Work::GuardKeys { .. } | Work::GuardObject => vec![self.backend],
            Work::Traffic(_, layout) => vec![self.backend, layout.store],
            Work::Interface(interface) => interface.servers(self.backend),
            _ => vec![self.backend, Postgres],
        }
    }

    fn is_slow(&self) -> bool {
        matches!(self.work, Work::Interface(Interface::Repair(_)))
    }

    pub fn instances(&self) -> usize {
        if let Work::Traffic(_, layout) = self.work { layout.instances } else { 1 }
    }

    pub async fn measure(&self, rig: &mut Rig, options: &Options) -> Result<Measured> {
        let mut pace = options.pace();
        let Self { backend, goal, .. } = *self;
        if goal.is_none() {
            pace.rounds = pace.rounds_without_goal;
        }
        if !matches!(self.work, Work::AfterBurst) {
            rig.replace_etcd().await?;
        }
        if backend == ZooKeeper && !std::mem::replace(&mut rig.jvm_is_warm, true) {
            locking::warm(rig, backend, pace.jvm_warm_up).await?;
        }
        let outcome = match self.work {
            Work::Locks { shape, ours, theirs } => {
                locking::against(rig, backend, shape, [ours, theirs], pace).await
            }
            Work::AfterBurst => locking::after_burst(rig, backend, pace).await,
            Work::Interface(interface) => interface.measure(rig, backend, pace).await,
            Work::GuardKeys { flushed: false } => keys::against_unguarded(rig, backend, pace).await,
            Work::GuardKeys { flushed: true } => keys::on_flushing_redis(rig, pace).await,
            Work::GuardObject => object::against_unguarded(rig, pace).await,
            Work::Traffic(mix, layout) if options.alone => {
                let line = orders::alone(rig, (mix, layout), &options.traffic, pace).await;
                return line.map(Measured::Alone);
            }
            Work::Traffic(mix, layout) => {
                let pool = options.peer_pool.map(usize::from);
                orders::against(rig, (mix, layout), &options.traffic, pool, pace).await
            }
            Work::Waiters => locking::waiters(rig, backend, pace).await,
            Work::LockMemory => memory::per_lock(rig, backend).await,
            Work::StoredOrders => orders::stored(rig, pace).await,
            Work::Overload(mix) => memory::overloaded(rig, mix, pace).await,
        };
        Ok(Measured::Row(Row::new(self.name, backend, goal, outcome?).into()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_row_runs_once_and_targets_keep_their_names_to_themselves() {
        let cases = all();
        let rows: BTreeSet<_> =
            cases.iter().map(|case| (case.name, case.backend, case.instances())).collect();
        assert_eq!(rows.len(), cases.len());

        let (targeted, rest): (Vec<_>, Vec<_>) =
            cases.iter().partition(|case| matches!(case.goal, Some(Goal::Target(_))));
        assert!(rest.iter().all(|case| targeted.iter().all(|other| other.name != case.name)));
    }
}
