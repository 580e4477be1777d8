//! Charges a card once, though the provider is outside the guarded store.
//!
//! A fence cannot stop a stale holder from calling out. So the holder commits an *intent* first,
//! and sends its id as the provider's idempotency key. The fence ensures that an order has one
//! intent; the provider, that an intent is charged once. A successor finishes what is left open.
//!
//! `cargo run --example payment`

mod provider;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use fenced_store::{Claim, Fenced, Store};
use lock_core::Locks;
use sqlx::{Sqlite, SqlitePool};

use self::provider::Provider;

/// The points at which a holder can be paused, or die.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Claimed,
    Read,
    Intended,
    Charged,
}

struct Intent {
    id: String,
    amount: i64,
    receipt: Option<String>,
}

struct Shop {
    pool: SqlitePool,
    fenced: Fenced<Sqlite>,
    provider: Provider,
}

impl Shop {
    async fn open(directory: &std::path::Path) -> Result<Self> {
        let pool =
            SqlitePool::connect(&format!("sqlite://{}/shop.db?mode=rwc", directory.display()))
                .await?;
        sqlx::query("CREATE TABLE intents (id, order_id, amount, receipt)").execute(&pool).await?;
        let fenced =
            Fenced::new(Locks::connect(pool.clone()).await?, Store::new(pool.clone()).await?);
        Ok(Self { pool, fenced, provider: Provider::default() })
    }

    /// Charges for an order unless that is done already, and returns the receipt.
    async fn pay(&self, order: i64, amount: i64, at: impl AsyncFn(Step)) -> Result<String> {
        let work = async |claim: &mut Claim<Sqlite>| {
            at(Step::Claimed).await;
            let found = find_intent(claim, order).await?;
            at(Step::Read).await;
            let intent = match found {
                Some(Intent { receipt: Some(receipt), .. }) => return Ok(receipt),
                Some(open) => open,
                None => commit_intent(claim, order, amount).await?,
            };
            at(Step::Intended).await;
            let receipt = self.provider.charge(&intent.id, intent.amount).await;
            at(Step::Charged).await;
            record(claim, &intent, &receipt).await?;
            Ok(receipt)
        };
        self.fenced.run(format!("order/{order}"), work).await
    }

    /// Run this at start-up and on a timer. Its unguarded read only suggests orders: `pay` reads
    /// each again under its claim.
    async fn finish_open_intents(&self) -> Result<usize> {
        let open = sqlx::query_as("SELECT order_id, amount FROM intents WHERE receipt IS NULL");
        let open: Vec<(i64, i64)> = open.fetch_all(&self.pool).await?;
        for &(order, amount) in &open {
            self.pay(order, amount, async |_| {}).await?;
        }
        Ok(open.len())
    }
}

async fn find_intent(claim: &mut Claim<Sqlite>, order: i64) -> Result<Option<Intent>> {
    let mut tx = claim.begin().await?;
    let intent =
        sqlx::query_as("SELECT id, amount, receipt FROM intents WHERE order_id = ?").bind(order);
    let intent = intent.fetch_optional(&mut *tx).await?;
    Ok(intent.map(|(id, amount, receipt)| Intent { id, amount, receipt }))
}

async fn commit_intent(claim: &mut Claim<Sqlite>, order: i64, amount: i64) -> Result<Intent> {
    let mut tx = claim.begin().await?;
    let insert = "INSERT INTO intents VALUES (hex(randomblob(16)), ?, ?, NULL) RETURNING id";
    let id = sqlx::query_scalar(insert).bind(order).bind(amount).fetch_one(&mut *tx).await?;
    tx.commit().await?;
    Ok(Intent { id, amount, receipt: None })
}

async fn record(claim: &mut Claim<Sqlite>, intent: &Intent, receipt: &str) -> Result<()> {
    let mut tx = claim.begin().await?;
    let update = sqlx::query("UPDATE intents SET receipt = ? WHERE id = ?");
    update.bind(receipt).bind(&intent.id).execute(&mut *tx).await?;
    Ok(tx.commit().await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let shop = Shop::open(directory.path()).await?;

    // The holder stalls just after the charge, and a successor finishes its intent meanwhile.
    let stall = async |step| {
        println!("holder: {step:?}");
        if step == Step::Charged && shop.fenced.locks().break_lock("order/1").await.is_ok() {
            println!("successor: finished open intents: {:?}", shop.finish_open_intents().await);
        }
    };
    if let Err(error) = shop.pay(1, 2500, stall).await {
        println!("holder: {error}");
    }

    println!("the provider charged {:?}", shop.provider.charges().await);
    ensure!(shop.provider.charges().await == [2500]);
    Ok(())
}
