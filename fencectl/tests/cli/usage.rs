//! Help, bad input, and what may be printed.

use anyhow::{Result, ensure};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, Port};

use crate::rig::{FENCECTL, Rig, cases, mentions};

const COMMANDS: &str =
    "run put get list status break recover doctor prune protect unprotect schema completions";

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        &[],
        help_has_examples_and_no_password,
        errors_have_no_password,
        bad_input_exits_with_2_and_runs_nothing,
        an_unreachable_server_exits_with_69,
        a_closed_pipe_is_no_error,
        completions_offer_the_commands,
    );
}

async fn help_has_examples_and_no_password() -> Result<()> {
    let mut rig = Rig::bare()?;
    rig.locks = Some("redis://:hunter2@127.0.0.1".into());
    rig.store = Some("postgres://app:hunter2@127.0.0.1/shop".into());
    for command in COMMANDS.split(' ') {
        let help = rig.expect(0, &[command, "--help"]).await?;
        mentions(&help, "Example")?;
        ensure!(!help.contains("hunter2"), "{help}");
    }
    Ok(())
}

async fn errors_have_no_password() -> Result<()> {
    let rig = Rig::bare()?;
    for arguments in [
        "list --locks redis://:hunter2@127.0.0.1:port",
        "list --locks rediz://:hunter2@127.0.0.1",
        "--locks=redis://:hunter2@127.0.0.1 list",
        "recover --locks memory:// postgres://app:hunter2@127.0.0.1/shop",
        "schema postgres://app:hunter2@127.0.0.1/shop",
        "prune --locks memory:// --store zk://app:hunter2@127.0.0.1",
        "unprotect items --store etcd://app:hunter2@127.0.0.1",
    ] {
        let error = rig.expect(2, &arguments.split(' ').collect::<Vec<_>>()).await?;
        ensure!(!error.is_empty() && !error.contains("hunter2"), "{error}");
    }
    Ok(())
}

async fn bad_input_exits_with_2_and_runs_nothing() -> Result<()> {
    let rig = Rig::with_locks(Kind::Sqlite).await?;
    for (options, cause) in [
        (&*"x".repeat(257), "1 to 256 bytes"),
        ("--ttl 0s job", "TTL"),
        ("--ttl soon job", "--ttl"),
        ("--wait 1s --no-wait job", "--no-wait"),
        ("--once today job", "--store"),
        ("--once= --store sqlite://a job", "key"),
        ("--locks sqlite://a?namespace=a --store sqlite://a?namespace=b job", "two namespaces"),
    ] {
        mentions(&rig.run(options, "touch ran")?.expect(2).await?, cause)?;
    }
    mentions(&rig.expect(2, &["run", "job"]).await?, "COMMAND")?;
    mentions(&Rig::bare()?.expect(2, &["list"]).await?, "--locks")?;
    mentions(&rig.expect(2, &["schema", "mysql", "--schema", "a"]).await?, "for Postgres")?;
    mentions(&rig.expect(2, &["schema", "postgres", "--schema", ""]).await?, "1 to 63 bytes")?;
    ensure!(!rig.has("ran"));
    Ok(())
}

async fn an_unreachable_server_exits_with_69() -> Result<()> {
    let (rig, port) = (Rig::with_locks(Kind::Sqlite).await?, Port::reserve()?);
    let address = format!("app:hunter2@{}", port.address());
    for option in [
        format!("--no-wait --locks redis://{address}"),
        format!("--wait 300ms --locks postgres://{address}/a"),
        format!("--wait 300ms --store postgres://{address}/a"),
    ] {
        let error = rig.run(&format!("{option} job"), "touch ran")?.expect(69).await?;
        mentions(&error, &port.address().to_string())?;
        ensure!(!error.contains("hunter2") && !rig.has("ran"), "{error}");
    }
    rig.expect(69, &["list", "--locks", &format!("redis://{address}")]).await?;
    let report = rig.expect(1, &["doctor", "--locks", &format!("redis://{address}")]).await?;
    mentions(&report, "to mend")
}

async fn a_closed_pipe_is_no_error() -> Result<()> {
    let rig = Rig::with_locks(Kind::Sqlite).await?;
    rig.run("job", "true")?.expect(0).await?;
    for arguments in ["--help", "list", "status a --json", "schema mysql", "completions zsh"] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let mut command = rig.command(FENCECTL);
        command.args(arguments.split(' ')).stdout(writer.try_clone()?).stderr(writer);
        ensure!(command.status().await?.success(), "{arguments}");
    }
    Ok(())
}

async fn completions_offer_the_commands() -> Result<()> {
    let script = "source <(fencectl completions bash); COMP_WORDS=(fencectl rec); COMP_CWORD=1
        _fencectl fencectl rec fencectl; echo ${COMPREPLY[*]}";
    let offered = Rig::bare()?.command("bash").args(["-c", script]).output().await?;
    ensure!(offered.stdout == b"recover\n", "{offered:?}");
    Ok(())
}
