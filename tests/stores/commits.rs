//! What `commit` says is true, whatever happened to the transaction underneath.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::{
    ErrorKind::{Conflict, Other, OutcomeUnknown, Unavailable},
    Isolation, Store, Transaction,
};
use fenced_tests::{eventually, runner::Suite, servers::Kind};
use sqlx::Connection;

use crate::place::{Place, Sql, get, run, set, stage};

pub fn register<DB: Sql>(suite: &mut Suite) {
    cases!(
        suite,
        DB,
        [
            a_swallowed_error_is_not_reported_as_a_commit,
            ddl_commits_nothing,
            a_manual_commit_or_rollback_is_not_misreported,
            savepoints_nest_and_keep_the_guard,
            a_savepoint_that_never_began_lets_no_write_out,
        ]
    );
    if DB::KIND == Kind::Sqlite {
        return cases!(suite, DB, [nothing_lands_after_insert_or_rollback]);
    }
    cases!(
        suite,
        DB,
        [
            nothing_of_a_deadlock_victim_lands,
            a_lost_commit_reply_is_an_unknown_outcome,
            a_connection_lost_before_the_commit_is_unavailable,
            the_chosen_isolation_level_applies_to_one_transaction,
        ]
    );
    if DB::KIND == Kind::Postgres {
        cases!(suite, DB, [a_serialization_failure_at_commit_is_a_conflict]);
    }
}

/// Writes "before", runs `statement`, writes "after" and commits, ignoring every error on the way.
/// Then the same connection must serve the next transaction as usual.
async fn press_on_after<DB: Sql>(
    place: &Place<DB>,
    statement: &str,
) -> Result<fenced_store::Result<()>> {
    place.link.execute("DELETE FROM cells").await?;
    let store = Store::new(place.pool(1).await?).await?;
    let mut claim = store.claim(token(statement, 1)?).await?;
    let mut tx = stage(&mut claim, "before").await?;
    let _ = run::<DB>(&mut tx, statement).await;
    let _ = set::<DB>(&mut tx, "after", 1).await;
    let outcome = tx.commit().await;

    stage(&mut claim, "next").await?.commit().await?;
    match &outcome {
        Err(error) if error.kind() == OutcomeUnknown => {}
        known => {
            let landed = known.is_ok().into();
            place.expect(&[("before", landed), ("after", landed), ("next", 1)]).await?;
        }
    }
    Ok(outcome)
}

async fn a_swallowed_error_is_not_reported_as_a_commit<DB: Sql>(place: Place<DB>) -> Result<()> {
    let outcome = press_on_after(&place, "INSERT INTO cells VALUES ('before', 2)").await?;
    // Postgres fails the whole transaction, and the others that statement alone.
    if DB::KIND == Kind::Postgres { fails(Other, outcome).map(drop) } else { Ok(outcome?) }
}

async fn nothing_lands_after_insert_or_rollback<DB: Sql>(place: Place<DB>) -> Result<()> {
    let insert = "INSERT OR ROLLBACK INTO cells VALUES ('before', 2)";
    fails(Other, press_on_after(&place, insert).await?).map(drop)
}

async fn a_manual_commit_or_rollback_is_not_misreported<DB: Sql>(place: Place<DB>) -> Result<()> {
    for statement in ["COMMIT", "ROLLBACK", "ROLLBACK; BEGIN"] {
        let outcome = press_on_after(&place, statement).await?;
        match DB::KIND {
            // The server refuses the statement, and the transaction carries on.
            Kind::MySql => outcome?,
            Kind::Sqlite => drop(fails(Other, outcome)?),
            _ => drop(fails(OutcomeUnknown, outcome)?),
        }
    }
    Ok(())
}

async fn ddl_commits_nothing<DB: Sql>(place: Place<DB>) -> Result<()> {
    let mut claim = place.store().await?.claim(token("a", 1)?).await?;
    let mut tx = stage(&mut claim, "before").await?;
    let created = run::<DB>(&mut tx, "CREATE TABLE extra (v BIGINT)").await;
    ensure!(created.is_err() == (DB::KIND == Kind::MySql), "{created:?}");
    set::<DB>(&mut tx, "after", 1).await?;
    tx.rollback().await?;
    place.expect(&[("before", 0), ("after", 0)]).await
}

async fn savepoints_nest_and_keep_the_guard<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (mut claim, next) = (place.store().await?.claim(token("a", 1)?).await?, token("a", 2)?);
    let patient = place.store().await?.evict_after(Duration::MAX);
    let mut tx = claim.begin().await?;
    let mut outer = tx.begin().await?;
    set::<DB>(&mut outer, "kept", 1).await?;
    let mut inner = outer.begin().await?;
    set::<DB>(&mut inner, "dropped", 1).await?;
    drop(inner);
    outer.commit().await?;
    let mut failed = tx.begin().await?;
    fails(Other, run::<DB>(&mut failed, "INSERT INTO cells VALUES ('kept', 2)").await)?;
    failed.rollback().await?;
    place.expect(&[("kept", 0)]).await?;

    let early = tokio::time::timeout(Duration::from_millis(700), patient.claim(next)).await;
    ensure!(early.is_err(), "the fence was let go: {early:?}");
    tx.commit().await?;
    place.expect(&[("kept", 1), ("dropped", 0)]).await
}

async fn a_savepoint_that_never_began_lets_no_write_out<DB: Sql>(place: Place<DB>) -> Result<()> {
    let mut claim = place.store().await?.claim(token("a", 1)?).await?;
    for cancelled in [true, false] {
        let mut tx = claim.begin().await?;
        match cancelled {
            true => drop(futures_util::FutureExt::now_or_never(tx.begin())),
            false => ensure!(tx.begin_with("BEGIN").await.is_err()),
        }
        for _ in 0..3 {
            let _ = set::<DB>(&mut tx, "after", 1).await;
        }
        tx.rollback().await?;
        place.expect(&[("after", 0)]).await?;
    }
    Ok(())
}

pub async fn nothing_of_a_deadlock_victim_lands<DB: Sql>(place: Place<DB>) -> Result<()> {
    let store = place.store().await?;
    let (mut a, mut b) = (store.claim(token("a", 1)?).await?, store.claim(token("b", 1)?).await?);
    let (first, second) = (stage(&mut a, "a").await?, stage(&mut b, "b").await?);
    let cross = async |mut tx: Transaction<'_, DB>, theirs: &str, after: &str| {
        let crossed = set::<DB>(&mut tx, theirs, 2).await;
        let _ = set::<DB>(&mut tx, after, 1).await;
        (crossed, tx.commit().await)
    };
    let (victim, cells) = match tokio::join!(cross(first, "b", "a2"), cross(second, "a", "b2")) {
        ((Ok(()), Ok(())), victim) => (victim, [("a", 1), ("b", 2), ("a2", 1), ("b2", 0)]),
        (victim, (Ok(()), Ok(()))) => (victim, [("a", 2), ("b", 1), ("a2", 0), ("b2", 1)]),
        neither => bail!("neither survived: {neither:?}"),
    };
    fails(Conflict, victim.0)?;
    ensure!(victim.1.as_ref().is_err_and(|error| error.kind() != OutcomeUnknown), "{:?}", victim.1);
    place.expect(&cells).await
}

async fn a_serialization_failure_at_commit_is_a_conflict<DB: Sql>(place: Place<DB>) -> Result<()> {
    let store = place.store().await?;
    let (mut a, mut b) = (store.claim(token("a", 1)?).await?, store.claim(token("b", 1)?).await?);
    let mut first = a.begin_with(Isolation::Serializable).await?;
    let mut second = b.begin_with(Isolation::Serializable).await?;
    for (tx, theirs, own) in [(&mut first, "b", "a"), (&mut second, "a", "b")] {
        get::<DB>(tx, theirs).await?;
        set::<DB>(tx, own, 1).await?;
    }
    first.commit().await?;
    fails(Conflict, second.commit().await)?;
    place.expect(&[("a", 1), ("b", 0)]).await
}

async fn a_lost_commit_reply_is_an_unknown_outcome<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (proxy, proxied) = place.proxied().await?;
    let store = Store::new(proxied.pool(1).await?).await?.evict_after(Duration::MAX);
    let mut claim = store.claim(token("a", 1)?).await?;
    let tx = stage(&mut claim, "a").await?;

    // The latency leaves time to spoil the link between the last request and its reply.
    let last = proxy.traffic().requests + if DB::KIND == Kind::MySql { 2 } else { 1 };
    proxy.set_latency(Duration::from_secs(2));
    let sabotage = async {
        eventually("the commit is sent", || async { proxy.traffic().requests >= last }).await?;
        proxy.lose_replies();
        eventually("its reply is lost", || async { proxy.traffic().lost_bytes > 0 }).await?;
        proxy.heal();
        anyhow::Ok(())
    };
    let (outcome, sabotage) = tokio::join!(tx.commit(), sabotage);
    sabotage?;
    fails(OutcomeUnknown, outcome)?;
    ensure!(get::<DB>(&mut *claim.begin().await?, "a").await? == 1);
    Ok(())
}

async fn a_connection_lost_before_the_commit_is_unavailable<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let (proxy, proxied) = place.proxied().await?;
    let mut claim = proxied.store().await?.claim(token("a", 1)?).await?;
    let mut tx = stage(&mut claim, "a").await?;
    proxy.cut();
    fails(Unavailable, set::<DB>(&mut tx, "b", 1).await)?;
    fails(Unavailable, tx.commit().await)?;
    stage(&mut claim, "c").await?.commit().await?;
    place.expect(&[("a", 0), ("c", 1)]).await
}

async fn the_chosen_isolation_level_applies_to_one_transaction<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let mut claim = Store::new(place.pool(1).await?).await?.claim(token("a", 1)?).await?;
    let mut stranger = place.pool(1).await?.acquire().await?;
    let by_default = DB::KIND == Kind::MySql;
    for (level, repeatable) in [
        (Some(Isolation::RepeatableRead), true),
        (None, by_default),
        (Some(Isolation::ReadCommitted), false),
        (None, by_default),
    ] {
        let mut tx = match level {
            Some(level) => claim.begin_with(level).await?,
            None => claim.begin().await?,
        };
        let seen = get::<DB>(&mut tx, "a").await?;
        set::<DB>(&mut stranger, "a", seen + 1).await?;
        ensure!((get::<DB>(&mut tx, "a").await? == seen) == repeatable, "at {level:?}");
        tx.commit().await?;
    }
    Ok(())
}
