//! Deterministic simulation: the real lock client, store and batcher, over the memory back ends and
//! on a paused clock, under generated faults. See "Simulation" in docs/evidence.md.

mod client;
mod controls;
mod explore;
mod link;
mod lock_service;
mod observer;
mod process;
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
use crate::schedule::Kind;

const SCHEDULES: u64 = 10_000;
const PRODUCT: Search = Search { guard: Guard::Fenced, faults: |_| true };

#[test]
fn no_schedule_breaks_a_promise() {
    let first = setting("FENCED_SIM_SEED");
    let count = setting("FENCED_SIM_SCHEDULES").unwrap_or(first.map_or(SCHEDULES, |_| 1));
    let first = first.unwrap_or(0);

    let reached = Mutex::new(Seen::all().map(|seen| (seen, 0)).collect::<BTreeMap<_, u64>>());
    let found = PRODUCT.explore(first..first.saturating_add(count), |report| {
        report.seen.iter().for_each(|seen| *reached.lock().entry(*seen).or_default() += 1);
        report.problems().is_empty()
    });
    if let Some(found) = found {
        panic!("{found}\nReplay it with FENCED_SIM_SEED={}", found.seed);
    }

    println!("{count} schedules passed. So many reached each state:");
    let reached = reached.into_inner();
    reached.iter().for_each(|(seen, schedules)| println!("{schedules:>10}  {seen:?}"));
    let missed: Vec<_> = reached.iter().filter(|(_, schedules)| **schedules == 0).collect();
    assert!(count < SCHEDULES || missed.is_empty(), "never reached: {missed:?}");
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
    let search = Search { guard, faults: Kind::is_honest };
    search.explore(seeds, conserves).expect("the broken guard went unnoticed")
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok().filter(|text| !text.trim().is_empty())?;
    let number = text.trim().replace('_', "").parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}
