//! sqlx does not count the reply to a `COPY`. After one that is dropped half way, a connection can
//! give each statement the answer to the one before.

use anyhow::{Context, Result, ensure};
use fenced_conformance::stores::token;
use fenced_store::{ErrorKind, Store};
use fenced_tests::runner::Suite;
use futures_util::StreamExt;
use sqlx::{Connection, PgConnection, Postgres};

use crate::place::{Place, get, run, says, stage};

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        Postgres,
        [
            a_commit_takes_no_other_reply_for_its_own,
            a_read_that_is_a_reply_behind_leads_to_no_commit,
            a_connection_that_is_a_reply_behind_leaves_the_pool,
        ]
    );
}

async fn fall_behind(connection: &mut PgConnection) -> Result<()> {
    let mut savepoint = connection.begin().await?;
    let mut rows = savepoint.copy_out_raw("COPY (SELECT generate_series(1, 3)) TO STDOUT").await?;
    rows.next().await.context("no row")??;
    drop(rows);
    drop(savepoint);
    Ok(connection.flush().await?)
}

async fn a_commit_takes_no_other_reply_for_its_own(place: Place<Postgres>) -> Result<()> {
    let mut claim = place.store().await?.claim(token("a", 1)?).await?;
    let mut tx = stage(&mut claim, "a").await?;
    let fails_at_commit = "CREATE TABLE twice (k int UNIQUE DEFERRABLE INITIALLY DEFERRED); \
                           INSERT INTO twice VALUES (1), (1)";
    run::<Postgres>(&mut tx, fails_at_commit).await?;
    fall_behind(&mut tx).await?;
    let error = tx.commit().await.err().context("a commit that failed returned Ok")?;
    ensure!(error.kind() == ErrorKind::OutcomeUnknown, "{error}");
    says(&error, "COPY")?;
    ensure!(get::<Postgres>(&mut *claim.read().await?, "a").await? == 0);
    Ok(())
}

async fn a_read_that_is_a_reply_behind_leads_to_no_commit(place: Place<Postgres>) -> Result<()> {
    let mut claim = Store::new(place.pool(1).await?).await?.claim(token("a", 1)?).await?;
    // In a task, where a transaction mostly takes over its read's connection.
    let refused = tokio::spawn(async move {
        let mut refused = 0;
        for _ in 0..20 {
            fall_behind(&mut *claim.read().await?).await?;
            match claim.begin().await {
                Ok(mut tx) => ensure!(run::<Postgres>(&mut tx, "SELECT 7::bigint").await? == 7),
                Err(error) => refused += says(&error, "COPY").map(|()| 1)?,
            }
        }
        Ok(refused)
    });
    ensure!(refused.await?? > 0, "no transaction followed its read");
    Ok(())
}

async fn a_connection_that_is_a_reply_behind_leaves_the_pool(place: Place<Postgres>) -> Result<()> {
    let pool = place.pool(1).await?;
    let mut claim = Store::new(pool.clone()).await?.claim(token("a", 1)?).await?;
    let is_in_step = async || {
        anyhow::Ok(run::<Postgres>(&mut *pool.acquire().await?, "SELECT 7::bigint").await? == 7)
    };
    fall_behind(&mut *claim.read().await?).await?;
    ensure!(is_in_step().await?, "after a read");
    fall_behind(&mut *claim.begin().await?).await?;
    ensure!(is_in_step().await?, "after a transaction");
    Ok(())
}
