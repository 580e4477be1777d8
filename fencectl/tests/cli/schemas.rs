//! One set of locks and fences in a Postgres database, whatever the role and its search path.

use anyhow::{Result, ensure};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, Link};

use crate::rig::{HOLD, Rig, cases, mentions, place};

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        &[Kind::Postgres.into()],
        two_roles_that_each_own_a_schema_share_one_set,
        two_search_paths_share_one_set,
        the_script_follows_the_tables_when_a_schema_is_named_for_the_role,
        a_protected_table_accepts_the_tokens_of_its_own_store_alone,
        two_unnamed_sets_are_refused_and_named,
    );
}

/// Applies the output of `fencectl schema postgres` with these options.
async fn apply(database: &Link, options: &[&str]) -> Result<()> {
    let script = Rig::bare()?.expect(0, &[&["schema", "postgres"], options].concat()).await?;
    database.execute(&script).await
}

async fn has_its_set_in(rig: &Rig, schema: &str) -> Result<()> {
    let report = rig.expect(0, &["doctor"]).await?;
    for half in ["locks", "store"] {
        let says = |line: &str| line.split_whitespace().take(3).eq(["ok", half, "schema"]);
        ensure!(report.lines().any(|line| says(line) && line.contains(schema)), "{report}");
    }
    Ok(())
}

/// The second sees the first's lock and its record, and its `break` reaches the first's fence.
async fn share_one_set(first: &Rig, second: &Rig, schema: &str) -> Result<()> {
    first.run("--once monday job", "true")?.expect(0).await?;
    second.run("--once monday job", "false")?.expect(0).await?;

    let holder = first.run("--ttl 1h --once tuesday job", HOLD)?;
    first.read("started").await?;
    second.run("--no-wait job", "true")?.expect(75).await?;
    mentions(&second.expect(0, &["break", "job"]).await?, "is revoked")?;
    first.touch("finish")?;
    mentions(&holder.expect(76).await?, "not recorded")?;
    has_its_set_in(second, schema).await
}

async fn two_roles_that_each_own_a_schema_share_one_set() -> Result<()> {
    let database = place(Kind::Postgres).await?;
    let [a, b] = ["a", "b"].map(|role| format!("{role}_{}", database.database_name()));
    for role in [&a, &b] {
        database
            .execute(&format!("CREATE USER {role}; CREATE SCHEMA AUTHORIZATION {role}"))
            .await?;
    }
    let [as_a, as_b] = [&a, &b].map(|role| database.clone().login(role, ""));
    let (first, second) = (Rig::on(&as_a)?, Rig::on(&as_b)?);
    first.run("job", "true")?.expect(0).await?;
    let refusal = second.run("job", "true")?.expect(2).await?;
    mentions(&refusal, &format!("schema {a}"))?;
    mentions(&refusal, "--grant")?;

    apply(&as_a, &["--grant", &b]).await?;
    share_one_set(&first, &second, &a).await
}

async fn two_search_paths_share_one_set() -> Result<()> {
    let database = place(Kind::Postgres).await?;
    database.execute("CREATE SCHEMA east; CREATE SCHEMA west").await?;
    let rig = |path| Rig::on(&database.clone().param("options", &format!("-c search_path={path}")));
    share_one_set(&rig("east,public")?, &rig("west,public")?, "east").await
}

async fn the_script_follows_the_tables_when_a_schema_is_named_for_the_role() -> Result<()> {
    let database = place(Kind::Postgres).await?;
    let (rig, role) = (Rig::on(&database)?, format!("late_{}", database.database_name()));
    rig.run("job", "true")?.expect(0).await?;
    database
        .execute(&format!("CREATE SCHEMA AUTHORIZATION CURRENT_USER; CREATE USER {role}"))
        .await?;
    apply(&database, &["--grant", &role]).await?;
    share_one_set(&rig, &Rig::on(&database.clone().login(&role, ""))?, "public").await
}

async fn a_protected_table_accepts_the_tokens_of_its_own_store_alone() -> Result<()> {
    let database = place(Kind::Postgres).await?;
    let role = format!("other_{}", database.database_name());
    database.execute(&format!("CREATE TABLE items (sku text); CREATE USER {role}")).await?;
    let own = Rig::on(&database)?;
    own.run("stock", "true")?.expect(0).await?;
    own.expect(0, &["protect", "items", "--lock-name", "stock"]).await?;
    apply(&database, &["--schema", "other", "--grant", &role]).await?;
    let other = Rig::on(&database.clone().login(&role, "").param("fenced_schema", "other"))?;

    for (rig, schema) in [(&own, "public"), (&other, "other")] {
        rig.run("stock", "echo $FENCED_TOKEN >token")?.expect(0).await?;
        has_its_set_in(rig, schema).await?;
        let enter = format!("SELECT {schema}.fenced_enter('{}')", rig.read("token").await?);
        let write = format!("BEGIN; {enter}; INSERT INTO items VALUES ('{schema}'); COMMIT");
        if let Err(refusal) = database.execute(&write).await {
            mentions(&refusal.to_string(), "unfenced INSERT")?;
        }
    }
    ensure!(database.query_rows("SELECT sku FROM items").await? == [["public"]]);
    Ok(())
}

async fn two_unnamed_sets_are_refused_and_named() -> Result<()> {
    let database = place(Kind::Postgres).await?;
    for schema in ["east", "west"] {
        apply(&database, &["--schema", schema]).await?;
        for half in ["lock", "store"] {
            let unname = format!("COMMENT ON TABLE {schema}.fenced_{half}_version IS NULL");
            database.execute(&unname).await?;
        }
    }
    let (rig, both) = (Rig::on(&database)?, r#""east" and "west""#);
    mentions(&rig.run("job", "true")?.expect(2).await?, both)?;
    mentions(&rig.expect(2, &["break", "job"]).await?, both)?;
    ensure!(rig.expect(1, &["doctor"]).await?.matches(both).count() == 2);
    has_its_set_in(&Rig::on(&database.param("fenced_schema", "west"))?, "west").await
}
