//! Whom a successor evicts on a real server, whom it never does, and what it says if it cannot.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::{
    ErrorKind::{Busy, Stale},
    Fence, Source, Store, Transaction,
    sql::TABLES,
    storage::Move,
};
use fenced_tests::{eventually, eventually_within, runner::Suite, servers::Kind};
use futures_util::TryStreamExt;
use tokio::time::timeout;

use crate::place::{DATA_PRIVILEGES, Place, Sql, run, says, set, stage};

/// The time within which a successor gets past a frozen holder.
const PROMISED: Duration = Duration::from_secs(5);
/// Well short of the time for which the servers would let a statement wait.
const PROMPT: Duration = Duration::from_secs(15);

pub fn register<DB: Sql>(suite: &mut Suite) {
    if DB::KIND == Kind::Sqlite {
        return cases!(suite, DB, [a_frozen_writer_gets_its_successor_an_error_that_says_why]);
    }
    cases!(
        suite,
        DB,
        [
            a_holder_whose_statement_never_arrives_is_evicted,
            a_holder_cut_off_from_its_running_statement_is_evicted,
            a_holder_that_stops_reading_a_large_result_is_evicted,
            a_holder_is_evicted_while_the_pool_is_exhausted,
            a_holder_is_evicted_but_not_the_stranger_it_waits_for,
            a_stranger_on_a_fence_is_not_evicted_and_blocks_only_that_name,
            a_migration_is_not_evicted,
            a_user_with_data_privileges_evicts_its_own,
            a_missing_privilege_to_evict_is_named,
            a_claim_queues_ahead_of_a_busy_old_holder,
            an_overtaken_claim_does_not_queue_behind_its_successor,
        ]
    );
}

/// Takes "a" over from the holder of token 1, and sets it to 2.
async fn take_over<DB: Sql>(place: &Place<DB>) -> Result<()> {
    let store = place.store().await?;
    let claiming = timeout(PROMISED, store.claim(token("a", 2)?));
    let mut claim = claiming.await.context("the holder was not evicted")??;
    let mut tx = claim.begin().await?;
    set::<DB>(&mut tx, "a", 2).await?;
    Ok(tx.commit().await?)
}

async fn lost_to_successor<DB: Sql>(place: &Place<DB>, tx: Transaction<'_, DB>) -> Result<()> {
    fails(Stale, tx.commit().await)?;
    place.expect(&[("a", 2), ("b", 0)]).await
}

/// Runs `statement` until `condition` holds, and then abandons it, as a frozen client would.
async fn freeze_in<DB: Sql>(
    tx: &mut Transaction<'_, DB>,
    statement: &str,
    condition: impl Future<Output = Result<()>>,
) -> Result<()> {
    tokio::select! {
        ended = run::<DB>(tx, statement) => bail!("the statement ended, with {ended:?}"),
        held = condition => held,
    }
}

/// Waits until another session is running exactly this statement.
async fn running<DB: Sql>(place: &Place<DB>, statement: &str) -> Result<()> {
    let sessions = match DB::KIND {
        Kind::Postgres => "pg_stat_activity WHERE datname = current_database() AND query",
        _ => "information_schema.processlist WHERE db = DATABASE() AND info",
    };
    let sql = format!("SELECT 1 FROM {sessions} = '{}'", statement.replace('\'', "''"));
    eventually("it runs", || async { place.link.query_text(&sql).await.map(|_| true) }).await
}

async fn a_holder_whose_statement_never_arrives_is_evicted<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let (proxy, proxied) = place.proxied().await?;
    let mut old = proxied.store().await?.claim(token("a", 1)?).await?;
    let mut tx = stage(&mut old, "a").await?;
    proxy.hold_requests();
    let held = eventually("it is held", || async { proxy.traffic().held_bytes > 0 });
    freeze_in(&mut tx, "INSERT INTO cells VALUES ('b', 1)", held).await?;
    take_over(&place).await?;
    proxy.heal();
    lost_to_successor(&place, tx).await
}

async fn a_holder_cut_off_from_its_running_statement_is_evicted<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let (proxy, proxied) = place.proxied().await?;
    let mut old = proxied.store().await?.claim(token("a", 1)?).await?;
    let mut tx = stage(&mut old, "a").await?;
    let sleep = if DB::KIND == Kind::Postgres { "SELECT pg_sleep(60)" } else { "DO SLEEP(60)" };
    freeze_in(&mut tx, sleep, running(&place, sleep)).await?;
    proxy.black_hole();
    take_over(&place).await?;
    proxy.heal();
    lost_to_successor(&place, tx).await
}

async fn a_holder_that_stops_reading_a_large_result_is_evicted<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let mut old = place.store().await?.claim(token("a", 1)?).await?;
    let mut tx = stage(&mut old, "a").await?;
    // 100,000 rows of 4 kB: far more than the sockets can buffer.
    let digits = (0..10).map(|digit| format!("SELECT {digit} AS d")).collect::<Vec<_>>();
    let tables = (0..5).map(|table| format!("({}) t{table}", digits.join(" UNION ALL ")));
    let columns = vec![i64::MAX.to_string(); 200].join(", ");
    let sql = format!("SELECT {columns} FROM {}", tables.collect::<Vec<_>>().join(", "));
    ensure!(DB::rows(&mut tx, &sql).try_next().await?.is_some());
    take_over(&place).await?;
    lost_to_successor(&place, tx).await
}

async fn a_holder_is_evicted_while_the_pool_is_exhausted<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (store, observer) = (Store::new(place.pool(1).await?).await?, place.store().await?);
    let mut old = store.claim(token("a", 1)?).await?;
    let tx = stage(&mut old, "a").await?;

    let next = token("a", 2)?;
    let victim = async {
        let moved = || async {
            observer.fence(next.namespace(), "a").await.map(|fence| fence == Fence::of(&next))
        };
        eventually_within(PROMISED, "the fence has moved", moved).await?;
        fails(Stale, tx.commit().await)
    };
    let (claim, victim) = tokio::join!(store.claim(&next), victim);
    victim?;
    stage(&mut claim?, "b").await?.commit().await?;
    place.expect(&[("a", 0), ("b", 1)]).await
}

async fn a_holder_is_evicted_but_not_the_stranger_it_waits_for<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let mut old = place.store().await?.claim(token("a", 1)?).await?;
    let mut stranger = place.pool(1).await?.begin().await?;
    set::<DB>(&mut stranger, "c", 3).await?;
    let mut tx = stage(&mut old, "a").await?;
    let insert = "INSERT INTO cells VALUES ('c', 1)";
    freeze_in(&mut tx, insert, running(&place, insert)).await?;

    take_over(&place).await?;
    stranger.commit().await?;
    lost_to_successor(&place, tx).await?;
    place.expect(&[("c", 3)]).await
}

async fn a_stranger_on_a_fence_is_not_evicted_and_blocks_only_that_name<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let store = place.store().await?;
    drop(store.claim([token("a", 1)?, token("z", 1)?]).await?);
    let mut stranger = place.pool(1).await?.begin().await?;
    let lock = "SELECT 1 FROM fenced_fences WHERE namespace = 'default' AND name = 'a' FOR UPDATE";
    ensure!(run::<DB>(&mut stranger, lock).await? == 1);

    let (blocked, free) = (token("a", 2)?, token("z", 2)?);
    let both = async { tokio::join!(store.claim(blocked), store.claim(free)) };
    let (blocked, free) = timeout(PROMPT, both).await?;
    says(&fails(Busy, blocked)?, "not evicted")?;
    drop(free?);

    set::<DB>(&mut stranger, "b", 1).await?;
    stranger.commit().await?;
    Ok(store.claim(token("a", 3)?).await.map(drop)?)
}

async fn a_migration_is_not_evicted<DB: Sql>(place: Place<DB>) -> Result<()> {
    let store = place.store().await?;
    drop(store.claim(token("a", 1)?).await?);
    let (start, finish) = match DB::KIND {
        Kind::Postgres => ("BEGIN; ALTER TABLE fenced_fences ADD note text", "COMMIT"),
        _ => ("LOCK TABLES fenced_fences WRITE", "UNLOCK TABLES"),
    };
    let mut migration = place.pool(1).await?.acquire().await?;
    run::<DB>(&mut migration, start).await?;
    says(&fails(Busy, timeout(PROMPT, store.claim(token("a", 2)?)).await?)?, "not evicted")?;
    run::<DB>(&mut migration, finish).await?;
    Ok(store.claim(token("a", 3)?).await.map(drop)?)
}

async fn a_user_with_data_privileges_evicts_its_own<DB: Sql>(place: Place<DB>) -> Result<()> {
    place.store().await?;
    let user = place.as_user("app", DATA_PRIVILEGES, &TABLES).await?;
    let mut old = user.store().await?.claim(token("a", 1)?).await?;
    let tx = stage(&mut old, "a").await?;
    take_over(&user).await?;
    lost_to_successor(&place, tx).await
}

async fn a_missing_privilege_to_evict_is_named<DB: Sql>(place: Place<DB>) -> Result<()> {
    place.store().await?;
    let holder = place.as_user("holder", DATA_PRIVILEGES, &TABLES).await?.store().await?;
    let successor = place.as_user("successor", DATA_PRIVILEGES, &TABLES).await?;
    let mut old = holder.claim(token("a", 1)?).await?;
    let tx = stage(&mut old, "a").await?;

    let store = successor.store().await?;
    let error = fails(Busy, timeout(PROMPT, store.claim(token("a", 2)?)).await?)?;
    let remedy = if DB::KIND == Kind::Postgres { "pg_signal_backend" } else { "CONNECTION_ADMIN" };
    says(&error, remedy)?;
    Ok(tx.commit().await?)
}

/// With eviction off, the claim gets through only by keeping its place in the server's queue.
async fn a_claim_queues_ahead_of_a_busy_old_holder<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (store, patient) = (place.store().await?, place.store().await?.evict_after(Duration::MAX));
    let (old, new) = (token("a", 1)?, token("a", 2)?);
    let work = async || {
        let mut claim = store.claim(&old).await?;
        loop {
            let mut tx = claim.begin().await?;
            set::<DB>(&mut tx, "a", 1).await?;
            tokio::time::sleep(Duration::from_millis(100)).await;
            tx.commit().await?;
        }
    };
    let successor = async {
        eventually("they work", || async { place.committed("a").await.map(|a| a == 1) }).await?;
        anyhow::Ok(patient.claim(&new).await?)
    };
    let all = async { tokio::join!(successor, work(), work(), work()) };
    let (claim, first, second, third) = timeout(PROMPT, all).await.context("it starved")?;
    for stopped in [first, second, third] {
        fails::<()>(Stale, stopped)?;
    }
    claim.map(drop)
}

/// What the retry of a blocked claim meets, if a later holder has got in meanwhile.
async fn an_overtaken_claim_does_not_queue_behind_its_successor<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let (overtaken, current) = (token("a", 2)?, token("a", 3)?);
    let mut claim = place.store().await?.claim(&current).await?;
    let tx = stage(&mut claim, "a").await?;
    let storage = place.pool(1).await?.into_storage().await?;
    let retry = [Move { name: overtaken.name().clone(), to: Fence::of(&overtaken) }];
    ensure!(storage.advance(overtaken.namespace(), &retry, true).await? == [Fence::of(&current)]);
    ensure!(!storage.evict(overtaken.namespace(), &retry[0]).await?);
    Ok(tx.commit().await?)
}

async fn a_frozen_writer_gets_its_successor_an_error_that_says_why<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let (same, other, next) = (place.store().await?, place.store().await?, token("a", 2)?);
    let mut old = same.claim(token("a", 1)?).await?;
    let tx = stage(&mut old, "a").await?;
    let claims = async { tokio::join!(same.claim(&next), other.claim(&next)) };
    for claim in <[_; 2]>::from(timeout(PROMPT, claims).await?) {
        says(&fails(Busy, claim)?, "SQLite cannot evict")?;
    }
    tx.commit().await?;
    take_over(&place).await
}
