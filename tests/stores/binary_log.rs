//! With a binary log, MySQL and MariaDB commit in two phases, and a crash can come between them.

use anyhow::{Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::ErrorKind::{Busy, OutcomeUnknown};
use fenced_tests::{
    eventually,
    runner::Suite,
    servers::{Kind, Pair, Replication, Server},
};
use sqlx::MySql;

use crate::{
    commits::nothing_of_a_deadlock_victim_lands,
    place::{Place, run, says, stage},
};

pub fn register(suite: &mut Suite) {
    let (name, needs) = (|case| format!("mysql::binary_log::{case}"), [Kind::MySql.into()]);
    suite.case(
        name("what_a_crash_leaves_prepared_is_named_and_settled"),
        &needs,
        crash_in_mid_commit,
    );
    suite.case(name("no_statement_ends_a_guarded_transaction"), &needs, early_endings);
}

async fn crash_in_mid_commit() -> Result<()> {
    const WAITING: &str =
        "SELECT COUNT(*) FROM information_schema.processlist WHERE state LIKE '%semi-sync ACK%'";
    let pair = Pair::start(Kind::MySql, Replication::Synchronous).await?;
    let place = Place::<MySql>::create(pair.primary().link()).await?;
    let store = place.store().await?;
    let mut claim = store.claim(token("a", 1)?).await?;
    let tx = stage(&mut claim, "logged").await?;

    // The commit stops after it is logged, to wait for the standby.
    pair.hold_back();
    let crash = async {
        let waits = || async { place.link.query_text(WAITING).await.map(|count| count == "1") };
        eventually("the commit waits", waits).await?;
        pair.primary().kill().await
    };
    let (outcome, crashed) = tokio::join!(tx.commit(), crash);
    crashed?;
    fails(OutcomeUnknown, outcome)?;
    pair.primary().restart().await?;
    pair.catch_up().await?;

    // MySQL recovers it by itself.
    if pair.primary().version().await?.starts_with("MariaDB") {
        says(&fails(Busy, store.claim(token("a", 2)?).await)?, "fencectl doctor")?;
        let findings = store.admin().check().await?;
        ensure!(findings.iter().any(|found| found.detail.contains("prepared")), "{findings:?}");
        pair.primary().settle_prepared().await?;
    }
    stage(&mut store.claim(token("a", 3)?).await?, "next").await?.commit().await?;
    pair.catch_up().await?;
    for server in [pair.primary(), pair.standby()] {
        Place::<MySql>::at(server.link()).expect(&[("logged", 1), ("next", 1)]).await?;
    }
    Ok(())
}

async fn early_endings() -> Result<()> {
    let server = Server::builder(Kind::MySql).setting("log-bin", "binlog").start().await?;
    let place = Place::<MySql>::create(server.link()).await?;
    let mut claim = place.store().await?.claim(token("x", 1)?).await?;
    for ending in ["COMMIT", "ROLLBACK", "START TRANSACTION READ WRITE", "TRUNCATE cells"] {
        let mut tx = stage(&mut claim, "before").await?;
        ensure!(run::<MySql>(&mut tx, ending).await.is_err(), "{ending} was obeyed");
        tx.rollback().await?;
        place.expect(&[("before", 0)]).await?;
    }
    nothing_of_a_deadlock_victim_lands(place).await
}
