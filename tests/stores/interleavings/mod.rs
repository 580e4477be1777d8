//! Generated interleavings of a few buyers, on real databases, judged by the history checker.
//!
//! The same property runs on the guard, where it must hold, and on two broken controls, where it
//! must fail. `PROPTEST_CASES` sets how many schedules run, and `PROPTEST_RNG_SEED` which.

mod buyer;
mod plan;
mod shop;

use std::cell::RefCell;

use anyhow::{Result, bail, ensure};
use fenced_tests::runner::Suite;
use proptest::{
    strategy::Strategy,
    test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner},
};
use tokio::{runtime::Handle, task::block_in_place};

use self::{
    buyer::{End, Step},
    plan::{Plan, plans},
    shop::{Guard, Shop},
};
use crate::place::{Place, Sql};

const SCHEDULES: u32 = 64;
const SHRINK_MILLIS: u32 = 20_000;
const VIOLATION: &str = "the checker found";

pub fn register<DB: Sql>(suite: &mut Suite) {
    cases!(
        suite,
        DB,
        [
            no_interleaving_gets_past_the_guard,
            an_interleaving_gets_past_no_guard,
            an_interleaving_gets_past_a_write_only_guard,
        ]
    );
}

/// Runs plans until one fails, and shrinks that one. Otherwise returns how every buyer ended.
fn search<DB: Sql>(
    shop: &Shop<DB>,
    plans: impl Strategy<Value = Plan>,
    config: Config,
) -> Result<Vec<End>, TestError<Plan>> {
    let mut config = Config { failure_persistence: None, max_shrink_time: SHRINK_MILLIS, ..config };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = SCHEDULES;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let ends = RefCell::new(Vec::new());
    TestRunner::new(config).run(&plans, |plan| {
        let played = block_in_place(|| Handle::current().block_on(shop.play(&plan)));
        let (history, ended) = played.map_err(|error| TestCaseError::fail(format!("{error:#}")))?;
        let violations = history.check();
        proptest::prop_assert!(violations.is_empty(), "{VIOLATION} {violations:?}");
        ends.borrow_mut().extend(ended);
        Ok(())
    })?;
    Ok(ends.into_inner())
}

async fn no_interleaving_gets_past_the_guard<DB: Sql>(place: Place<DB>) -> Result<()> {
    let shop = Shop::open(&place, Guard::Fenced).await?;
    let ends = search(&shop, plans(&[1, 1, 1, 2, 0, 0, 0, -1, -2]), Config::default())?;

    // A run in which the guard had nothing to reject would prove nothing.
    let mut wanted = vec![End::Sold, End::RolledBack, End::SoldOut];
    wanted.extend([Step::Claim, Step::Read, Step::Begin].map(End::Rejected));
    if DB::KIND.has_server() {
        wanted.push(End::Rejected(Step::Commit));
    }
    for end in wanted {
        ensure!(ends.contains(&end), "no buyer ended as {end:?}");
    }
    Ok(())
}

async fn an_interleaving_gets_past_no_guard<DB: Sql>(place: Place<DB>) -> Result<()> {
    finds_a_violation(&Shop::open(&place, Guard::Off).await?)
}

async fn an_interleaving_gets_past_a_write_only_guard<DB: Sql>(place: Place<DB>) -> Result<()> {
    finds_a_violation(&Shop::open(&place, Guard::WriteOnly).await?)
}

/// The controls get a lock service whose tokens only rise, and fail all the same.
fn finds_a_violation<DB: Sql>(shop: &Shop<DB>) -> Result<()> {
    match search(shop, plans(&[1, 2]), Config { max_shrink_iters: 0, ..Config::default() }) {
        Err(TestError::Fail(reason, _)) if reason.message().contains(VIOLATION) => Ok(()),
        Err(other) => Err(other.into()),
        Ok(_) => bail!("the property held, so it cannot tell a guard from none"),
    }
}
