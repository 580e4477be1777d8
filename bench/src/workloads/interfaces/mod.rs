//! What users call, each against the plainest way to do the same.

mod calls;
mod command;
mod protected;
mod repair;

use anyhow::Result;
use fenced_tests::servers::Kind::{self, Etcd, MySql, Postgres, Redis, Sqlite, ZooKeeper};

use self::calls::Way;
use self::repair::Chore;
use super::guard;
use crate::report::{Goal, Outcome};
use crate::rig::Rig;
use crate::rounds::Pace;

#[derive(Clone, Copy)]
pub enum Interface {
    Guard,
    Calls { ours: Way, theirs: Way, tasks: usize },
    Protected { rows: i64, names: i64 },
    Command,
    Repair(Chore),
}

/// A row's name, server and goal.
pub type Plan = (&'static str, Kind, Option<Goal>, Interface);

pub fn rows() -> Vec<Plan> {
    let target = |ratio| Some(Goal::Target(ratio));
    let calls = |ours, theirs, tasks| Interface::Calls { ours, theirs, tasks };
    let protected = |rows, names| Interface::Protected { rows, names };
    let mut rows = vec![
        ("guard", Postgres, target(0.9), Interface::Guard),
        ("guard-mysql", MySql, None, Interface::Guard),
        ("guard-sqlite", Sqlite, None, Interface::Guard),
        ("lock-layer", Redis, target(0.95), calls(Way::LockLayer, Way::Run, 1)),
        ("fence-layer", Redis, target(0.95), calls(Way::FenceLayer, Way::Resume, 1)),
        ("protected-row", Postgres, target(0.9), protected(1, 1)),
        ("protected-rows", Postgres, target(0.6), protected(10_000, 1)),
        ("protected-names", Postgres, target(0.6), protected(10_000, 1000)),
        ("fencectl-run", Etcd, target(2.0), Interface::Command),
    ];
    for (name, tasks, ratio) in [("run-solo", 1, 0.8), ("run-spread", 64, 1.5)] {
        let calls = calls(Way::Run, Way::PeerLock, tasks);
        rows.extend([Etcd, Redis, Postgres].map(|locks| (name, locks, target(ratio), calls)));
    }
    rows
}

/// These load a million names.
pub fn slow_rows(goal: Goal) -> Vec<Plan> {
    let mut rows = Vec::new();
    for (name, chore, servers) in [
        ("growth-list", Chore::List, &[Etcd, ZooKeeper, Redis, Postgres, MySql, Sqlite][..]),
        ("growth-recover", Chore::Recover, &[Postgres, MySql, Sqlite]),
        ("growth-prune", Chore::Prune, &[Postgres, MySql, Sqlite]),
    ] {
        rows.extend(
            servers.iter().map(|&server| (name, server, Some(goal), Interface::Repair(chore))),
        );
    }
    rows
}

impl Interface {
    pub fn servers(self, server: Kind) -> Vec<Kind> {
        if let Self::Calls { .. } = self { vec![server, Postgres] } else { vec![server] }
    }

    pub async fn measure(self, rig: &mut Rig, server: Kind, pace: Pace) -> Result<Outcome> {
        match self {
            Self::Guard => guard::against_unguarded(rig, server, pace).await,
            Self::Calls { ours, theirs, tasks } => {
                calls::against(rig, server, [ours, theirs], tasks, pace).await
            }
            Self::Protected { rows, names } => {
                protected::against_unprotected(rig, rows, names, pace).await
            }
            Self::Command => command::against_etcdctl(rig, pace).await,
            Self::Repair(chore) => repair::growth(rig, server, chore).await,
        }
    }
}
