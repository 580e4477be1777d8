//! `schema`, piped into each database's own client.

use anyhow::{Result, ensure};
use fenced_tests::runner::{Need, Suite};
use fenced_tests::servers::{self, Kind, USER, find_program};

use crate::rig::{Rig, cases, mentions, place};

pub fn register(suite: &mut Suite) {
    cases!(suite, &[Kind::Postgres.into(), Need::Program("psql")], psql_takes_the_script);
    cases!(suite, &[Kind::MySql.into(), Need::Program("mysql")], mysql_takes_the_script);
    cases!(suite, &[Need::Program("sqlite3")], sqlite3_takes_the_script);
}

/// Applies the script twice, and then uses every command that needs no more than its privileges.
async fn apply_and_use(rig: &Rig, pipeline: &str) -> Result<()> {
    for _ in 0..2 {
        rig.shell(pipeline)?.expect(0).await?;
    }
    rig.run("--once today job", "fencectl list | grep job")?.expect(0).await?;
    rig.run("--once today job", "false")?.expect(0).await?;
    rig.run("job", "trap '' TERM; fencectl break job && echo >broken")?.expect(76).await?;
    ensure!(rig.has("broken"));
    mentions(&rig.expect(0, &["prune"]).await?, "pruned 1")?;
    rig.expect(0, &["recover"]).await?;
    rig.expect(0, &["doctor"]).await.map(drop)
}

async fn psql_takes_the_script() -> Result<()> {
    let database = place(Kind::Postgres).await?;
    let strict = r#"CREATE ROLE "Night ""shift" LOGIN;
        REVOKE CREATE ON SCHEMA public FROM PUBLIC;
        ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC"#;
    database.execute(strict).await?;
    let rig = Rig::on(&database.clone().login("Night \"shift", ""))?;
    mentions(&rig.run("job", "true")?.expect(2).await?, "fencectl schema")?;

    let psql = format!("{:?} -X -v ON_ERROR_STOP=1 '{database}'", find_program("psql")?);
    apply_and_use(&rig, &format!("fencectl schema postgres --grant 'Night \"shift' | {psql}")).await
}

async fn mysql_takes_the_script() -> Result<()> {
    let database = place(Kind::MySql).await?;
    database.execute("CREATE USER 'night shift'@'127.0.0.1'").await?;
    let rig = Rig::on(&database.clone().login("night shift", ""))?;
    let (port, name) =
        (servers::shared(Kind::MySql).await?.address().port(), database.database_name());
    let mysql =
        format!("{:?} --no-defaults -h 127.0.0.1 -P {port} -u {USER}", find_program("mysql")?);
    let schema = "fencectl schema mysql --grant 'night shift@127.0.0.1'";
    apply_and_use(&rig, &format!("{schema} | {mysql} {name}")).await
}

async fn sqlite3_takes_the_script() -> Result<()> {
    let database = place(Kind::Sqlite).await?;
    let rig = Rig::on(&database)?;
    mentions(&rig.expect(2, &["schema", "sqlite", "--grant", "app"]).await?, "no roles")?;
    let sqlite = format!("{:?} -bail {}", find_program("sqlite3")?, database.database_name());
    let versions = "'SELECT * FROM fenced_lock_version, fenced_store_version'";
    apply_and_use(&rig, &format!("fencectl schema sqlite | {sqlite} && {sqlite} {versions}")).await
}
