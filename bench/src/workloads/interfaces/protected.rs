//! One guarded update of many rows, in a table that is protected and in one that is not.

use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_store::{Enforcement, Fenced, Held, Store};
use fenced_tests::servers::Kind;
use lock_core::Locks;
use sqlx::{PgPool, Postgres, query};

use crate::load::{self, Sample, Worker};
use crate::report::Outcome;
use crate::rig::Rig;
use crate::rounds::{self, Pace, Side};
use crate::workloads::guard;

/// The `rows` are shared evenly among so many lock `names`.
pub async fn against_unprotected(
    rig: &mut Rig,
    rows: i64,
    names: i64,
    pace: Pace,
) -> Result<Outcome> {
    let mut writer = async |is_protected: bool| {
        let database = rig.place(Kind::Postgres).await?.link;
        let table = format!(
            "CREATE TABLE lines (id bigint PRIMARY KEY, account bigint, amount bigint);
             INSERT INTO lines SELECT id, id % {names}, 0 FROM generate_series(1, {rows}) AS id"
        );
        database.execute(&table).await?;
        let (locks, pool) = (Locks::connect("memory://").await?, guard::pool(&database).await?);
        let store = Store::new(pool.clone()).await?;
        if is_protected {
            let (name, namespace) = ("account/{account}", locks.namespace());
            store.admin().protect("lines", name, namespace, Enforcement::Reject).await?;
        }
        let names = (0..names).map(|account| format!("account/{account}"));
        let held = Fenced::new(locks, store).lock_all(names).await?;
        anyhow::Ok(vec![Writer { held, pool, rows: rows.unsigned_abs() }])
    };
    let (ours, theirs) = (writer(true).await?, writer(false).await?);
    Ok(Outcome::new("unprotected", "commits/s", rounds::duel(ours, theirs, pace).await?))
}

struct Writer {
    held: Held<Postgres>,
    pool: PgPool,
    rows: u64,
}

impl Worker for Writer {
    async fn step(&mut self) -> Result<bool> {
        let mut tx = self.held.begin().await?;
        let done = query("UPDATE lines SET amount = amount + 1").execute(&mut *tx).await?;
        ensure!(done.rows_affected() == self.rows, "some rows were not written");
        tx.commit().await?;
        Ok(true)
    }
}

impl Side for Vec<Writer> {
    async fn run(&mut self, length: Duration) -> Result<Sample> {
        // Or the faster side would have more dead rows to step over.
        for writer in &*self {
            query("VACUUM lines").execute(&writer.pool).await?;
        }
        load::drive(self, length).await
    }

    async fn close(self) {
        for writer in self {
            writer.pool.close().await;
        }
    }
}
