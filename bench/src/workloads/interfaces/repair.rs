//! Inspection and repair at a million names, against a tenth of that.

use std::time::Instant;

use anyhow::{Result, ensure};
use fenced_store::{Fenced, Store};
use fenced_tests::servers::Kind;
use lock_core::{Locks, Name, Url};

use crate::report::{Figure, Outcome};
use crate::rig::Rig;

#[derive(Clone, Copy, PartialEq)]
pub enum Chore {
    List,
    Recover,
    Prune,
}

pub async fn growth(rig: &mut Rig, server: Kind, chore: Chore) -> Result<Outcome> {
    let mut rate = async |names: u32| {
        let seconds = match chore {
            Chore::List => list(rig, server, names).await?,
            _ => repair(rig, server, chore, names).await?,
        };
        let value = f64::from(names) / seconds;
        anyhow::Ok(Figure { value, range: None, p50_ms: None, p99_ms: None })
    };
    let (few, many) = (rate(100_000).await?, rate(1_000_000).await?);
    Ok(Outcome::new("100,000 names", "names/s", (many, few)))
}

async fn list(rig: &mut Rig, backend: Kind, names: u32) -> Result<f64> {
    let url = rig.place(backend).await?.link.to_string();
    let (all, mut clients, mut held) = (Vec::from_iter(0..names), Vec::new(), Vec::new());
    // One ZooKeeper client cannot hold them all.
    for share in all.chunks(100_000) {
        let locks = Locks::connect(&url).await?;
        for some in share.chunks(Name::MAX_PER_CALL) {
            held.push(locks.lock_all(some.iter().map(|id| format!("item/{id}"))).await?);
        }
        clients.push(locks);
    }
    let began = Instant::now();
    let listed = clients[0].admin().list("").await.map(|found| found.len());
    let seconds = began.elapsed().as_secs_f64();
    for locks in clients {
        locks.close().await;
    }
    ensure!(listed? == all.len(), "some names were not listed");
    Ok(seconds)
}

async fn repair(rig: &mut Rig, store: Kind, chore: Chore, names: u32) -> Result<f64> {
    let database = rig.place(store).await?.link;
    let url: Url = database.to_string().parse()?;
    let fenced = Fenced::new(Locks::connect("memory://").await?, Store::new(&url).await?);
    let digits: Vec<_> = (0..1000).map(|n| format!("SELECT {n} AS n")).collect();
    // SQLite takes 500 terms in a union.
    let (low, high) = (digits[..500].join(" UNION ALL "), digits[500..].join(" UNION ALL "));
    let name = match store {
        Kind::Postgres => "convert_to('item/' || id, 'UTF8')",
        Kind::MySql => "CONCAT('item/', id)",
        _ => "CAST('item/' || id AS BLOB)",
    };
    let (column, value) = if store == Kind::Sqlite { ("", "") } else { (", incarnation", ", ''") };
    let load = format!(
        "INSERT INTO fenced_fences (namespace, name, number{column})
         WITH low AS ({low}), high AS ({high}),
             digit AS (SELECT n FROM low UNION ALL SELECT n FROM high)
         SELECT '{namespace}', {name}, id{value}
         FROM (SELECT 1000 * a.n + b.n + 1 AS id FROM digit AS a, digit AS b) AS ids
         WHERE id <= {names}",
        namespace = fenced.locks().namespace(),
    );
    database.execute(&load).await?;
    // The first read of new rows is slower, and pruning needs the issuer to have passed them.
    fenced.admin().recover().await?;

    let began = Instant::now();
    let found = match chore {
        Chore::Prune => fenced.admin().prune().await?,
        _ => fenced.admin().recover().await?.fence.unsigned_abs(),
    };
    ensure!(found == u64::from(names), "it came to {found} of {names} names");
    Ok(began.elapsed().as_secs_f64())
}
