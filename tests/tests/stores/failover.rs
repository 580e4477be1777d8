//! The guard on a primary with a standby.

use anyhow::Result;
use fenced_tests::{
    runner::Suite,
    servers::{Kind, Pair, Replication},
};

use crate::place::{Place, Sql};

pub fn register<DB: Sql>(suite: &mut Suite) {
    if DB::KIND != Kind::Sqlite {
        let name = format!("{}::failover::a_pair_loses_only_what_was_held_back", DB::KIND);
        suite.case(name, &[DB::KIND.into()], a_pair_loses_only_what_was_held_back::<DB>);
    }
}

async fn a_pair_loses_only_what_was_held_back<DB: Sql>() -> Result<()> {
    let pair = Pair::start(DB::KIND, Replication::Synchronous).await?;
    let (primary, standby) =
        (|| Place::<DB>::at(pair.primary().link()), || Place::<DB>::at(pair.standby().link()));
    let insert =
        async |key| primary().link.execute(&format!("INSERT INTO cells VALUES ('{key}', 1)")).await;
    primary()
        .link
        .execute("CREATE TABLE cells (k VARCHAR(40) PRIMARY KEY, v BIGINT NOT NULL)")
        .await?;
    insert("first").await?;
    pair.fail_over().await?;
    insert("second").await?;
    pair.rebuild_standby(Replication::Asynchronous).await?;
    pair.hold_back();
    insert("late").await?;
    pair.catch_up().await?;
    pair.hold_back();
    insert("lost").await?;
    pair.fail_over().await?;
    pair.revive_read_only().await?;
    primary().expect(&[("first", 1), ("second", 1), ("late", 1), ("lost", 0)]).await?;
    standby().expect(&[("lost", 1)]).await
}
