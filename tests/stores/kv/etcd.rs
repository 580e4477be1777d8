//! etcd's limits, restores and elections.

use anyhow::{Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::ErrorKind::{Invalid, Stale, Unavailable};
use fenced_store::{EtcdDb, Severity, Store};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Group, Kind, Tls};

use super::{Keys, builder, read, says, write};

pub fn register(suite: &mut Suite) {
    on!(
        suite,
        [Kind::Etcd],
        [
            reads_see_the_writes_of_their_transaction,
            a_transaction_past_a_limit_says_so_and_writes_nothing,
            a_restart_keeps_claims_and_a_restore_ends_them,
            a_copy_of_the_files_is_noticed_by_a_client_that_saw_more,
        ]
    );
    alone!(
        suite,
        Kind::Etcd,
        [
            a_claim_outlives_the_leader,
            a_user_who_is_not_root_is_told_what_it_cannot_see,
            a_commit_at_the_quota_reports_what_happened,
        ]
    );
}

async fn reads_see_the_writes_of_their_transaction(keys: Keys) -> Result<()> {
    for key in ["p/1", "p/2", "q"] {
        keys.plain_set(key, "old").await?;
    }
    let db = EtcdDb::connect(keys.0.url()).await?;
    let mut claim = Store::new(db.clone()).await?.claim(token("a", 1)?).await?;
    let mut tx = claim.begin().await?;
    tx.delete("p/1")
        .and(tx.put("p/3", "first"))
        .and(tx.put("p/3", b"\0\xff"))
        .and(tx.put("r", ""))?;
    ensure!(tx.get("p/1").await?.is_none());
    let expected = [(b"p/2".into(), b"old".into()), (b"p/3".into(), b"\0\xff".into())].into();
    ensure!(tx.get_prefix("p/").await? == expected);
    ensure!(db.get("p/3").await?.is_none());
    tx.commit().await?;
    ensure!(claim.read().await?.get_prefix("p/").await? == expected);
    ensure!(db.get("r").await? == Some(Vec::new()));
    Ok(())
}

async fn a_transaction_past_a_limit_says_so_and_writes_nothing(keys: Keys) -> Result<()> {
    let store = Store::new(EtcdDb::connect(keys.0.url()).await?).await?;
    let mut claim = store.claim(token("a", 1)?).await?;
    let mut commit = async |count: usize, size| {
        let mut tx = claim.begin().await?;
        (0..count).try_for_each(|index| tx.put(format!("k{index}"), vec![b'1'; size]))?;
        tx.commit().await
    };
    says(Invalid, "--max-txn-ops", commit(128, 1).await)?;
    for size in [1600 << 10, 8 << 20] {
        says(Invalid, "--max-request-bytes", commit(1, size).await)?;
    }
    keys.expect("k0", 0).await?;
    commit(127, 1).await?;
    keys.expect("k126", 1).await
}

/// With the same member and the same cluster token, so that the cluster's id stays.
async fn restore(keys: &Keys, snapshot: &str) -> Result<()> {
    let members = keys.0.etcdctl(&["member", "list"]).await?;
    let member: Vec<_> = members.split(", ").collect();
    let (name, peer, data) = (member[2], member[3], keys.0.directory().join("data/etcd"));
    keys.0.kill().await?;
    std::fs::remove_dir_all(&data)?;
    let flags = [
        format!("--name={name}"),
        format!("--initial-cluster={name}={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--data-dir={}", data.display()),
    ];
    let args =
        ["snapshot", "restore", snapshot].into_iter().chain(flags.iter().map(String::as_str));
    keys.0.etcdctl(&args.collect::<Vec<_>>()).await?;
    keys.0.restart().await
}

async fn a_restart_keeps_claims_and_a_restore_ends_them(keys: Keys) -> Result<()> {
    let snapshot = keys.0.directory().join("snapshot").display().to_string();
    // This client sees nothing that the snapshot lacks, and the first restore keeps the term too.
    for number in [1, 3] {
        let mut old = keys.claim("a", number).await?;
        if number > 1 {
            keys.0.kill().await?;
            keys.0.restart().await?;
        }
        write(&mut old, "a", number).await?;
        keys.0.etcdctl(&["snapshot", "save", &snapshot]).await?;
        write(&mut keys.claim("a", number + 1).await?, "a", -1).await?;
        restore(&keys, &snapshot).await?;

        fails(Stale, write(&mut old, "a", -1).await)?;
        fails(Stale, keys.store().await?.resume(old.tokens()).await)?;
        keys.expect("a", number).await?;
    }
    Ok(())
}

async fn a_copy_of_the_files_is_noticed_by_a_client_that_saw_more(keys: Keys) -> Result<()> {
    let (data, copy) = (keys.0.directory().join("data"), keys.0.directory().join("copy"));
    let store = keys.store().await?;
    let mut idle = store.claim(token("a", 1)?).await?;
    keys.0.freeze()?;
    let copied = tokio::process::Command::new("cp").arg("-Rp").args([&data, &copy]).status().await;
    keys.0.thaw()?;
    ensure!(copied?.success());
    write(&mut store.claim(token("b", 2)?).await?, "b", 1).await?;

    keys.0.kill().await?;
    std::fs::remove_dir_all(&data)?;
    std::fs::rename(&copy, &data)?;
    keys.0.restart().await?;
    fails(Stale, write(&mut idle, "a", 1).await)?;
    Ok(write(&mut store.claim(token("a", 3)?).await?, "a", 1).await?)
}

async fn a_claim_outlives_the_leader() -> Result<()> {
    let group = Group::start(Kind::Etcd).await?;
    let leader = group.leader().await?;
    // A client prefers the first.
    let hosts = [leader].into_iter().chain(group.members()).map(|member| member.address());
    let store = Store::new(group.link().via(hosts).to_string()).await?;
    let mut claim = store.claim(token("a", 1)?).await?;
    write(&mut claim, "a", 1).await?;
    leader.kill().await?;
    loop {
        match read(&mut claim, "a").await {
            Err(error) if error.kind() == Unavailable => {}
            read => break ensure!(read? == 1),
        }
    }
    Ok(write(&mut claim, "a", 2).await?)
}

async fn a_user_who_is_not_root_is_told_what_it_cannot_see() -> Result<()> {
    let keys = Keys(builder(Kind::Etcd).login().tls(Tls::Server).start().await?);
    let mut claim = keys.claim("a", 1).await?;
    write(&mut claim, "a", 1).await?;
    let findings = keys.store().await?.admin().check().await?;
    ensure!(findings.iter().any(|it| it.topic == "restore"));
    ensure!(findings.iter().all(|it| it.severity != Severity::Problem), "{findings:?}");

    let role = ["role", "grant-permission", "fenced", "--prefix", "readwrite", "/fenced-store/"];
    keys.0.etcdctl(&role).await?;
    keys.0.etcdctl(&["role", "revoke-permission", "fenced", "", "--prefix"]).await?;
    says(Invalid, "/fenced-store/", write(&mut keys.claim("a", 2).await?, "a", 2).await)?;
    keys.expect("a", 1).await
}

async fn a_commit_at_the_quota_reports_what_happened() -> Result<()> {
    let keys = Keys(builder(Kind::Etcd).setting("quota-backend-bytes", 1 << 20).start().await?);
    let store = Store::new(EtcdDb::connect(keys.0.url()).await?).await?;
    let mut claim = store.claim(token("a", 1)?).await?;
    let mut applied = 0;
    let full = loop {
        let mut tx = claim.begin().await?;
        tx.put("count", (applied + 1).to_string()).and(tx.put("ballast", vec![0; 50_000]))?;
        match tx.commit().await {
            Ok(()) if applied < 2000 => applied += 1,
            full => break full,
        }
    };
    says(Unavailable, "quota", full)?;
    keys.expect("count", applied).await
}
