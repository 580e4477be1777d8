//! Repairs of a namespace that has more fences than one statement goes through.

use anyhow::{Result, ensure};
use fenced_store::Source;
use fenced_tests::{runner::Suite, servers::Kind};
use lock_core::Namespace;

use crate::place::{Place, Sql};

pub fn register<DB: Sql>(suite: &mut Suite) {
    cases!(suite, DB, [recovery_and_pruning_reach_every_page]);
}

async fn recovery_and_pruning_reach_every_page<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (storage, namespace) = (place.pool(2).await?.into_storage().await?, Namespace::default());
    let (name, column, value) = match DB::KIND {
        Kind::Postgres => ("convert_to('n' || id, 'UTF8')", ", incarnation", ", ''"),
        Kind::MySql => ("CONCAT('n', id)", ", incarnation", ", ''"),
        _ => ("CAST('n' || id AS BLOB)", "", ""),
    };
    // 22,500 fences, in the order of their numbers.
    let load = format!(
        "INSERT INTO fenced_fences (namespace, name, number{column})
         WITH RECURSIVE digit (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM digit WHERE n < 149)
         SELECT '{namespace}', {name}, id{value}
         FROM (SELECT 100001 + 150 * a.n + b.n AS id FROM digit AS a, digit AS b) AS ids"
    );
    place.link.execute(&load).await?;

    let last = (Some("n122500".parse()?), 122_500);
    ensure!(storage.highest(&namespace).await? == last);
    ensure!(storage.prune(&namespace, 122_400).await? == 22_400);
    ensure!(storage.highest(&namespace).await? == last);
    ensure!(storage.prune(&namespace, 122_500).await? == 100);
    ensure!(storage.highest(&namespace).await? == (None, 122_500));
    Ok(())
}
