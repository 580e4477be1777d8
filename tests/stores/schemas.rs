//! A Postgres database has one set of fences, whatever each client's role and search path.

use anyhow::{Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::{
    ErrorKind::{Invalid, Stale},
    sql::{self, Enforcement, Installed, Job},
};
use fenced_tests::{
    runner::{Need, Suite},
    servers::Kind,
};
use futures_util::future::try_join_all;
use lock_core::Namespace;
use sqlx::Postgres;

use crate::{
    conformance::behind_pgbouncer,
    place::{Place, run, says, stage},
};

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        Postgres,
        [
            clients_with_different_paths_share_their_fences,
            a_role_with_a_schema_of_its_own_makes_no_second_set,
            two_sets_are_refused_and_named,
            a_named_schema_has_fences_of_its_own,
            a_schemas_name_is_text_and_is_read_as_sql_would,
            a_protected_table_accepts_its_own_store_alone,
            a_renamed_schema_keeps_its_fences,
            older_routines_are_replaced_and_newer_ones_are_kept,
        ]
    );
    let needs = [Kind::Postgres.into(), Need::Program("pgbouncer")];
    suite.case("pgbouncer::a_named_schema_has_fences_of_its_own", &needs, || async {
        a_named_schema_has_fences_of_its_own(behind_pgbouncer().await?).await
    });
}

impl Place<Postgres> {
    fn in_schema(&self, schema: &str) -> Self {
        Self::at(self.link.clone().param("fenced_schema", schema))
    }

    async fn schemas(&self) -> Result<String> {
        let sql = "SELECT concat(string_agg(schemaname, ' ' ORDER BY schemaname)) FROM pg_tables \
            WHERE tablename = 'fenced_fences'";
        self.link.query_text(sql).await
    }
}

/// Checks that a claim through `second` shuts out one through `first`.
async fn share_fences(first: &Place<Postgres>, second: &Place<Postgres>) -> Result<()> {
    let name = fastrand::u64(..).to_string();
    let mut old = first.store().await?.claim(token(&name, 1)?).await?;
    let mut new = second.store().await?.claim(token(&name, 2)?).await?;
    fails(Stale, old.begin().await)?;
    Ok(new.begin().await?.commit().await?)
}

async fn clients_with_different_paths_share_their_fences(place: Place<Postgres>) -> Result<()> {
    place.link.execute("CREATE SCHEMA a; CREATE SCHEMA b; CREATE SCHEMA c").await?;
    let on = |path| place.with_session(&format!("SET search_path = {path}"));
    let places = ["a, public", "b, public", "c", "public", "''"].map(on);
    try_join_all(places.iter().map(Place::store)).await?;
    let home = place.schemas().await?;
    ensure!(!home.contains(' '), "racing clients made {home}");

    let shadowed = place.with_session("CREATE TEMP TABLE fenced_fences (LIKE cells)");
    for other in places.iter().chain([&shadowed]) {
        share_fences(&places[0], other).await?;
        let (pool, name) = (other.pool(2).await?, fastrand::u64(..).to_string());
        let job = Job::new(Namespace::default(), name.parse()?, "today")?;
        let mut claim = other.store().await?.claim(token(&name, 1)?).await?;
        let mut tx = claim.begin().await?;
        ensure!(job.record(&mut tx).await?);
        tx.commit().await?;
        ensure!(job.is_done(&pool).await? && job.is_done_under(&mut claim).await?);
    }

    let elsewhere = format!("CREATE SCHEMA d; SET search_path = d; {}", sql::schema::<Postgres>());
    place.link.execute(&elsewhere).await?;
    ensure!(place.schemas().await? == home);
    Ok(())
}

async fn a_role_with_a_schema_of_its_own_makes_no_second_set(place: Place<Postgres>) -> Result<()> {
    let [a, b] = ["a", "b"].map(|label| format!("{}_{label}", place.link.database_name()));
    let (first, second) =
        (place.as_user("a", "ALL", &[]).await?, place.as_user("b", "ALL", &[]).await?);
    let schemas = format!("CREATE SCHEMA AUTHORIZATION {a}; CREATE SCHEMA AUTHORIZATION {b}");
    place.link.execute(&schemas).await?;
    first.store().await?;

    let error = fails(Invalid, second.store().await)?;
    says(&error, &a)?;
    says(&error, "--grant")?;
    first.link.execute(&sql::grants::<Postgres>(&format!("\"{b}\""))).await?;
    share_fences(&first, &second).await?;
    ensure!(place.schemas().await? == a);
    Ok(())
}

async fn two_sets_are_refused_and_named(place: Place<Postgres>) -> Result<()> {
    place.store().await?;
    place.in_schema("billing").store().await?;
    // This is how a second set looks that no one asked for by name.
    place.link.execute("COMMENT ON TABLE billing.fenced_store_version IS NULL").await?;

    says(&fails(Invalid, place.store().await)?, r#""billing" and "public""#)?;
    ensure!(place.link.execute(sql::schema::<Postgres>()).await.is_err());
    place.in_schema("public").store().await?;
    fails(Invalid, place.store().await).map(drop)
}

async fn a_named_schema_has_fences_of_its_own(place: Place<Postgres>) -> Result<()> {
    place.store().await?;
    let billing = place.in_schema("billing");
    let mut apart = billing.store().await?.claim(token("a", 1)?).await?;
    drop(place.store().await?.claim(token("a", 2)?).await?);
    stage(&mut apart, "a").await?.commit().await?;
    share_fences(&place, &place.in_schema("public")).await?;
    ensure!(place.schemas().await? == "billing public");
    Ok(())
}

async fn a_schemas_name_is_text_and_is_read_as_sql_would(place: Place<Postgres>) -> Result<()> {
    share_fences(&place.in_schema("Billing"), &place.in_schema(" billing ")).await?;
    // With no other set, a client that names none gets this one.
    share_fences(&place.in_schema("billing"), &place).await?;

    let odd = r#"a'b"c\ $$ $fenced$ é; --"#;
    place.link.execute(&sql::schema_in(odd)?).await?;
    let quoted = format!("\"{}\"", odd.replace('"', "\"\""));
    share_fences(&place.in_schema(odd), &place.in_schema(&quoted)).await?;
    place.in_schema(odd).store().await?.check().await?;
    ensure!(place.schemas().await? == format!("{odd} billing"));
    fails(Invalid, place.store().await)?;
    fails(Invalid, place.in_schema(&"x".repeat(64)).store().await).map(drop)
}

async fn a_protected_table_accepts_its_own_store_alone(place: Place<Postgres>) -> Result<()> {
    let (own, other) = (place.in_schema("own"), place.in_schema("other"));
    let (store, stranger) = (own.store().await?, other.store().await?);
    let protect = async |place: &Place<Postgres>| {
        let namespace = Namespace::default();
        sql::protect(&place.pool(1).await?, "cells", "{k}", &namespace, Enforcement::Reject).await
    };
    protect(&own).await?;
    says(&fails(Invalid, protect(&other).await)?, "another schema")?;
    ensure!(sql::check_protection(&own.pool(1).await?).await?.is_some());

    let error = stage(&mut stranger.claim(token("a", 1)?).await?, "a").await.map(drop);
    ensure!(error.is_err_and(|error| error.to_string().contains("unfenced")));
    stage(&mut store.claim(token("a", 1)?).await?, "a").await?.commit().await?;
    ensure!(sql::unprotect(&own.pool(1).await?, "cells").await?);
    Ok(())
}

async fn a_renamed_schema_keeps_its_fences(place: Place<Postgres>) -> Result<()> {
    drop(place.in_schema("before").store().await?.claim(token("a", 2)?).await?);
    place.link.execute(r#"ALTER SCHEMA before RENAME TO "After all""#).await?;
    let store = place.store().await?;
    fails(Stale, store.claim(token("a", 1)?).await)?;
    Ok(store.claim(token("a", 3)?).await?.begin().await?.commit().await?)
}

async fn older_routines_are_replaced_and_newer_ones_are_kept(place: Place<Postgres>) -> Result<()> {
    let pool = place.pool(1).await?;
    let mut claim = place.store().await?.claim(token("a", 1)?).await?;
    let enter = format!("SELECT 1 FROM fenced_enter('{}')", token("a", 1)?);
    for (version, is_kept) in [(1, false), (99, true)] {
        let lax = format!(
            "CREATE OR REPLACE FUNCTION fenced_enter(token text) RETURNS void LANGUAGE plpgsql \
             SET search_path = public, pg_temp AS $$ BEGIN /* The store's routines are at version {version}. */ END $$"
        );
        place.link.execute(&lax).await?;
        ensure!((sql::installed(&pool).await? == Installed::Current) == is_kept);
        place.store().await?;
        ensure!(run::<Postgres>(&mut *pool.acquire().await?, &enter).await.is_ok() == is_kept);
        place.link.execute(sql::schema::<Postgres>()).await?;
        ensure!(run::<Postgres>(&mut *pool.acquire().await?, &enter).await.is_ok() == is_kept);
    }
    Ok(claim.begin().await?.commit().await?)
}
