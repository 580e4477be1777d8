//! A withdrawal on tokio-postgres.

use fenced_store::driver::{BoxError, Driver, async_trait};
use fenced_store::{AnyDb, Error, ErrorKind::Unavailable, Fenced, Retry};
use tokio_postgres::{Client, NoTls, Transaction, error::DbError};

struct TokioPostgres<'a>(&'a mut Client);

#[async_trait]
impl<'a> Driver for TokioPostgres<'a> {
    type Transaction = Transaction<'a>;

    async fn begin(self) -> Result<Self::Transaction, BoxError> {
        Ok(self.0.transaction().await?)
    }

    async fn execute(tx: &mut Self::Transaction, sql: &str) -> Result<(), BoxError> {
        Ok(tx.batch_execute(sql).await?)
    }

    async fn rollback(tx: Self::Transaction) -> Result<(), BoxError> {
        Ok(tx.rollback().await?)
    }

    fn sqlstate(error: &(dyn std::error::Error + 'static)) -> Option<String> {
        Some(error.downcast_ref::<DbError>()?.code().code().into())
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
            let connected = tokio_postgres::connect(&url, NoTls).await;
            let (mut client, connection) = connected.map_err(|it| Error::wrap(Unavailable, it))?;
            tokio::spawn(connection);

            let balance: i64 = claim
                .read_on(TokioPostgres(&mut client), async |tx| {
                    let select = "SELECT balance FROM accounts WHERE id = $1";
                    Ok(tx.query_one(select, &[&id]).await?.try_get(0)?)
                })
                .await?;
            if balance < amount {
                return Ok(false);
            }
            claim
                .write_on(TokioPostgres(&mut client), async |tx| {
                    let update = "UPDATE accounts SET balance = $1 WHERE id = $2";
                    Ok(tx.execute(update, &[&(balance - amount), &id]).await?)
                })
                .await?;
            Ok(true)
        })
        .await
}
