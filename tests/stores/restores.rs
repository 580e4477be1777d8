//! A claim ends when its store is put back to an earlier state, by whatever means.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::ErrorKind::{Invalid, OutcomeUnknown, Stale};
use fenced_tests::{
    runner::Suite,
    servers::{Kind, Server},
};
use sqlx::{Postgres, Sqlite};

use crate::place::{Place, Sql, says, stage, until_a_later_second};

pub fn register<DB: Sql>(suite: &mut Suite) {
    let kind = DB::KIND;
    if kind == Kind::Sqlite {
        return cases!(suite, Sqlite, [nothing_is_committed_to_a_file_that_was_replaced]);
    }
    let name = format!("{kind}::no_holder_carries_on_after_the_servers_files_are_rolled_back");
    suite.case(name, &[kind.into()], no_holder_carries_on_after_a_roll_back::<DB>);
    cases!(
        suite,
        DB,
        [a_restored_dump_ends_every_claim, revoking_evicts_whichever_server_took_the_claim]
    );
    if kind == Kind::Postgres {
        let name = "postgres::a_hidden_timeline_is_replaced_by_the_start_time_or_refused";
        suite.case(name, &[kind.into()], a_hidden_timeline_is_replaced_or_refused);
    }
}

async fn no_holder_carries_on_after_a_roll_back<DB: Sql>() -> Result<()> {
    let server = Server::start(DB::KIND).await?;
    let place = Place::<DB>::create(server.link()).await?;
    let store = place.store().await?;
    let old = token("a", 1)?;
    let mut claim = store.claim(&old).await?;
    let [data, snapshot] = ["data", "snapshot"].map(|name| server.directory().join(name));
    server.stop().await?;
    ensure!(Command::new("cp").arg("-a").args([&data, &snapshot]).status()?.success());
    server.restart().await?;
    stage(&mut claim, "debit").await?.commit().await?;

    server.stop().await?;
    // Only what has changed is put back, so the server has no way to tell this from a restart.
    roll_back(&data, &snapshot)?;
    server.restart().await?;

    place.expect(&[("debit", 0)]).await?;
    says(&fails(Stale, claim.begin().await)?, "lost commits")?;
    fails(Stale, store.resume(&old).await)?;
    stage(&mut store.claim(token("a", 2)?).await?, "next").await?.commit().await?;
    Ok(())
}

fn roll_back(data: &Path, snapshot: &Path) -> Result<()> {
    for entry in fs::read_dir(snapshot)? {
        let old = entry?.path();
        let new = data.join(old.strip_prefix(snapshot)?);
        if old.is_dir() {
            roll_back(&new, &old)?;
        } else if fs::read(&new).ok() != Some(fs::read(&old)?) {
            fs::rename(old, new)?;
        }
    }
    Ok(())
}

async fn a_restored_dump_ends_every_claim<DB: Sql>(place: Place<DB>) -> Result<()> {
    let store = place.store().await?;
    let old = token("a", 1)?;
    let mut claim = store.claim(&old).await?;
    until_a_later_second().await?;
    for table in fenced_store::sql::TABLES {
        let like = match DB::KIND {
            Kind::Postgres => format!("(LIKE {table} INCLUDING ALL)"),
            _ => format!("LIKE {table}"),
        };
        let restore = format!(
            "CREATE TABLE restored {like}; INSERT INTO restored SELECT * FROM {table}; \
             DROP TABLE {table}; ALTER TABLE restored RENAME TO {table}"
        );
        place.link.execute(&restore).await?;
    }
    fails(Stale, store.resume(&old).await)?;
    fails(Stale, store.claim(&old).await)?;
    fails(Stale, claim.read().await)?;
    stage(&mut store.claim(token("a", 2)?).await?, "next").await?.commit().await?;
    Ok(())
}

/// An instance of release 0.1 leaves the incarnation as it finds it, and does not look at it.
async fn revoking_evicts_whichever_server_took_the_claim<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (store, old) = (place.store().await?, token("a", 1)?);
    let mut claim = store.claim(&old).await?;
    let tx = stage(&mut claim, "a").await?;
    // The row is locked, so it is the server that has to look different.
    place.link.execute(match DB::KIND {
        Kind::Postgres => "CREATE OR REPLACE FUNCTION fenced_incarnation() RETURNS text LANGUAGE sql AS $$ SELECT 'other' $$",
        _ => "RENAME TABLE fenced_store_version TO v; CREATE VIEW fenced_store_version AS SELECT * FROM v",
    }).await?;
    store.admin().revoke(&old).await?;
    ensure!(tx.commit().await.is_err());
    place.expect(&[("a", 0)]).await
}

async fn a_hidden_timeline_is_replaced_or_refused() -> Result<()> {
    let server = Server::start(Kind::Postgres).await?;
    let place = Place::<Postgres>::create(server.link()).await?;
    let managed = place.as_user("managed", "ALL", &["SCHEMA public"]).await?;
    place.link.execute("REVOKE EXECUTE ON FUNCTION pg_walfile_name FROM PUBLIC").await?;

    let store = managed.store().await?;
    let old = token("a", 1)?;
    let mut claim = store.claim(&old).await?;
    stage(&mut claim, "a").await?.commit().await?;
    // A role that does see the timeline agrees on the claim.
    place.store().await?.resume(&old).await?.begin().await?.commit().await?;
    server.restart().await?;
    fails(Stale, claim.begin().await)?;

    place.link.execute("REVOKE EXECUTE ON FUNCTION pg_postmaster_start_time FROM PUBLIC").await?;
    says(&fails(Invalid, managed.store().await)?, "failover would go unnoticed")
}

async fn nothing_is_committed_to_a_file_that_was_replaced(place: Place<Sqlite>) -> Result<()> {
    let store = place.store().await?;
    let mut claim = store.claim(token("a", 1)?).await?;
    let tx = stage(&mut claim, "a").await?;

    let path = Path::new(place.link.database_name());
    fs::write(path.with_extension("new"), [])?;
    fs::rename(path.with_extension("new"), path)?;
    fails(OutcomeUnknown, tx.commit().await)?;
    says(&fails(Invalid, claim.read().await)?, "replaced")?;
    fails(Invalid, store.claim(token("a", 2)?).await).map(drop)
}
