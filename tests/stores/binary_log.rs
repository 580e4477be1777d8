//! With a binary log, MySQL and MariaDB commit in two phases, and a crash can come between them.

use anyhow::{Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::{ErrorKind::OutcomeUnknown, Store};
use fenced_tests::{
    eventually,
    runner::Suite,
    servers::{Kind, Pair, Replication, Server},
};
use sqlx::MySql;

use crate::{
    commits::nothing_of_a_deadlock_victim_lands,
    place::{Place, run, set, stage},
};

pub fn register(suite: &mut Suite) {
    let (name, needs) = (|case| format!("mysql::binary_log::{case}"), [Kind::MySql.into()]);
    suite.case(name("a_crash_in_mid_commit_leaves_no_fence_locked"), &needs, crash_in_mid_commit);
    suite.case(name("nothing_lands_once_the_transaction_has_ended"), &needs, early_endings);
}

async fn place_on(server: &Server) -> Result<Place<MySql>> {
    server.execute("CREATE TABLE cells (k VARCHAR(40) PRIMARY KEY, v BIGINT NOT NULL)").await?;
    Ok(Place::at(server.link()))
}

async fn crash_in_mid_commit() -> Result<()> {
    const WAITING: &str =
        "SELECT COUNT(*) FROM information_schema.processlist WHERE state LIKE '%semi-sync ACK%'";
    let pair = Pair::start(Kind::MySql, Replication::Synchronous).await?;
    let place = place_on(pair.primary()).await?;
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

    stage(&mut store.claim(token("a", 2)?).await?, "next").await?.commit().await?;
    pair.catch_up().await?;
    for server in [pair.primary(), pair.standby()] {
        Place::<MySql>::at(server.link()).expect(&[("logged", 1), ("next", 1)]).await?;
    }
    Ok(())
}

async fn early_endings() -> Result<()> {
    let server = Server::builder(Kind::MySql).setting("log-bin", "binlog").start().await?;
    let place = place_on(&server).await?;
    let pool = place.pool(1).await?;
    let mut claim = Store::new(pool.clone()).await?.claim(token("x", 1)?).await?;
    for ending in ["COMMIT", "ROLLBACK", "ROLLBACK; BEGIN", "CREATE TABLE extra (v BIGINT)"] {
        for commits in [true, false] {
            let mut tx = stage(&mut claim, "before").await?;
            // A server that can recover an XA transaction refuses the statement.
            let ended =
                run::<MySql>(&mut tx, ending).await.is_ok() || !in_progress(&mut tx).await?;
            ensure!(set::<MySql>(&mut tx, "after", 1).await.is_err() == ended, "after {ending}");
            let outcome = if commits { tx.commit().await } else { tx.rollback().await };
            let (before, after) = (place.committed("before").await?, commits && !ended);
            place.expect(&[("after", after.into())]).await?;
            if ended && before == 1 {
                fails(OutcomeUnknown, outcome)?;
            } else {
                ensure!(outcome.is_ok() != (commits && ended), "after {ending}: {outcome:?}");
                ensure!(outcome.err().is_none_or(|error| error.kind() != OutcomeUnknown));
                assert_eq!(before, i64::from(after), "after {ending}");
            }
            // The session can write again.
            run::<MySql>(&mut *pool.acquire().await?, "DELETE FROM cells").await?;
        }
    }
    nothing_of_a_deadlock_victim_lands(place).await
}

async fn in_progress(connection: &mut sqlx::MySqlConnection) -> Result<bool> {
    Ok(run::<MySql>(connection, "SELECT 1 /*M! AND @@in_transaction */").await? == 1)
}
