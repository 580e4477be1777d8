//! `run --once` on servers whose settings could undo its record.

use anyhow::{Result, ensure};
use fenced_tests::runner::{Need, Suite};
use fenced_tests::servers::{Kind, Port, Server, find_program};

use crate::rig::{Rig, cases, mentions, place};

/// Where Debian and Ubuntu keep the library.
const GALERA: &str = "/usr/lib/galera/libgalera_smm.so";

pub fn register(suite: &mut Suite) {
    cases!(suite, &[Kind::MySql.into()], a_job_runs_once_without_autocommit);
    cases!(suite, &[Kind::Postgres.into()], a_job_runs_once_across_a_crash_with_lazy_commits);
    // `FENCED_TEST_PATH` may put MySQL first, which has no Galera.
    let mysqld = find_program("mysqld").ok().and_then(|path| path.canonicalize().ok());
    if mysqld.is_none_or(|path| path.ends_with("mariadbd")) {
        let needs = [Kind::MySql.into(), Need::Program(GALERA)];
        cases!(suite, &needs, a_galera_node_is_refused_before_the_command_starts);
    }
}

async fn run_once(rig: &Rig) -> Result<()> {
    rig.run("--once today job", "echo ran >>runs")?.expect(0).await?;
    ensure!(rig.read("runs").await? == "ran", "the job ran again");
    Ok(())
}

async fn a_job_runs_once_without_autocommit() -> Result<()> {
    let server = Server::start(Kind::MySql).await?;
    let rig = Rig::on(&server.link())?;
    server.execute("SET GLOBAL autocommit = 0").await?;
    for _ in 0..3 {
        run_once(&rig).await?;
    }
    rig.expect(0, &["doctor"]).await.map(drop)
}

async fn a_job_runs_once_across_a_crash_with_lazy_commits() -> Result<()> {
    let server = Server::builder(Kind::Postgres).setting("synchronous_commit", "off");
    let server = server.setting("wal_writer_delay", "10s").start().await?;
    // The locks are elsewhere, since their release would flush the record too.
    let mut rig = Rig::with_locks(Kind::Sqlite).await?;
    rig.store = Some(server.url());
    run_once(&rig).await?;
    server.kill().await?;
    server.restart().await?;
    run_once(&rig).await
}

async fn a_galera_node_is_refused_before_the_command_starts() -> Result<()> {
    let ports = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
    let [group, increments, snapshots] = ports.each_ref().map(Port::address);
    let provider = format!(
        "gmcast.listen_addr=tcp://{group};ist.recv_addr={increments};ist.recv_bind=127.0.0.1;\
         gcache.size=8M"
    );
    let node = Server::builder(Kind::MySql)
        .setting("binlog-format", "ROW")
        .setting("wsrep-on", "ON")
        .setting("wsrep-provider", GALERA)
        .setting("wsrep-provider-options", provider)
        .setting("wsrep-cluster-address", "gcomm://")
        .setting("wsrep-node-address", group)
        .setting("wsrep-sst-receive-address", snapshots)
        .start()
        .await?;

    let file = place(Kind::Sqlite).await?.to_string();
    for (locks, store) in [(node.url(), file.clone()), (file, node.url())] {
        let mut rig = Rig::bare()?;
        (rig.locks, rig.store) = (Some(locks), Some(store));
        mentions(&rig.run("--once today job", "touch ran")?.expect(2).await?, "Galera")?;
        mentions(&rig.expect(1, &["doctor"]).await?, "Galera")?;
        ensure!(!rig.has("ran"));
    }
    Ok(())
}
