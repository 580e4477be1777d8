//! Postgres: prepared statements, and the connections that cannot keep them.

use anyhow::{Result, ensure};
use fenced_tests::runner::{Need, Suite};
use fenced_tests::servers::{self, Kind, Link};
use lock_core::Locks;

use super::{cases, connect, cycle, database, integer};

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        Kind::Postgres,
        [
            a_busy_client_prepares_whatever_its_schema_and_defaults,
            a_client_that_loses_its_statements_goes_on_in_plain_text,
            a_prepared_exchange_never_runs_at_another_isolation_level,
        ]
    );
    let needs = [Kind::Postgres.into(), Need::Program("pgbouncer")];
    suite.case("postgres::nothing_is_prepared_through_a_pooler", &needs, through_a_pooler);
}

/// Makes enough exchanges for the client to prepare its statements.
async fn work(locks: &Locks) -> Result<()> {
    for _ in 0..25 {
        cycle(locks, "a").await?;
    }
    Ok(())
}

/// Runs `statement` within each grant's transaction, and records there how the grant came about.
async fn on_each_grant(link: &Link, statement: &str) -> Result<()> {
    link.execute(&format!(
        "CREATE TABLE seen (prepared boolean, isolation text);
         CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO seen
             VALUES (current_query() LIKE '%EXECUTE%', current_setting('transaction_isolation'));
             {statement};
             RETURN NULL;
         END $$;
         CREATE TRIGGER see AFTER INSERT ON fenced_locks FOR EACH ROW EXECUTE FUNCTION see()"
    ))
    .await
}

async fn a_busy_client_prepares_whatever_its_schema_and_defaults(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    connect(&link).await?.close().await;
    link.execute(&format!(
        r#"ALTER SCHEMA public RENAME TO "it's \ odd";
         ALTER DATABASE {0} SET bytea_output = escape;
         ALTER DATABASE {0} SET standard_conforming_strings = off"#,
        link.database_name()
    ))
    .await?;
    let locks = connect(&link).await?;
    work(&locks).await?;
    let prepared = "count(*) FROM pg_stat_activity \
        WHERE datname = current_database() AND query LIKE '/* fenced % EXECUTE %'";
    ensure!(integer(&link, prepared).await? == 1);
    Ok(())
}

/// As through a pooler that passes for a direct connection.
async fn a_client_that_loses_its_statements_goes_on_in_plain_text(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let locks = connect(&link).await?;
    work(&locks).await?;
    on_each_grant(&link, "EXECUTE 'DEALLOCATE ALL'").await?;
    work(&locks).await?;
    ensure!(integer(&link, "count(*) FROM seen WHERE NOT prepared").await? == 25);
    Ok(())
}

/// A reload of the server's settings can change the default of a session that is open.
async fn a_prepared_exchange_never_runs_at_another_isolation_level(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let locks = connect(&link).await?;
    work(&locks).await?;
    on_each_grant(&link, "SET default_transaction_isolation = 'repeatable read'").await?;
    work(&locks).await?;
    ensure!(integer(&link, "count(*) FROM seen WHERE prepared").await? > 0);
    ensure!(integer(&link, "count(*) FROM seen WHERE isolation <> 'read committed'").await? == 0);
    Ok(())
}

async fn through_a_pooler() -> Result<()> {
    let link = database(Kind::Postgres).await?;
    let bouncer = servers::shared(Kind::Postgres).await?.pgbouncer().await?;
    let locks = connect(&bouncer.link().path(link.database_name())).await?;
    on_each_grant(&link, "NULL").await?;
    work(&locks).await?;
    ensure!(integer(&link, "count(*) FROM seen WHERE NOT prepared").await? == 25);
    Ok(())
}
