//! A retrying run sees the driver's errors through the caller's own type.

use std::{error::Error as _, time::Duration};

use anyhow::{Result, ensure};
use fenced_conformance::stores::token;
use fenced_store::{Claim, ErrorKind, Fenced, Retry, Store, WorkError};
use fenced_tests::{eventually, runner::Suite, servers::Kind};
use futures_util::TryStreamExt;
use lock_core::{Locks, Memory};
use parking_lot::Mutex;
use tokio::sync::Barrier;

use crate::place::{Connection, Place, Sql, stage};

pub fn register<DB: Sql>(suite: &mut Suite) {
    cases!(suite, DB, [a_store_opens_from_its_url, the_callers_bad_sql_is_not_retried]);
    if DB::KIND.has_server() {
        cases!(
            suite,
            DB,
            [
                an_evicted_statement_is_retried,
                a_deadlock_is_retried,
                a_read_that_lost_its_connection_is_retried,
                a_cancelled_commit_is_not_repeated,
                waiting_for_the_pool_evicts_no_one,
            ]
        );
    }
}

#[derive(Debug, thiserror::Error)]
enum Transparent {
    #[error(transparent)]
    Fenced(#[from] fenced_store::Error),
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

#[derive(Debug, thiserror::Error)]
enum Worded {
    #[error("locking failed")]
    Fenced(#[from] fenced_store::Error),
    #[error("the database failed")]
    Database(#[from] sqlx::Error),
}

async fn execute<DB: Sql>(connection: &mut Connection<DB>, sql: &str) -> sqlx::Result<()> {
    DB::rows(connection, sql).try_for_each(|_| async { Ok(()) }).await
}

async fn fenced<DB: Sql>(place: &Place<DB>, service: &Memory) -> Result<Fenced<DB>> {
    let store = place.store().await?.evict_after(Duration::ZERO);
    Ok(Fenced::new(Locks::connect(service.clone()).await?, store))
}

async fn an_evicted_statement_is_retried<DB: Sql>(place: Place<DB>) -> Result<()> {
    evicted::<DB, Transparent, _>(&place, "transparent").await?;
    evicted::<DB, Worded, _>(&place, "worded").await?;
    evicted::<DB, anyhow::Error, _>(&place, "anyhow").await?;
    place.expect(&[("transparent", 2), ("worded", 2), ("anyhow", 2)]).await
}

async fn evicted<DB: Sql, E: WorkError<Via> + From<sqlx::Error>, Via>(
    place: &Place<DB>,
    key: &str,
) -> Result<()> {
    let service = Memory::new();
    let (fenced, rival) = (fenced(place, &service).await?, fenced(place, &service).await?);
    let attempts = Mutex::new(0);
    let work = async |claim: &mut Claim<DB>| {
        *attempts.lock() += 1;
        let attempt = *attempts.lock();
        let mut tx = claim.begin().await?;
        if attempt == 1 {
            service.expire(key);
            rival.lock(key).await?.release().await?;
        }
        execute::<DB>(&mut tx, &format!("INSERT INTO cells VALUES ('{key}', {attempt})")).await?;
        Ok::<_, E>(tx.commit().await?)
    };
    let outcome = fenced.retrying(Retry::default()).run(key, work).await;
    outcome.map_err(|error| anyhow::anyhow!("{key}: {}", error.as_error()))
}

async fn a_deadlock_is_retried<DB: Sql>(place: Place<DB>) -> Result<()> {
    place.link.execute("INSERT INTO cells VALUES ('a', 0), ('b', 0)").await?;
    let fenced = fenced(&place, &Memory::new()).await?;
    let (attempts, both_have_one) = (Mutex::new(0), Barrier::new(2));
    let add = |key| format!("UPDATE cells SET v = v + 1 WHERE k = '{key}'");
    let cross = async |[first, second]: [&'static str; 2]| {
        let work = async |claim: &mut Claim<DB>| {
            *attempts.lock() += 1;
            let is_first_round = *attempts.lock() <= 2;
            let mut tx = claim.begin().await?;
            execute::<DB>(&mut tx, &add(first)).await?;
            if is_first_round {
                both_have_one.wait().await;
            }
            execute::<DB>(&mut tx, &add(second)).await?;
            Ok::<_, Transparent>(tx.commit().await?)
        };
        fenced.retrying(Retry::default()).run(first, work).await
    };
    tokio::try_join!(cross(["a", "b"]), cross(["b", "a"]))?;
    ensure!(*attempts.lock() > 2);
    place.expect(&[("a", 2), ("b", 2)]).await
}

async fn a_read_that_lost_its_connection_is_retried<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (proxy, proxied) = place.proxied().await?;
    let (fenced, attempts) = (fenced(&proxied, &Memory::new()).await?, Mutex::new(0));
    let work = async |claim: &mut Claim<DB>| {
        *attempts.lock() += 1;
        let mut read = claim.read().await?;
        if *attempts.lock() == 1 {
            proxy.cut();
        }
        Ok::<_, Transparent>(execute::<DB>(&mut read, "SELECT v FROM cells").await?)
    };
    fenced.retrying(Retry::default()).run("a", work).await?;
    ensure!(*attempts.lock() == 2);
    Ok(())
}

async fn a_cancelled_commit_is_not_repeated<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (fenced, attempts) = (fenced(&place, &Memory::new()).await?, Mutex::new(0));
    let work = async |claim: &mut Claim<DB>| {
        *attempts.lock() += 1;
        let mut tx = stage(claim, "a").await?;
        // If this thread is descheduled after sending, the reply can come within the same poll.
        while let Some(committed) = futures_util::FutureExt::now_or_never(tx.commit()) {
            committed?;
            tx = claim.begin().await?;
        }
        Err::<(), anyhow::Error>(fenced_store::Error::unavailable("it took too long").into())
    };
    let error = fenced.retrying(Retry::default()).run("a", work).await.err();
    let kind = error.and_then(|error| error.downcast_ref().map(fenced_store::Error::kind));
    ensure!(kind == Some(ErrorKind::OutcomeUnknown) && *attempts.lock() == 1, "{kind:?}");
    Ok(())
}

async fn the_callers_bad_sql_is_not_retried<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (fenced, attempts) = (fenced(&place, &Memory::new()).await?, Mutex::new(0));
    let work = async |claim: &mut Claim<DB>| {
        *attempts.lock() += 1;
        let mut tx = claim.begin().await?;
        Ok::<_, fenced_store::Error>(execute::<DB>(&mut tx, "SELECT * FROM nowhere").await?)
    };
    let Err(error) = fenced.retrying(Retry::default()).run("a", work).await else {
        anyhow::bail!("there is such a table")
    };
    ensure!(error.source().is_some_and(|source| source.is::<sqlx::Error>()));
    ensure!(*attempts.lock() == 1);
    Ok(())
}

async fn a_store_opens_from_its_url<DB: Sql>(place: Place<DB>) -> Result<()> {
    let url = place.link.to_string();
    ensure!(Store::open(&url).await.is_err());
    let mut claim = Store::new(&url).await?.claim(token("a", 1)?).await?;
    let mut tx = claim.begin().await?;
    let connection = tx.driver::<DB>().ok_or_else(|| anyhow::anyhow!("another kind"))?;
    execute::<DB>(connection, "INSERT INTO cells VALUES ('a', 1)").await?;
    tx.commit().await?;
    drop(Store::open(&url).await?.claim(token("a", 2)?).await?);
    ensure!(claim.begin().await.is_err_and(|error| error.kind() == ErrorKind::Stale));
    place.expect(&[("a", 1)]).await
}

/// The claim's first request is held up for longer than the grace period, and only then meets the
/// earlier holder's transaction, which has just begun.
async fn waiting_for_the_pool_evicts_no_one<DB: Sql>(place: Place<DB>) -> Result<()> {
    const GRACE: Duration = Duration::from_secs(3);
    let (proxy, proxied) = place.proxied().await?;
    let store = proxied.store().await?.evict_after(GRACE);
    let (mut old, next) = (place.store().await?.claim(token("a", 1)?).await?, token("a", 2)?);

    proxy.hold_requests();
    let holder = async {
        let began = tokio::time::Instant::now();
        eventually("the grace period has passed", || async { began.elapsed() > GRACE }).await?;
        let tx = stage(&mut old, "a").await?;
        proxy.heal();
        let waits = || async {
            let innodb = "SELECT COUNT(*) FROM information_schema.processlist \
                WHERE db = DATABASE() AND state = 'Updating'";
            anyhow::Ok(match DB::KIND {
                Kind::MySql => place.link.query_text(innodb).await? != "0",
                _ => place.has_waiter().await?,
            })
        };
        eventually("the claim waits for the fence", waits).await?;
        anyhow::Ok(tx.commit().await?)
    };
    let (claimed, committed) = tokio::join!(store.claim(&next), holder);
    committed?;
    drop(claimed?);
    place.expect(&[("a", 1)]).await
}
