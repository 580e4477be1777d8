//! Postgres obeys SQL that ends a guarded transaction. Nothing lands for that.

use anyhow::{Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::{
    ErrorKind::{Other, OutcomeUnknown},
    Fenced, Locks, Store, Transaction,
};
use fenced_tests::{
    runner::{Need, Suite},
    servers::Kind,
};
use sqlx::{Connection, PgConnection, Postgres};

use crate::{
    conformance::behind_pgbouncer,
    place::{Place, get, run, set, stage},
};

const WRITE: &str = "INSERT INTO cells VALUES ('late', 1)";

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        Postgres,
        [
            nothing_lands_through_a_script_that_ends_the_transaction,
            nothing_lands_through_a_helper_that_retries_its_begin,
            every_way_out_leaves_the_session_as_it_was,
            a_script_that_overrides_the_guard_is_an_unknown_outcome,
            a_transaction_may_set_a_role_that_knows_nothing_of_the_store,
        ]
    );
    let needs = [Kind::Postgres.into(), Need::Program("pgbouncer")];
    suite.case("pgbouncer::what_may_have_landed_is_an_unknown_outcome", &needs, || async {
        what_may_have_landed_is_an_unknown_outcome(behind_pgbouncer().await?).await
    });
}

async fn nothing_lands_through_a_script_that_ends_the_transaction(
    place: Place<Postgres>,
) -> Result<()> {
    let mut claim = Store::new(place.pool(1).await?).await?.claim(token("a", 1)?).await?;
    for ending in ["COMMIT", "END", "COMMIT AND CHAIN", "ROLLBACK", "ABORT", "ROLLBACK; BEGIN"] {
        let mut tx = stage(&mut claim, "early").await?;
        ensure!(run::<Postgres>(&mut tx, &format!("{ending}; {WRITE}; COMMIT")).await.is_err());
        ensure!(run::<Postgres>(&mut tx, WRITE).await.is_err(), "after {ending}");
        ensure!(tx.commit().await.is_err(), "after {ending}");
        place.expect(&[("early", 0), ("late", 0)]).await?;
    }
    Ok(())
}

/// Ordinary code that was lent a connection, and wants a transaction on it.
async fn write_with_retries(connection: &mut PgConnection) -> fenced_store::Result<()> {
    for _ in 0..8 {
        if let Ok(mut tx) = connection.begin().await {
            run::<Postgres>(&mut tx, WRITE).await?;
            return Ok(tx.commit().await?);
        }
    }
    Err(fenced_store::Error::unavailable("no transaction would begin"))
}

async fn spoil(tx: &mut Transaction<'_, Postgres>) {
    drop(run::<Postgres>(tx, "SELECT 1 / 0").await);
}

async fn nothing_lands_through_a_helper_that_retries_its_begin(
    place: Place<Postgres>,
) -> Result<()> {
    let mut claim = place.store().await?.claim(token("a", 1)?).await?;
    let mut tx = stage(&mut claim, "early").await?;
    spoil(&mut tx).await;
    let refused = write_with_retries(&mut tx).await;
    ensure!(refused.is_err_and(|error| error.to_string().contains("read-only")));
    ensure!(tx.commit().await.is_err());
    place.expect(&[("early", 0), ("late", 0)]).await
}

async fn every_way_out_leaves_the_session_as_it_was(place: Place<Postgres>) -> Result<()> {
    const SOURCE: &str = "SELECT (source = 'session')::int FROM pg_settings \
        WHERE name = 'default_transaction_read_only'";
    let database = place.link.database_name();
    let overriding = place.with_session("SET default_transaction_read_only = off");
    for (number, place) in [(1, &place), (3, &overriding)] {
        let pool = place.pool(1).await?;
        let store = Store::new(pool.clone()).await?;
        let mut stale = store.claim(token("a", number)?).await?;
        let mut claim = store.claim(token("a", number + 1)?).await?;
        for way in ["commit", "rollback", "drop", "failed", "ended", "stale"] {
            match way {
                "commit" => claim.begin().await?.commit().await?,
                "rollback" => claim.begin().await?.rollback().await?,
                "drop" => drop(claim.begin().await?),
                "stale" => ensure!(stale.begin().await.is_err()),
                _ => {
                    let mut tx = claim.begin().await?;
                    let sql = if way == "failed" { "SELECT 1 / 0" } else { "ROLLBACK" };
                    drop(run::<Postgres>(&mut tx, sql).await);
                    ensure!(tx.commit().await.is_err());
                }
            }
            let mut connection = pool.acquire().await?;
            set::<Postgres>(&mut connection, way, number).await?;
            let overridden = run::<Postgres>(&mut connection, SOURCE).await? == 1;
            ensure!(overridden == (number == 3), "after {way}");
        }
        let read_only = format!("ALTER DATABASE {database} SET default_transaction_read_only = on");
        run::<Postgres>(&mut *pool.acquire().await?, &read_only).await?;
    }
    Ok(())
}

async fn a_script_that_overrides_the_guard_is_an_unknown_outcome(
    place: Place<Postgres>,
) -> Result<()> {
    let fenced = Fenced::new(Locks::connect("memory://").await?, place.store().await?);
    let script = format!("ROLLBACK; BEGIN READ WRITE; {WRITE}; COMMIT; SELECT 1 / 0");
    for rolls_back in [true, false] {
        place.link.execute("DELETE FROM cells").await?;
        let outcome = fenced.run("a", async |claim| {
            let mut tx = claim.begin().await?;
            let failed = run::<Postgres>(&mut tx, &script).await.map(drop);
            if rolls_back { tx.rollback().await } else { failed }
        });
        fails(OutcomeUnknown, outcome.await)?;
        place.expect(&[("late", 1)]).await?;
    }
    Ok(())
}

async fn a_transaction_may_set_a_role_that_knows_nothing_of_the_store(
    place: Place<Postgres>,
) -> Result<()> {
    place.as_user("tenant", "ALL", &[]).await?;
    let private = Place::<Postgres>::at(place.link.clone().param("fenced_schema", "private"));
    let mut claim = private.store().await?.claim(token("a", 1)?).await?;
    let mut tx = claim.begin().await?;
    let script = format!("SET LOCAL ROLE {}_tenant; {WRITE}", place.link.database_name());
    run::<Postgres>(&mut tx, &script).await?;
    tx.commit().await?;
    place.expect(&[("late", 1)]).await
}

async fn what_may_have_landed_is_an_unknown_outcome(place: Place<Postgres>) -> Result<()> {
    let pool = place.pool(1).await?;
    let mut claim = Store::new(pool.clone()).await?.claim(token("a", 1)?).await?;
    let script = format!("ROLLBACK; {WRITE}");
    let then_fails = format!("{script}; COMMIT; BEGIN; SELECT 1 / 0");
    for commits in [true, false] {
        for script in [None, Some(&script), Some(&then_fails)] {
            place.link.execute("DELETE FROM cells").await?;
            let mut tx = stage(&mut claim, "early").await?;
            spoil(&mut tx).await;
            match script {
                Some(script) => drop(run::<Postgres>(&mut tx, script).await),
                None => write_with_retries(&mut tx).await?,
            }
            fails(OutcomeUnknown, if commits { tx.commit().await } else { tx.rollback().await })?;
            place.expect(&[("early", 0), ("late", 1)]).await?;
        }
    }

    // A transaction that has merely failed is in no doubt, and a COMMIT is refused here too.
    let mut tx = stage(&mut claim, "early").await?;
    spoil(&mut tx).await;
    fails(Other, tx.commit().await)?;
    let mut tx = stage(&mut claim, "early").await?;
    ensure!(run::<Postgres>(&mut tx, "COMMIT").await.is_err());
    drop(tx);
    ensure!(get::<Postgres>(&mut *claim.read().await?, "early").await? == 0);
    set::<Postgres>(&mut *pool.acquire().await?, "plain", 1).await?;
    Ok(())
}
