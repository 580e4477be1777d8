//! What a guarded read costs, and what it sees.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::{ErrorKind::Stale, Isolation, Store};
use fenced_tests::{eventually, runner::Suite, servers::Kind};
use sqlx::postgres::PgPoolOptions;
use sqlx::{Postgres, Sqlite, SqlitePool};

use crate::place::{Place, Sql, get, run, set, stage};

pub fn register<DB: Sql>(suite: &mut Suite) {
    cases!(suite, DB, [an_open_read_holds_up_no_one_and_keeps_its_view, a_read_refuses_writes]);
    if DB::KIND == Kind::Sqlite {
        return cases!(suite, Sqlite, [without_wal_an_open_read_holds_up_no_one]);
    }
    if DB::KIND == Kind::Postgres {
        cases!(
            suite,
            Postgres,
            [
                a_read_passes_its_connection_to_its_own_transaction_alone,
                a_transaction_follows_a_read_whose_statement_still_runs,
            ]
        );
    }
    cases!(
        suite,
        DB,
        [a_read_adds_one_round_trip, an_abandoned_commit_is_found_under_the_same_claim]
    );
}

async fn an_open_read_holds_up_no_one_and_keeps_its_view<DB: Sql>(place: Place<DB>) -> Result<()> {
    let mut old = place.store().await?.claim(token("a", 1)?).await?;
    let mut read = old.read().await?;

    let patient = place.store().await?.evict_after(Duration::MAX);
    stage(&mut patient.claim(token("a", 2)?).await?, "a").await?.commit().await?;

    ensure!(get::<DB>(&mut read, "a").await? == 0, "the read saw past its own fence");
    drop(read);
    fails(Stale, old.begin().await).map(drop)
}

async fn without_wal_an_open_read_holds_up_no_one(_: Place<Sqlite>) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let file = format!("sqlite://{}/plain.db?mode=rwc", directory.path().display());
    for url in [&file, "sqlite::memory:"] {
        let pool = SqlitePool::connect(url).await?;
        sqlx::query("CREATE TABLE cells (k TEXT PRIMARY KEY, v)").execute(&pool).await?;
        let store = Store::new(pool).await?;
        let mut old = store.claim(token("a", 1)?).await?;
        let mut read = old.read().await?;
        get::<Sqlite>(&mut read, "a").await?;
        stage(&mut store.claim(token("a", 2)?).await?, "a").await?.commit().await?;
        drop(read);
        fails(Stale, old.begin().await)?;
    }
    Ok(())
}

async fn a_read_refuses_writes<DB: Sql>(place: Place<DB>) -> Result<()> {
    let pool = place.pool(1).await?;
    let mut claim = Store::new(pool.clone()).await?.claim(token("a", 1)?).await?;
    ensure!(set::<DB>(&mut *claim.read().await?, "read", 1).await.is_err());
    let script = "COMMIT; INSERT INTO cells VALUES ('read', 1)";
    ensure!(run::<DB>(&mut *claim.read().await?, script).await.is_err());
    set::<DB>(&mut *pool.acquire().await?, "plain", 1).await?;
    place.expect(&[("read", 0), ("plain", 1)]).await
}

async fn a_read_adds_one_round_trip<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (proxy, proxied) = place.proxied().await?;
    let pool = proxied.pool(1).await?;
    let mut claim = Store::new(pool.clone()).await?.claim(token("a", 1)?).await?;
    let requests = async || {
        eventually("the connection is back", || async { pool.num_idle() == 1 }).await?;
        anyhow::Ok(proxy.traffic().requests)
    };
    let start = requests().await?;
    get::<DB>(&mut *pool.acquire().await?, "a").await?;
    let middle = requests().await?;
    get::<DB>(&mut *claim.read().await?, "a").await?;
    let (plain, guarded) = (middle - start, requests().await? - middle);
    // The read's end cannot share the pool's ping. No caller waits for either.
    let background = if DB::KIND == Kind::MySql { 2 } else { 1 };
    ensure!(guarded <= plain + 1 + background, "{guarded} round trips, against {plain}");
    Ok(())
}

async fn a_read_passes_its_connection_to_its_own_transaction_alone(
    place: Place<Postgres>,
) -> Result<()> {
    let acquired = Arc::new(AtomicUsize::new(0));
    let count = acquired.clone();
    let options = PgPoolOptions::new().max_connections(1).before_acquire(move |_, _| {
        count.fetch_add(1, SeqCst);
        Box::pin(async { Ok(true) })
    });
    let store = Store::new(options.connect(&place.link.for_sqlx()).await?).await?;
    let mut claim = store.claim(token("a", 1)?).await?;
    let mut stranger = store.claim(token("b", 1)?).await?;

    // In a task, where the rollback of a read seldom starts before the caller's next step.
    let passed_on = tokio::spawn(async move {
        let mut passed_on = 0;
        for round in 1..=50 {
            let before = acquired.load(SeqCst);
            drop(claim.read().await?);
            drop(claim.read().await?);
            stage(&mut stranger, "b").await?.commit().await?;
            ensure!(acquired.load(SeqCst) == before + 3, "a connection skipped the pool's hook");

            run::<Postgres>(&mut *claim.read().await?, "SET search_path = nowhere").await?;
            let mut tx = claim.begin().await?;
            set::<Postgres>(&mut tx, "a", round).await?;
            tx.commit().await?;
            passed_on += before + 5 - acquired.load(SeqCst);
        }
        Ok(passed_on)
    });
    ensure!(passed_on.await?? > 0, "each transaction went back to the pool");
    place.expect(&[("a", 50)]).await
}

async fn a_transaction_follows_a_read_whose_statement_still_runs(
    place: Place<Postgres>,
) -> Result<()> {
    let mut claim = Store::new(place.pool(3).await?).await?.claim(token("a", 1)?).await?;
    let mut blocker = place.pool(1).await?.begin().await?;
    sqlx::query("SELECT pg_advisory_xact_lock(7)").execute(&mut *blocker).await?;

    let mut read = claim.read().await?;
    tokio::select! {
        ended = run::<Postgres>(&mut read, "SELECT FROM pg_advisory_xact_lock(7)") => {
            anyhow::bail!("the statement ended: {ended:?}")
        }
        waits = eventually("the statement waits", || place.has_waiter()) => waits?,
    }
    drop(read);
    stage(&mut claim, "a").await?.commit().await?;
    place.expect(&[("a", 1)]).await
}

async fn an_abandoned_commit_is_found_under_the_same_claim<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let (proxy, proxied) = place.proxied().await?;
    let store = proxied.store().await?.evict_after(Duration::MAX);
    let mut claim = store.claim(token("a", 1)?).await?;
    let levels = [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable];
    for (round, level) in levels.map(Some).into_iter().chain([None]).enumerate() {
        let key = format!("request-{round}");
        let tx = stage(&mut claim, &key).await?;

        // The commit is sent, is held up on its way, and its caller stops waiting.
        let sent = proxy.traffic();
        proxy.set_latency(Duration::from_millis(500));
        let hold = async {
            if DB::KIND == Kind::MySql {
                let ended = || async { proxy.traffic().requests > sent.requests };
                eventually("XA END is sent", ended).await?;
            }
            proxy.hold_requests();
            eventually("the commit is held", || async {
                proxy.traffic().held_bytes > sent.held_bytes
            })
            .await
        };
        tokio::select! {
            biased;
            held = hold => held?,
            outcome = tx.commit() => anyhow::bail!("the commit ended: {outcome:?}"),
        }
        proxy.pass_others();
        proxy.set_latency(Duration::ZERO);

        let look = async {
            match level {
                Some(level) => get::<DB>(&mut *claim.begin_with(level).await?, &key).await,
                None => get::<DB>(&mut *claim.read().await?, &key).await,
            }
        };
        let mut look = std::pin::pin!(look);
        tokio::select! {
            found = &mut look => anyhow::bail!("{level:?} ran ahead of the commit: {found:?}"),
            waits = eventually("the look-up waits", || place.has_waiter()) => waits?,
        }
        proxy.heal();
        let found = look.await?;
        ensure!(found == place.committed(&key).await?, "{level:?} missed the commit");
        ensure!(found == 1, "the commit did not land, so the case shows nothing");
    }
    Ok(())
}
