//! A wallet with its own error type, retries and a boxed repository.
//!
//! `cargo run --example wallet`

use fenced_store::sqlx::{self, Sqlite, SqlitePool, query, query_scalar};
use fenced_store::{Fenced, Locks, Retry, Store};

#[derive(Debug, thiserror::Error)]
enum WalletError {
    #[error("the balance is {0}")]
    InsufficientFunds(i64),
    #[error(transparent)]
    Fenced(#[from] fenced_store::Error),
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

#[async_trait::async_trait]
trait Wallets: Send + Sync {
    /// Takes `amount` out of a wallet, once for each `request`, however often it is asked.
    async fn debit(&self, wallet: i64, request: &str, amount: i64) -> Result<(), WalletError>;
}

struct SqlWallets(Fenced<Sqlite>);

#[async_trait::async_trait]
impl Wallets for SqlWallets {
    async fn debit(&self, wallet: i64, request: &str, amount: i64) -> Result<(), WalletError> {
        // The work looks for its own request first, so an unknown outcome can be retried too.
        let retrying = self.0.retrying(Retry::default().idempotent(true));
        retrying
            .run(format!("wallet/{wallet}"), async |claim| {
                let mut tx = claim.begin().await?;
                let debit = query("INSERT INTO debits VALUES (?, ?) ON CONFLICT DO NOTHING");
                if debit.bind(wallet).bind(request).execute(&mut *tx).await?.rows_affected() == 0 {
                    return Ok(());
                }
                let balance = query_scalar("SELECT balance FROM wallets WHERE id = ?");
                let balance: i64 = balance.bind(wallet).fetch_one(&mut *tx).await?;
                if balance < amount {
                    return Err(WalletError::InsufficientFunds(balance));
                }
                let update = query("UPDATE wallets SET balance = ? WHERE id = ?");
                update.bind(balance - amount).bind(wallet).execute(&mut *tx).await?;
                Ok(tx.commit().await?)
            })
            .await
    }
}

const TABLES: &str = "CREATE TABLE wallets AS SELECT 7 AS id, 100 AS balance;
    CREATE TABLE debits (wallet, request, PRIMARY KEY (wallet, request))";

#[tokio::main]
async fn main() -> Result<(), WalletError> {
    let pool = SqlitePool::connect("sqlite::memory:").await?;
    sqlx::raw_sql(TABLES).execute(&pool).await?;
    let fenced = Fenced::new(Locks::connect("memory://").await?, Store::new(pool).await?);
    let wallets: Box<dyn Wallets> = Box::new(SqlWallets(fenced));

    // The rent is asked for twice, and is paid once.
    let (first, again) = tokio::join!(wallets.debit(7, "rent", 60), wallets.debit(7, "rent", 60));
    first.and(again)?;
    let holiday = wallets.debit(7, "holiday", 60).await;
    println!("the rent is paid, and the holiday is not: {holiday:?}");
    assert!(matches!(holiday, Err(WalletError::InsufficientFunds(40))));
    Ok(())
}

#[test]
fn runs() -> Result<(), WalletError> {
    main()
}
