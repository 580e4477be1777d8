//! Connecting, creating the tables, privileges, and what `check` finds.

use anyhow::{Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::{
    ErrorKind::{Invalid, Stale, Unavailable},
    Fenced, Store,
    sql::{self, Installed, TABLES},
};
use fenced_tests::{
    runner::Suite,
    servers::{Kind, PASSWORD, Server, Tls, USER, certificates},
};
use futures_util::future::try_join_all;
use lock_core::{Locks, Severity};

use crate::{
    place::{DATA_PRIVILEGES, Place, Sql, says, stage},
    pools::debit,
};

pub fn register<DB: Sql>(suite: &mut Suite) {
    cases!(
        suite,
        DB,
        [
            many_stores_set_up_at_once,
            applying_the_schema_again_keeps_the_fences,
            a_newer_schema_is_refused,
            opening_without_ddl_creates_nothing,
            check_passes_a_default_server,
        ]
    );
    let kind = DB::KIND;
    if !kind.has_server() {
        return;
    }
    cases!(
        suite,
        DB,
        [
            data_privileges_are_enough_once_the_tables_exist,
            check_finds_a_missing_privilege,
            an_unreachable_server_is_unavailable,
        ]
    );
    let name = format!("{kind}::check_finds_an_unsafe_setting");
    suite.case(name, &[kind.into()], check_finds_an_unsafe_setting::<DB>);
    let name = format!("{kind}::login_and_tls_fail_clearly");
    suite.case(name, &[kind.into()], login_and_tls_fail_clearly::<DB>);
    let name = format!("{kind}::a_claim_and_its_commits_survive_a_crash");
    suite.case(name, &[kind.into()], a_claim_and_its_commits_survive_a_crash::<DB>);
}

async fn many_stores_set_up_at_once<DB: Sql>(place: Place<DB>) -> Result<()> {
    let stores = try_join_all((0..8).map(|_| place.store())).await?;
    for (number, store) in (1..).zip(stores) {
        stage(&mut store.claim(token("a", number)?).await?, "a").await?.commit().await?;
    }
    Ok(())
}

async fn applying_the_schema_again_keeps_the_fences<DB: Sql>(place: Place<DB>) -> Result<()> {
    place.link.execute(sql::schema::<DB>()).await?;
    drop(place.store().await?.claim(token("a", 2)?).await?);
    place.link.execute(sql::schema::<DB>()).await?;
    fails(Stale, place.store().await?.claim(token("a", 1)?).await).map(drop)
}

async fn a_newer_schema_is_refused<DB: Sql>(place: Place<DB>) -> Result<()> {
    place.store().await?;
    place.link.execute("INSERT INTO fenced_store_version VALUES (99)").await?;
    says(&fails(Invalid, place.store().await)?, "version 99")
}

async fn opening_without_ddl_creates_nothing<DB: Sql>(place: Place<DB>) -> Result<()> {
    let pool = place.pool(1).await?;
    says(&fails(Invalid, Store::open(pool.clone()).await)?, "fencectl schema")?;
    ensure!(sql::installed(&pool).await? == Installed::Missing);

    place.link.execute(sql::schema::<DB>()).await?;
    ensure!(sql::installed(&pool).await? == Installed::Current);
    stage(&mut Store::open(pool).await?.claim(token("a", 1)?).await?, "a").await?.commit().await?;
    place.expect(&[("a", 1)]).await
}

async fn data_privileges_are_enough_once_the_tables_exist<DB: Sql>(place: Place<DB>) -> Result<()> {
    if DB::KIND == Kind::Postgres {
        // Before version 15, every role could create tables there.
        place.link.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC").await?;
    }
    let early = place.as_user("early", DATA_PRIVILEGES, &[]).await?;
    says(&fails(Invalid, early.store().await)?, "fencectl schema")?;

    place.store().await?;
    let store = place.as_user("app", DATA_PRIVILEGES, &TABLES).await?.store().await?;
    ensure!(flagged(&store, Severity::Problem).await?.is_empty());
    let fenced = Fenced::new(Locks::connect("memory://").await?, store);
    debit(&fenced).await?;
    ensure!(fenced.prune().await? == 1);
    fenced.recover().await?;
    fenced.store().erase_namespace(fenced.locks().namespace()).await?;
    place.expect(&[("balance", -1)]).await
}

/// The topics of the findings that have this severity.
async fn flagged<DB: Sql>(store: &Store<DB>, severity: Severity) -> Result<Vec<&'static str>> {
    let findings = store.check().await?.into_iter();
    Ok(findings.filter(|found| found.severity == severity).map(|found| found.topic).collect())
}

async fn check_passes_a_default_server<DB: Sql>(place: Place<DB>) -> Result<()> {
    let findings = place.store().await?.check().await?;
    ensure!(findings.iter().any(|finding| finding.topic == "durability"), "{findings:?}");
    ensure!(findings.iter().all(|finding| finding.severity == Severity::Ok), "{findings:?}");
    Ok(())
}

async fn check_finds_an_unsafe_setting<DB: Sql>() -> Result<()> {
    let (name, value) = match DB::KIND {
        Kind::Postgres => ("fsync", "off"),
        _ => ("innodb-flush-log-at-trx-commit", "2"),
    };
    let server = Server::builder(DB::KIND).setting(name, value).start().await?;
    let store = Place::<DB>::at(server.link()).store().await?;
    ensure!(flagged(&store, Severity::Problem).await? == ["durability"]);
    Ok(())
}

async fn check_finds_a_missing_privilege<DB: Sql>(place: Place<DB>) -> Result<()> {
    place.store().await?;
    let reader = place.as_user("reader", "SELECT", &TABLES).await?.store().await?;
    ensure!(flagged(&reader, Severity::Problem).await? == ["privileges"]);
    fails(Invalid, reader.claim(token("a", 1)?).await)?;

    if DB::KIND == Kind::Postgres {
        let first = place.as_user("first", DATA_PRIVILEGES, &TABLES).await?.store().await?;
        ensure!(flagged(&first, Severity::Warning).await?.is_empty());
        place.as_user("second", DATA_PRIVILEGES, &TABLES).await?;
        ensure!(flagged(&first, Severity::Warning).await? == ["eviction"]);
    }
    Ok(())
}

async fn an_unreachable_server_is_unavailable<DB: Sql>(place: Place<DB>) -> Result<()> {
    let (proxy, proxied) = place.proxied().await?;
    proxy.refuse();
    says(&fails(Unavailable, proxied.pool(1).await)?, &proxy.address().to_string())
}

async fn login_and_tls_fail_clearly<DB: Sql>() -> Result<()> {
    let server = Server::builder(DB::KIND).login().tls(Tls::Server).start().await?;
    drop(Place::<DB>::at(server.link()).store().await?.claim(token("a", 1)?).await?);

    let wrong = "not-the-password";
    let refusal = if DB::KIND == Kind::Postgres { "authentication" } else { "denied" };
    for (link, cause) in [
        (server.link().login(USER, wrong), refusal),
        (server.link().param("tls_ca", &certificates()?.untrusted_ca), "certificate"),
    ] {
        let error = fails(Invalid, Place::<DB>::at(link).pool(1).await)?;
        says(&error, cause)?;
        let shown = format!("{error} {error:?}");
        ensure!(!shown.contains(wrong) && !shown.contains(PASSWORD), "{shown}");
    }
    Ok(())
}

async fn a_claim_and_its_commits_survive_a_crash<DB: Sql>() -> Result<()> {
    let mut server = Server::builder(DB::KIND);
    if DB::KIND == Kind::Postgres {
        // An ordinary commit would stay in memory for ten seconds.
        server = server.setting("synchronous_commit", "off").setting("wal_writer_delay", "10s");
    }
    let server = server.start().await?;
    let place = Place::<DB>::create(server.link()).await?;
    let store = place.store().await?;
    let mut old = store.claim(token("a", 1)?).await?;
    let mut new = store.claim(token("a", 2)?).await?;
    for key in ["first", "second"] {
        server.kill().await?;
        server.restart().await?;
        fails(Stale, old.begin().await)?;
        stage(&mut new, key).await?.commit().await?;
    }
    place.expect(&[("first", 1), ("second", 1)]).await
}
