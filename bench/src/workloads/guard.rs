//! One task's read-update-insert transactions, with the guard and without.

use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_store::sql::SqlDatabase;
use fenced_store::{Claim, Store};
use fenced_tests::servers::{Kind, Link};
use lock_core::Locks;
use sqlx::pool::PoolOptions;
use sqlx::{MySql, Pool, Postgres, Sqlite, query, query_as, query_scalar};

use crate::load::{self, Sample, Worker};
use crate::report::Outcome;
use crate::rig::Rig;
use crate::rounds::{self, Pace, Side};

pub async fn against_unguarded(rig: &mut Rig, store: Kind, pace: Pace) -> Result<Outcome> {
    match store {
        Kind::MySql => duel::<MySql>(rig, store, "bigint AUTO_INCREMENT", pace).await,
        Kind::Sqlite => duel::<Sqlite>(rig, store, "integer", pace).await,
        _ => duel::<Postgres>(rig, store, "bigint GENERATED ALWAYS AS IDENTITY", pace).await,
    }
}

/// Like the service's pool, it does not ping a connection before handing it out.
pub async fn pool<DB: SqlDatabase>(database: &Link) -> Result<Pool<DB>> {
    let options = PoolOptions::new().max_connections(16).test_before_acquire(false);
    Ok(fenced_store::sql::connect(&database.to_string().parse()?, options).await?)
}

async fn duel<DB: SqlDatabase>(
    rig: &mut Rig,
    store: Kind,
    serial: &str,
    pace: Pace,
) -> Result<Outcome>
where
    Seller<DB>: Worker,
    Vec<Seller<DB>>: Side,
{
    let mut seller = async || {
        let database = rig.place(store).await?.link;
        let tables = format!(
            "CREATE TABLE items (id bigint PRIMARY KEY, stock bigint NOT NULL);
             CREATE TABLE sales (id {serial} PRIMARY KEY, item bigint NOT NULL);
             INSERT INTO items VALUES (1, 0)"
        );
        database.execute(&tables).await?;
        anyhow::Ok(Seller { pool: pool(&database).await?, claim: None, sold: 0 })
    };
    let (mut guarded, plain) = (seller().await?, seller().await?);
    let held = Locks::connect("memory://").await?.lock("item/1").await?;
    guarded.claim = Some(Store::new(guarded.pool.clone()).await?.claim(held.token()).await?);
    let figures = rounds::duel(vec![guarded], vec![plain], pace).await?;
    Ok(Outcome::new("unguarded", "commits/s", figures))
}

struct Seller<DB: SqlDatabase> {
    pool: Pool<DB>,
    claim: Option<Claim<DB>>,
    sold: i64,
}

/// sqlx's bounds for a query on any database would be longer than this.
macro_rules! sells {
    ($db:ty, $update:literal) => {
        impl Worker for Seller<$db> {
            async fn step(&mut self) -> Result<bool> {
                async fn sell(tx: &mut <$db as sqlx::Database>::Connection) -> Result<()> {
                    let read = query_scalar("SELECT stock FROM items WHERE id = 1");
                    let stock: i64 = read.fetch_one(&mut *tx).await?;
                    query($update).bind(stock - 1).execute(&mut *tx).await?;
                    query("INSERT INTO sales (item) VALUES (1)").execute(tx).await?;
                    Ok(())
                }
                if let Some(claim) = &mut self.claim {
                    let mut tx = claim.begin().await?;
                    sell(&mut tx).await?;
                    tx.commit().await?;
                } else {
                    let mut tx = self.pool.begin().await?;
                    sell(&mut tx).await?;
                    tx.commit().await?;
                }
                self.sold += 1;
                Ok(true)
            }
        }

        impl Side for Vec<Seller<$db>> {
            async fn run(&mut self, length: Duration) -> Result<Sample> {
                let sample = load::drive(self, length).await?;
                for Seller { pool, sold, .. } in &*self {
                    let books = query_as("SELECT stock, (SELECT count(*) FROM sales) FROM items");
                    let found: (i64, i64) = books.fetch_one(pool).await?;
                    ensure!(found == (-sold, *sold), "{sold} sales left the books at {found:?}");
                }
                Ok(sample)
            }

            async fn close(self) {
                for seller in self {
                    seller.pool.close().await;
                }
            }
        }
    };
}

sells!(Postgres, "UPDATE items SET stock = $1 WHERE id = 1");
sells!(MySql, "UPDATE items SET stock = ? WHERE id = 1");
sells!(Sqlite, "UPDATE items SET stock = ? WHERE id = 1");
