//! Which schema of a Postgres database has the locks.

use anyhow::{Result, ensure};
use fenced_tests::runner::{Need, Suite};
use fenced_tests::servers::{self, Kind, Link};
use lock_core::sql::{Dialect, grants, grants_in, in_schema, schema, schema_in};
use lock_core::{ErrorKind, Locks};

use super::{cases, connect, cycle, database, fails, integer, refused};

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        Kind::Postgres,
        [
            clients_with_different_search_paths_exclude_each_other,
            objects_of_the_same_names_earlier_on_the_path_are_ignored,
            a_role_that_the_schema_is_closed_to_is_told_the_remedy,
            a_named_schema_is_a_set_of_its_own,
            two_unnamed_sets_are_refused_by_their_names,
        ]
    );
    suite.case(
        "postgres::pgbouncer::a_temporary_table_left_in_the_session_is_ignored",
        &[Kind::Postgres.into(), Need::Program("pgbouncer")],
        a_temporary_table_left_in_the_session_is_ignored,
    );
}

fn on_path(link: &Link, path: &str) -> Link {
    link.clone().param("options", &format!("-c search_path={path}"))
}

async fn exclude_each_other(holder: &Locks, rival: &Locks) -> Result<()> {
    let guard = holder.lock("a").await?;
    fails(rival.try_lock("a").await, ErrorKind::Busy, "held")?;
    ensure!(rival.confirm(guard.token()).await?);
    Ok(guard.release().await?)
}

async fn sets(link: &Link) -> Result<i64> {
    integer(link, "count(*) FROM pg_tables WHERE tablename = 'fenced_lock_version'").await
}

async fn clients_with_different_search_paths_exclude_each_other(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    link.execute("CREATE SCHEMA east; CREATE SCHEMA west").await?;
    let [east, west, none] = ["east", "west", "absent"].map(|path| on_path(&link, path));
    let (east, west, none) = tokio::try_join!(connect(&east), connect(&west), connect(&none))?;
    exclude_each_other(&east, &west).await?;
    exclude_each_other(&none, &east).await?;
    on_path(&link, "west").execute(schema(Dialect::Postgres)).await?;
    ensure!(sets(&link).await? == 1);
    Ok(())
}

async fn objects_of_the_same_names_earlier_on_the_path_are_ignored(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let holder = connect(&link).await?;
    link.execute(
        "CREATE SCHEMA early; CREATE TABLE early.fenced_locks (LIKE fenced_locks INCLUDING ALL);
         CREATE FUNCTION early.fenced_lock_clock() RETURNS bigint RETURN 1::bigint << 60",
    )
    .await?;
    exclude_each_other(&holder, &connect(&on_path(&link, "early,public")).await?).await
}

async fn a_temporary_table_left_in_the_session_is_ignored() -> Result<()> {
    let postgres = servers::shared(Kind::Postgres).await?;
    let (link, bouncer) = (postgres.database_link().await?, postgres.pgbouncer().await?);
    let (holder, pooled) = (connect(&link).await?, bouncer.link().path(link.database_name()));
    // The pooler has this one connection, and gives it to each client in turn.
    pooled.execute("CREATE TEMP TABLE fenced_locks (LIKE fenced_locks INCLUDING ALL)").await?;
    exclude_each_other(&holder, &connect(&pooled).await?).await
}

async fn a_role_that_the_schema_is_closed_to_is_told_the_remedy(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let name = format!("owner_{}", link.database_name());
    let roles =
        format!("CREATE SCHEMA vault; CREATE USER {name}; CREATE SCHEMA AUTHORIZATION {name}");
    link.execute(&roles).await?;
    let (holder, role) = (connect(&on_path(&link, "vault")).await?, link.clone().login(&name, ""));
    refused(role.clone(), "schema vault").await?;
    refused(role.clone(), "fencectl schema --grant").await?;

    link.execute(&grants(Dialect::Postgres, &name)?).await?;
    exclude_each_other(&holder, &connect(&role).await?).await
}

async fn a_named_schema_is_a_set_of_its_own(kind: Kind) -> Result<()> {
    const NAME: &str = r#""it's $1; ""$$ \x""#;
    let link = database(kind).await?;
    let role = format!("tenant_{}", link.database_name());
    let _unnamed = connect(&link).await?.lock("a").await?;
    let script = [format!("CREATE USER {role};"), schema_in(NAME)?, grants_in(NAME, &role)?];
    link.execute(&script.concat()).await?;

    let by_url = connect(&link.clone().login(&role, "").param("fenced_schema", NAME)).await?;
    let pool = sqlx::PgPool::connect_lazy_with(in_schema(link.for_sqlx().parse()?, NAME)?);
    exclude_each_other(&by_url, &Locks::connect(pool).await?).await?;
    let findings = by_url.check().await?;
    ensure!(findings.iter().any(|finding| finding.detail.ends_with(NAME)), "{findings:?}");

    cycle(&connect(&link.clone().param("fenced_schema", "third")).await?, "a").await?;
    fails(connect(&link).await?.try_lock("a").await, ErrorKind::Busy, "held")?;
    ensure!(sets(&link).await? == 3);
    Ok(())
}

async fn two_unnamed_sets_are_refused_by_their_names(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    for name in ["east", "west"] {
        let unname = format!("COMMENT ON TABLE {name}.fenced_lock_version IS NULL");
        link.execute(&(schema_in(name)? + &unname)).await?;
    }
    refused(on_path(&link, "east"), r#""east" and "west""#).await?;
    ensure!(link.execute(schema(Dialect::Postgres)).await.is_err());
    cycle(&connect(&link.param("fenced_schema", "west")).await?, "a").await.map(drop)
}
