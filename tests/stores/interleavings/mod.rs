//! Generated interleavings of a few buyers, on real stores, judged by the history checker.
//!
//! The same property runs on the guard, where it must hold, and on two broken controls, where it
//! must fail. `PROPTEST_CASES` sets how many schedules run, and `PROPTEST_RNG_SEED` which.

mod buyer;
mod plan;
mod shop;

use std::cell::RefCell;

use anyhow::{Result, bail, ensure};
use fenced_conformance::stores::Fixture;
use fenced_store::Store;
use fenced_tests::{runner::Suite, servers::Kind};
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

pub fn register_sql<DB: Sql>(suite: &mut Suite) {
    register(suite, DB::KIND, || async {
        let place = Place::<DB>::new().await?;
        Ok((Store::new(place.pool(8).await?).await?, place))
    });
}

/// `open` gives an empty store, in which five transactions can be open at once.
pub fn register<F: Fixture, O: Future<Output = Result<(Store<F::Database>, F)>>>(
    suite: &mut Suite,
    kind: Kind,
    open: impl Fn() -> O + Copy + Send + 'static,
) {
    for (name, guard) in [
        ("no_interleaving_gets_past_the_guard", Guard::Fenced),
        ("an_interleaving_gets_past_no_guard", Guard::Off),
        ("an_interleaving_gets_past_a_write_only_guard", Guard::WriteOnly),
    ] {
        suite.case(format!("{kind}::{name}"), &[kind.into()], move || async move {
            let (store, _fixture) = open().await?;
            let shop = Shop::<F>::new(store, guard, kind != Kind::Sqlite);
            if guard == Guard::Fenced { holds(&shop) } else { finds_a_violation(&shop) }
        });
    }
}

/// Runs plans until one fails, and shrinks that one. Otherwise returns how every buyer ended.
fn search<F: Fixture>(
    shop: &Shop<F>,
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

fn holds<F: Fixture>(shop: &Shop<F>) -> Result<()> {
    let ends = search(shop, plans(&[1, 1, 1, 2, 0, 0, 0, -1, -2]), Config::default())?;

    // A run in which the guard had nothing to reject would prove nothing.
    let mut wanted = vec![End::Sold, End::RolledBack, End::SoldOut];
    wanted.extend([Step::Claim, Step::Read].map(End::Rejected));
    if F::BLOCKS {
        wanted.push(End::Rejected(Step::Begin));
    }
    if shop.overtakes {
        wanted.push(End::Rejected(Step::Commit));
    }
    for end in wanted {
        ensure!(ends.contains(&end), "no buyer ended as {end:?}");
    }
    Ok(())
}

/// The controls get a lock service whose tokens only rise, and fail all the same.
fn finds_a_violation<F: Fixture>(shop: &Shop<F>) -> Result<()> {
    match search(shop, plans(&[1, 2]), Config { max_shrink_iters: 0, ..Config::default() }) {
        Err(TestError::Fail(reason, _)) if reason.message().contains(VIOLATION) => Ok(()),
        Err(other) => Err(other.into()),
        Ok(_) => bail!("the property held, so it cannot tell a guard from none"),
    }
}
