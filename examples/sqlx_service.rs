//! Guards an existing sqlx service. Its pool and its queries stay as they are: a withdrawal now
//! runs inside `Fenced::run`, and reads and writes through the claim and not through the pool.
//!
//! `cargo run --example sqlx_service`

use anyhow::{Result, ensure};
use fenced_store::{Fenced, Locks, Store};
use sqlx::{Sqlite, SqliteExecutor, SqlitePool};
use tokio::task::JoinSet;

async fn balance(db: impl SqliteExecutor<'_>, account: i64) -> sqlx::Result<i64> {
    sqlx::query_scalar("SELECT balance FROM accounts WHERE id = ?")
        .bind(account)
        .fetch_one(db)
        .await
}

async fn set_balance(db: impl SqliteExecutor<'_>, account: i64, balance: i64) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE accounts SET balance = ? WHERE id = ?");
    update.bind(balance).bind(account).execute(db).await.map(drop)
}

/// Stands for a rule that SQL cannot express, such as a call to a risk service.
async fn approve(balance: i64, amount: i64) -> bool {
    amount <= balance
}

/// Returns whether the withdrawal was approved.
async fn withdraw(fenced: Fenced<Sqlite>, account: i64, amount: i64) -> Result<bool> {
    fenced
        .run(format!("account/{account}"), async |claim| {
            let before = balance(&mut *claim.read().await?, account).await?;

            // No connection is held here, and this may take any time. If another holder takes
            // over meanwhile, the `begin` below fails as stale.
            if !approve(before, amount).await {
                return Ok(false);
            }

            let mut tx = claim.begin().await?;
            set_balance(&mut *tx, account, before - amount).await?;
            tx.commit().await?;
            Ok(true)
        })
        .await
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let pool =
        SqlitePool::connect(&format!("sqlite://{}/bank.db?mode=rwc", directory.path().display()))
            .await?;
    sqlx::raw_sql("CREATE TABLE accounts (id, balance); INSERT INTO accounts VALUES (7, 100)")
        .execute(&pool)
        .await?;

    let fenced = Fenced::new(Locks::connect(pool.clone()).await?, Store::new(pool.clone()).await?);

    let withdrawals: JoinSet<_> = (0..10).map(|_| withdraw(fenced.clone(), 7, 30)).collect();
    let mut approved = 0;
    for outcome in withdrawals.join_all().await {
        approved += i32::from(outcome?);
    }
    fenced.locks().close().await;

    let left = balance(&pool, 7).await?;
    println!("{approved} of 10 withdrawals of 30 were approved, and {left} of 100 is left");
    ensure!((approved, left) == (3, 10));
    Ok(())
}

#[test]
fn runs() -> Result<()> {
    main()
}
