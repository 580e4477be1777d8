//! The guard on another driver's connections. A second sqlx pool plays that driver.

mod endings;
mod entering;

use std::error::Error as StdError;

use anyhow::Result;
use fenced_conformance::stores::token;
use fenced_store::driver::{BoxError, Driver, async_trait};
use fenced_store::{Claim, Database, Error};
use fenced_tests::runner::Suite;
use sqlx::{AssertSqlSafe, PgConnection, PgPool, Postgres, error::DatabaseError};

use crate::place::{Place, get, run, set};

type Pg = Place<Postgres>;
type Tx = sqlx::Transaction<'static, Postgres>;

pub fn register(suite: &mut Suite) {
    entering::register(suite);
    endings::register(suite);
}

/// Begins with the given SQL. Without `CODES` it hides the SQLSTATE, as older Diesel does.
struct Foreign<'a, const CODES: bool>(&'a PgPool, &'static str);

fn on(pool: &PgPool) -> Foreign<'_, true> {
    Foreign(pool, "BEGIN")
}

fn without_codes(pool: &PgPool) -> Foreign<'_, false> {
    Foreign(pool, "BEGIN")
}

#[async_trait]
impl<const CODES: bool> Driver for Foreign<'_, CODES> {
    type Transaction = Tx;

    async fn begin(self) -> Result<Tx, BoxError> {
        Ok(self.0.begin_with(self.1).await?)
    }

    async fn execute(tx: &mut Tx, sql: &str) -> Result<(), BoxError> {
        Ok(sqlx::raw_sql(AssertSqlSafe(sql.to_owned())).execute(&mut **tx).await.map(drop)?)
    }

    async fn rollback(tx: Tx) -> Result<(), BoxError> {
        Ok(tx.rollback().await?)
    }

    fn sqlstate(error: &(dyn StdError + 'static)) -> Option<String> {
        Some(error.downcast_ref::<Box<dyn DatabaseError>>().filter(|_| CODES)?.code()?.into())
    }
}

async fn sql(connection: &mut PgConnection, sql: &str) -> Result<i64, BoxError> {
    Ok(run::<Postgres>(connection, sql).await?)
}

/// Adds one to `key`, so that work which is done twice shows.
async fn add(connection: &mut PgConnection, key: &str) -> Result<(), BoxError> {
    let before = get::<Postgres>(connection, key).await?;
    Ok(set::<Postgres>(connection, key, before + 1).await?)
}

async fn write<DB: Database>(
    claim: &mut Claim<DB>,
    driver: impl Driver<Transaction = Tx>,
) -> Result<(), Error> {
    claim.write_on(driver, async |tx| add(tx, "a").await).await
}

async fn read<DB: Database>(
    claim: &mut Claim<DB>,
    driver: impl Driver<Transaction = Tx>,
) -> Result<i64, Error> {
    claim.read_on(driver, async |tx| Ok(get::<Postgres>(tx, "a").await?)).await
}

async fn claim_and_pool(place: &Pg) -> Result<(Claim<Postgres>, PgPool)> {
    Ok((place.store().await?.claim(token("a", 1)?).await?, place.pool(1).await?))
}
