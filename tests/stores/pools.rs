//! The guard is a good guest in the caller's pool.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use anyhow::{Context, Result, ensure};
use fenced_conformance::stores::token;
use fenced_store::{Error, Fenced, Store};
use fenced_tests::{runner::Suite, servers::Kind};
use futures_util::future::try_join_all;
use sqlx::{MySql, Postgres, Sqlite};
use tokio::time::timeout;

use crate::place::{Place, Sql, get, set};

pub fn register<DB: Sql>(suite: &mut Suite) {
    cases!(
        suite,
        DB,
        [
            cancelling_at_every_await_leaves_a_pool_of_one_clean,
            fifty_debits_share_a_pool_of_two_with_the_locks,
        ]
    );
    match DB::KIND {
        Kind::Sqlite => executors!(suite, Sqlite, "?"),
        Kind::Postgres => executors!(suite, Postgres, "$1"),
        _ => executors!(suite, MySql, "?"),
    }
}

/// Adds a case on a concrete driver, as a user would write it: that it compiles is half the test.
macro_rules! executors {
    ($suite:expr, $db:ty, $parameter:literal) => {{
        async fn insert(
            executor: impl sqlx::Executor<'_, Database = $db>,
            key: &str,
        ) -> Result<()> {
            let sql = concat!("INSERT INTO cells VALUES (", $parameter, ", 1)");
            ensure!(sqlx::query(sql).bind(key).execute(executor).await?.rows_affected() == 1);
            Ok(())
        }

        async fn sqlx_code_works_unchanged_in_a_spawned_run(place: Place<$db>) -> Result<()> {
            let locks = lock_core::Locks::connect("memory://").await?;
            let (fenced, key) = (Fenced::new(locks, place.store().await?), String::from("a"));
            let task = tokio::spawn(async move {
                let work = fenced.run(&key, async |claim| {
                    let mut tx = claim.begin().await?;
                    insert(&mut *tx, &key).await?;
                    let count = sqlx::query_scalar("SELECT COUNT(*) FROM cells");
                    let count: i64 = count.fetch_one(&mut *tx).await?;
                    tx.commit().await?;
                    anyhow::Ok(count)
                });
                work.await
            });
            ensure!(task.await?? == 1);
            place.expect(&[("a", 1)]).await
        }

        cases!($suite, $db, [sqlx_code_works_unchanged_in_a_spawned_run])
    }};
}

use executors;

/// Drops `future` when it waits for the `waits`-th time. `None` means that it was dropped.
async fn cancel_at<T>(waits: i64, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut waited) = (pin!(future), 0);
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => {
            waited += 1;
            if waited < waits { Poll::Pending } else { Poll::Ready(None) }
        }
    })
    .await
}

async fn cancelling_at_every_await_leaves_a_pool_of_one_clean<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let (pool, elsewhere) = (place.pool(1).await?, place.pool(1).await?);
    let store = Store::new(pool.clone()).await?;
    let patient = Store::new(elsewhere.clone()).await?.evict_after(Duration::MAX);
    let mut round = 0;
    for commits in [true, false] {
        // The count of waits varies from run to run, so stop only once several calls got through.
        let (mut waits, mut finished) = (0, 0);
        while finished < 3 || waits <= 5 {
            if finished == 3 {
                // On a busy machine a reply can be there before it is awaited, and little was cancelled.
                (waits, finished) = (0, 0);
            }
            (waits, round) = (waits + 1, round + 1);
            let (cancelled, next) = (token("a", 2 * round)?, token("a", 2 * round + 1)?);
            let work = async {
                let mut claim = store.claim(cancelled).await?;
                let mut tx = claim.begin().await?;
                set::<DB>(&mut tx, "left", round).await?;
                set::<DB>(&mut tx, "right", round).await?;
                if commits { tx.commit().await } else { tx.rollback().await }
            };
            finished += cancel_at(waits, work).await.transpose()?.map_or(0, |()| 1);

            let context = format!("after cancelling at wait {waits}");
            set::<DB>(&mut *pool.acquire().await?, "plain", round)
                .await
                .context(context.clone())?;
            let look = async {
                let mut claim = patient.claim(next).await?;
                let mut tx = claim.begin().await?;
                let mut seen = [0; 3];
                for (value, key) in seen.iter_mut().zip(["plain", "left", "right"]) {
                    *value = get::<DB>(&mut tx, key).await?;
                }
                tx.rollback().await.map(|()| seen)
            };
            let seen = timeout(Duration::from_secs(20), look).await.context(context.clone())??;
            let [plain, left, right] = seen;
            ensure!(plain == round && left == right, "{context}, round {round} saw {seen:?}");
            ensure!(commits || left != round, "{context}, a rollback committed");
        }
    }
    Ok(())
}

/// Takes 1 from "balance", reading and writing in separate transactions.
pub async fn debit<DB: Sql>(fenced: &Fenced<DB>) -> Result<(), Error> {
    let work = fenced.run("account/1", async |claim| {
        let mut tx = claim.begin().await?;
        let balance = get::<DB>(&mut tx, "balance").await?;
        tx.rollback().await?;
        let mut tx = claim.begin().await?;
        set::<DB>(&mut tx, "balance", balance - 1).await?;
        tx.commit().await
    });
    work.await
}

pub async fn fifty_debits_share_a_pool_of_two_with_the_locks<DB: Sql>(
    place: Place<DB>,
) -> Result<()> {
    let pool = place.pool(2).await?;
    let fenced = Fenced::new(DB::locks(pool.clone()).await?, Store::new(pool).await?);
    try_join_all((0..50).map(|_| debit(&fenced))).await?;
    fenced.locks().close().await;
    place.expect(&[("balance", -50)]).await
}
