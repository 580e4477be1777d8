//! Files and tables that are missing, older or removed.

use anyhow::{Context, Result, ensure};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, Link};

use crate::rig::{HOLD, Rig, cases, mentions, place};

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        for Kind::SQL,
        inspection_and_repair_create_no_locks,
        inspection_and_repair_create_no_store,
        a_move_starts_with_the_schema_of_the_new_locks,
    );
    cases!(suite, for [Kind::Postgres, Kind::MySql], doctor_leaves_an_older_store_for_a_repair_to_upgrade);
    cases!(
        suite,
        &[],
        a_holder_whose_file_is_removed_is_stopped_and_a_waiter_moves_to_the_next,
        a_command_that_ends_as_its_file_goes_exits_with_76,
    );
}

/// Each command must name the remedy and leave `empty` as it is: on SQLite, first with no file and
/// then with another program's.
async fn create_nothing(kind: Kind, rig: &Rig, empty: &Link, commands: &[&str]) -> Result<()> {
    let refuse = async || {
        for command in commands {
            let status = if *command == "doctor" { 1 } else { 2 };
            let output = rig.expect(status, &command.split(' ').collect::<Vec<_>>()).await?;
            mentions(&output, "`fencectl schema")?;
        }
        anyhow::Ok(())
    };
    refuse().await?;
    if kind == Kind::Sqlite {
        ensure!(!std::fs::exists(empty.database_name())?, "a file was created");
        empty.execute("CREATE TABLE other (a)").await?;
        let before = std::fs::read(empty.database_name())?;
        refuse().await?;
        ensure!(std::fs::read(empty.database_name())? == before, "the file was changed");
        return Ok(());
    }
    let here = if kind == Kind::MySql { "DATABASE()" } else { "'public'" };
    let tables =
        format!("SELECT table_name FROM information_schema.tables WHERE table_schema = {here}");
    let tables = empty.query_rows::<1>(&tables).await?;
    ensure!(tables.is_empty(), "{tables:?}");
    Ok(())
}

async fn inspection_and_repair_create_no_locks(kind: Kind) -> Result<()> {
    let (mut rig, empty) = (Rig::with_file_store(Kind::Sqlite).await?, place(kind).await?);
    rig.run("job", "true")?.expect(0).await?;
    rig.locks = Some(empty.to_string());
    let commands = ["list", "status job", "break job", "recover", "prune", "doctor"];
    create_nothing(kind, &rig, &empty, &commands).await
}

async fn inspection_and_repair_create_no_store(kind: Kind) -> Result<()> {
    let (mut rig, empty) = (Rig::with_locks(Kind::Sqlite).await?, place(kind).await?);
    rig.run("job", "true")?.expect(0).await?;
    rig.store = Some(empty.to_string());
    rig.expect(0, &["list"]).await?;
    let mut commands = vec!["break job", "recover", "prune", "doctor"];
    commands.extend((kind == Kind::Postgres).then_some("unprotect items"));
    create_nothing(kind, &rig, &empty, &commands).await
}

async fn doctor_leaves_an_older_store_for_a_repair_to_upgrade(kind: Kind) -> Result<()> {
    let database = place(kind).await?;
    let rig = Rig::on(&database)?;
    rig.run("job", "true")?.expect(0).await?;
    let downgrade = "DELETE FROM fenced_store_version; INSERT INTO fenced_store_version VALUES (1)";
    database.execute(downgrade).await?;
    for _ in 0..2 {
        mentions(&rig.expect(0, &["doctor"]).await?, "earlier release")?;
    }
    mentions(&rig.expect(0, &["prune"]).await?, "pruned 1")?;
    mentions(&rig.expect(0, &["doctor"]).await?, "tokens")
}

/// The steps of `docs/operations.md`, which are also those after a wipe.
async fn a_move_starts_with_the_schema_of_the_new_locks(kind: Kind) -> Result<()> {
    let (mut rig, new) = (Rig::with_file_store(Kind::Sqlite).await?, place(kind).await?);
    for _ in 0..5 {
        rig.run("job", "true")?.expect(0).await?;
    }
    rig.locks = Some(new.to_string());
    let script = rig.expect(0, &["schema", &kind.to_string(), "--only", "locks"]).await?;
    // DELIMITER is for the `mysql` program.
    let script = script.replace("DELIMITER //", "").replace("DELIMITER ;", "");
    new.execute(&script.replace("END //", "END;")).await?;
    ensure!(new.execute("SELECT 1 FROM fenced_fences").await.is_err(), "it made a store too");

    mentions(&rig.expect(1, &["doctor"]).await?, "fencectl recover")?;
    mentions(&rig.expect(0, &["recover"]).await?, "raised")?;
    rig.expect(0, &["doctor"]).await?;
    rig.run("job", "true")?.expect(0).await.map(drop)
}

async fn a_holder_whose_file_is_removed_is_stopped_and_a_waiter_moves_to_the_next() -> Result<()> {
    for removal in ["rm locks.db*", "rm locks.db"] {
        let mut rig = Rig::bare()?;
        rig.locks = Some("sqlite://locks.db".into());
        let holder = rig.run("--ttl 1h job", HOLD)?;
        rig.read("started").await?;
        let waiter = rig.run("--ttl 1h job", "fencectl status job | grep held")?;
        rig.until_waiters("job", 1).await?;

        rig.shell(removal)?.expect(0).await?;
        mentions(&holder.expect(76).await?, "was lost")?;
        waiter.expect(0).await?;
    }
    Ok(())
}

async fn a_command_that_ends_as_its_file_goes_exits_with_76() -> Result<()> {
    for script in [
        "rm d/locks.db*",
        "rm d/locks.db",
        "rm -r d",
        // The copy has the holder's lease and lock.
        "cp -r d copy && mv d old && mv copy d",
    ] {
        for once in ["", "--store sqlite://d/locks.db --once today "] {
            let rig = Rig::bare()?;
            std::fs::create_dir(rig.path("d"))?;
            let options = format!("{once}--locks sqlite://d/locks.db --ttl 1h job");
            rig.run(&options, script)?.expect(76).await.context(format!("{options}: {script}"))?;
        }
    }
    Ok(())
}
