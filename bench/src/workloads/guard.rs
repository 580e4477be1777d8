//! One task's read-update-insert transactions, with the guard and without.

use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_store::{Claim, Store};
use fenced_tests::servers::Kind;
use lock_core::Locks;
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgConnection, PgPool, Postgres, query, query_as, query_scalar};

use crate::load::{self, Sample, Worker};
use crate::report::Outcome;
use crate::rig::Rig;
use crate::rounds::{self, Pace, Side};

pub async fn against_unguarded(rig: &mut Rig, pace: Pace) -> Result<Outcome> {
    let locks = Locks::connect(rig.place(Kind::Etcd).await?.link.to_string()).await?;
    let held = locks.lock("item/1").await?;
    let (mut guarded, plain) = (Seller::new(rig).await?, Seller::new(rig).await?);
    guarded.claim = Some(Store::new(guarded.pool.clone()).await?.claim(held.token()).await?);

    let figures = rounds::duel(vec![guarded], vec![plain], pace).await;
    locks.close().await;
    Ok(Outcome::new("unguarded", "commits/s", figures?))
}

struct Seller {
    pool: PgPool,
    claim: Option<Claim<Postgres>>,
    /// The stock and the number of sales that the database must show.
    expected: (i64, i64),
}

impl Seller {
    async fn new(rig: &mut Rig) -> Result<Self> {
        let database = rig.place(Kind::Postgres).await?.link;
        database.execute(include_str!("guard.sql")).await?;
        // Like the service's pool, it does not ping a connection before handing it out.
        let options = PgPoolOptions::new().test_before_acquire(false);
        let pool = fenced_store::sql::connect(&database.to_string().parse()?, options).await?;
        Ok(Self { expected: books(&pool).await?, pool, claim: None })
    }
}

impl Worker for Seller {
    async fn step(&mut self) -> Result<bool> {
        if let Some(claim) = &mut self.claim {
            let mut tx = claim.begin().await?;
            sell(&mut tx).await?;
            tx.commit().await?;
        } else {
            let mut tx = self.pool.begin().await?;
            sell(&mut tx).await?;
            tx.commit().await?;
        }
        self.expected = (self.expected.0 - 1, self.expected.1 + 1);
        Ok(true)
    }
}

impl Side for Vec<Seller> {
    async fn run(&mut self, length: Duration) -> Result<Sample> {
        let sample = load::drive(self, length).await?;
        for Seller { pool, expected, .. } in &*self {
            let found = books(pool).await?;
            ensure!(found == *expected, "the stock and sales are {found:?}, not {expected:?}");
        }
        Ok(sample)
    }

    async fn close(self) {
        for seller in self {
            seller.pool.close().await;
        }
    }
}

async fn sell(tx: &mut PgConnection) -> Result<()> {
    let read = query_scalar("SELECT stock FROM items WHERE id = 1");
    let stock: i64 = read.fetch_one(&mut *tx).await?;
    query("UPDATE items SET stock = $1 WHERE id = 1").bind(stock - 1).execute(&mut *tx).await?;
    query("INSERT INTO sales (item) VALUES (1)").execute(tx).await?;
    Ok(())
}

async fn books(pool: &PgPool) -> Result<(i64, i64)> {
    Ok(query_as("SELECT stock, (SELECT count(*) FROM sales) FROM items").fetch_one(pool).await?)
}
