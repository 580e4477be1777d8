//! A withdrawal on Diesel, through diesel-async.

use diesel::{ExpressionMethods, QueryDsl, result::Error::DatabaseError};
use diesel_async::{
    AnsiTransactionManager, AsyncConnection, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection,
    TransactionManager,
};
use fenced_store::driver::{BoxError, Driver, async_trait};
use fenced_store::{AnyDb, Error, ErrorKind::Unavailable, Fenced, Retry};

/// Diesel has no value for a transaction. One that is cancelled stays open until its connection
/// closes, and Diesel's pools do not hand that connection out again.
struct Diesel<'a>(&'a mut AsyncPgConnection);

#[async_trait]
impl<'a> Driver for Diesel<'a> {
    type Transaction = &'a mut AsyncPgConnection;

    async fn begin(self) -> Result<Self::Transaction, BoxError> {
        AnsiTransactionManager::begin_transaction_sql(self.0, "BEGIN").await?;
        Ok(self.0)
    }

    async fn execute(tx: &mut Self::Transaction, sql: &str) -> Result<(), BoxError> {
        Ok(AsyncPgConnection::batch_execute(tx, sql).await?)
    }

    async fn rollback(tx: Self::Transaction) -> Result<(), BoxError> {
        Ok(AnsiTransactionManager::rollback_transaction(tx).await?)
    }

    fn sqlstate(error: &(dyn std::error::Error + 'static)) -> Option<String> {
        let DatabaseError(_, report) = error.downcast_ref()? else { return None };
        Some(report.sqlstate()?.to_string())
    }
}

diesel::table! {
    accounts {
        id -> BigInt,
        balance -> BigInt,
    }
}

/// Returns whether the account had enough.
pub async fn withdraw(
    fenced: Fenced<AnyDb>,
    url: String,
    id: i64,
    amount: i64,
) -> anyhow::Result<bool> {
    let retrying = fenced.retrying(Retry::default());
    retrying
        .run(format!("account/{id}"), async move |claim| {
            // An eviction ends the connection, so each attempt gets its own, here or from a pool.
            let connected = AsyncPgConnection::establish(&url).await;
            let mut connection = connected.map_err(|it| Error::wrap(Unavailable, it))?;
            let account = accounts::table.find(id);

            let balance: i64 = claim
                .read_on(Diesel(&mut connection), async |tx| {
                    Ok(account.select(accounts::balance).first(*tx).await?)
                })
                .await?;
            if balance < amount {
                return Ok(false);
            }
            claim
                .write_on(Diesel(&mut connection), async |tx| {
                    let left = accounts::balance.eq(balance - amount);
                    Ok(diesel::update(account).set(left).execute(*tx).await?)
                })
                .await?;
            Ok(true)
        })
        .await
}
