//! Deterministic simulation: the real lock client, store and batcher, over the memory back ends and
//! on a paused clock, under generated faults. See "Simulation" in docs/evidence.md.

mod client;
mod controls;
mod explore;
mod link;
mod lock_service;
mod observer;
mod process;
mod recipes;
mod remote_locks;
mod remote_store;
mod run;
mod schedule;
mod shop;
mod standby;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fenced_tests::history::Violation;
use parking_lot::Mutex;

use crate::controls::Guard;
use crate::explore::{Counterexample, Search};
use crate::observer::{Report, Seen};
use crate::recipes::Breach;
use crate::schedule::{Kind, Work};

const SCHEDULES: u64 = 10_000;
const PRODUCT: Search = Search { work: Work::Orders, guard: Guard::Fenced, faults: |_| true };

/// A writer has 33 names, which makes these schedules slower.
const RECIPE_SCHEDULES: u64 = 2_000;
const RECIPES: Search = Search { work: Work::Recipes, ..PRODUCT };

#[test]
fn no_schedule_breaks_a_promise() {
    keep_promises(PRODUCT, SCHEDULES, Seen::of_orders());
}

#[test]
fn no_schedule_breaks_a_recipes_promise() {
    keep_promises(RECIPES, RECIPE_SCHEDULES, Seen::OF_RECIPES);
}

fn keep_promises(search: Search, usual: u64, states: impl IntoIterator<Item = Seen>) {
    let first = setting("FENCED_SIM_SEED");
    let count = setting("FENCED_SIM_SCHEDULES").unwrap_or(first.map_or(usual, |_| 1));
    let first = first.unwrap_or(0);

    let reached =
        Mutex::new(states.into_iter().map(|seen| (seen, 0)).collect::<BTreeMap<_, u64>>());
    let found = search.explore(first..first.saturating_add(count), |report| {
        let mut reached = reached.lock();
        for (_, schedules) in reached.iter_mut().filter(|(seen, _)| report.seen.contains(seen)) {
            *schedules += 1;
        }
        drop(reached);
        report.problems().is_empty()
    });
    if let Some(found) = found {
        panic!("{found}\nReplay it with FENCED_SIM_SEED={}", found.seed);
    }

    println!("{count} schedules passed. So many reached each state:");
    let reached = reached.into_inner();
    reached.iter().for_each(|(seen, schedules)| println!("{schedules:>10}  {seen:?}"));
    let missed: Vec<_> = reached.iter().filter(|(_, schedules)| **schedules == 0).collect();
    assert!(count < usual || missed.is_empty(), "never reached: {missed:?}");
}

#[test]
fn without_a_guard_an_update_is_lost() {
    println!("{}", lose_an_update(Guard::Off, 0..SCHEDULES));
}

#[test]
fn with_the_write_only_guard_an_update_is_lost() {
    println!("{}", lose_an_update(Guard::WriteOnly, 0..SCHEDULES));
}

#[test]
fn with_an_unguarded_read_an_update_is_lost() {
    let found = lose_an_update(Guard::UnguardedRead, 0..SCHEDULES);
    assert!(found.report.seen.contains(&Seen::Fault(Kind::Lag)), "{found}");
    println!("{found}");
}

#[test]
fn without_a_guard_each_promise_of_a_recipe_is_broken() {
    let missing = Mutex::new(vec![
        Breach::TooManyCommitters,
        Breach::CommitAcrossWriter,
        Breach::CommitAcrossReader,
        Breach::DeposedLeaderCommitted,
        Breach::TwoLeadersInOneTerm,
    ]);
    let search = Search { guard: Guard::Off, ..RECIPES };
    for seed in 0..SCHEDULES {
        search.explore(seed..seed + 1, |report| {
            missing.lock().retain(|breach| !report.breaches.contains(&breach.to_string()));
            true
        });
        if missing.lock().is_empty() {
            return println!("{} schedules broke them all", seed + 1);
        }
    }
    panic!("went unnoticed: {missing:?}");
}

#[test]
fn a_failure_shrinks_and_replays_from_its_seed() {
    let found = lose_an_update(Guard::Off, 0..SCHEDULES);
    assert!(found.schedule.jobs.len() <= 4 && found.schedule.faults.len() <= 3, "{found}");
    let replayed = lose_an_update(Guard::Off, found.seed..found.seed + 1);
    assert_eq!(replayed.to_string(), found.to_string());
}

#[test]
fn a_seed_always_gives_the_same_history() {
    let reports = || {
        let reports = Mutex::new(BTreeSet::new());
        PRODUCT.explore(0..200, |report| {
            reports.lock().insert(format!("{report:?}"));
            true
        });
        reports.into_inner()
    };
    let (first, second) = (reports(), reports());
    assert!(first.len() > 190, "different seeds gave the same run");
    assert_eq!(first.difference(&second).next(), None);
}

/// The issuer and the clocks stay honest, so that the guard alone is to blame.
fn lose_an_update(guard: Guard, seeds: Range<u64>) -> Counterexample {
    let conserves = |report: &Report| {
        let violations = report.history.check();
        !violations.iter().any(|violation| matches!(violation, Violation::NotConserved { .. }))
    };
    let search = Search { guard, faults: Kind::is_honest, ..PRODUCT };
    search.explore(seeds, conserves).expect("the broken guard went unnoticed")
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok().filter(|text| !text.trim().is_empty())?;
    let number = text.trim().replace('_', "").parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}
