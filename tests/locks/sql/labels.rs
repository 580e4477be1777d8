//! The table of labels: what is left in it, and databases that lack it.

use anyhow::{Context, Result, ensure};
use fenced_conformance::eventually;
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, Link};
use lock_core::sql::schema;
use lock_core::{ErrorKind, Locks};

use super::routines::{apply, data_role};
use super::server::dialect;
use super::{SHORT_TTL, cases, connect, cycle, database, enqueue, fails, integer};

pub fn register(suite: &mut Suite, kind: Kind) {
    cases!(suite, kind, [no_label_outlasts_its_entry, a_database_without_labels_gains_them]);
    if kind != Kind::Sqlite {
        cases!(suite, kind, [a_data_role_needs_the_table_for_labels_alone]);
    }
}

async fn labels(link: &Link) -> Result<i64> {
    integer(link, "count(*) FROM fenced_labels").await
}

async fn shown(locks: &Locks, name: &str) -> Result<String> {
    Ok(locks.status(name).await?.holding.context("no one holds it")?.holder.label)
}

async fn no_label_outlasts_its_entry(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let locks = Locks::builder().ttl(2 * SHORT_TTL).connect(link.to_string()).await?.label("x");
    cycle(&locks, "released").await?;
    ensure!(labels(&link).await? == 0, "a release left its label");

    let _kept = (locks.lock("held").await?, enqueue(&locks, "held").await?);
    let _broken = locks.lock("broken").await?;
    locks.break_lock("broken").await?;
    ensure!(locks.try_lock("held").await.is_err());
    eventually("the sweep", || async { labels(&link).await.map(|left| left == 2) }).await?;
    ensure!(shown(&locks, "held").await? == "x");

    locks.close().await;
    ensure!(labels(&link).await? == 0, "closing left a label");
    Ok(())
}

async fn a_database_without_labels_gains_them(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    connect(&link).await?.close().await;
    link.execute("DROP TABLE fenced_labels").await?;
    let locks = connect(&link).await?;
    let _guard = locks.label("x").lock("a").await?;
    ensure!(shown(&locks, "a").await? == "x");
    Ok(())
}

async fn a_data_role_needs_the_table_for_labels_alone(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let (role, grants) = data_role(kind, &link).await?;
    let script = [schema(dialect(kind)), &grants].concat();
    apply(kind, &link, &script).await?;
    link.execute("DROP TABLE fenced_labels").await?;

    let locks = Locks::builder().label("client").connect(role.to_string()).await?;
    let labelled = locks.label("x");
    let (plain, refused) = tokio::join!(locks.lock("a"), labelled.lock("b"));
    fails(refused, ErrorKind::Invalid, "fencectl schema --grant")?;
    ensure!(shown(&locks, "a").await? == "client" && plain?.is_held());

    apply(kind, &link, &script).await?;
    let _guard = labelled.lock("b").await?;
    ensure!(shown(&locks, "b").await? == "x");
    Ok(())
}
