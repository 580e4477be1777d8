//! `put` and `get`, and the other commands on the stores that they work on.

use anyhow::{Result, ensure};
use fenced_store::{Store, Token, Url};
use fenced_tests::runner::Suite;
use fenced_tests::servers::Kind;

use crate::rig::{Rig, cases, mentions};

const STORES: [Kind; 4] = [Kind::File, Kind::S3, Kind::Redis, Kind::Etcd];

/// Leaves its token behind, for a later command to be the holder that was frozen.
const KEEP_TOKEN: &str = r#"echo "$FENCED_TOKEN" >token"#;
const FROZEN: &str = r#"FENCED_TOKEN="$(cat token)" fencectl"#;

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        for STORES,
        a_job_puts_and_gets_until_it_has_a_successor,
        writers_readers_and_jobs_of_several_locks_can_put_and_get,
        once_break_prune_recover_and_doctor_work,
        inspection_and_repair_refuse_a_store_that_was_never_used,
    );
    cases!(suite, &[], a_producer_that_fails_stores_nothing, mistakes_are_named);
}

/// Redis and etcd have one set of keys for all the cases.
fn key() -> String {
    format!("reports/{}.csv", fastrand::u64(..))
}

async fn a_job_puts_and_gets_until_it_has_a_successor(kind: Kind) -> Result<()> {
    let ((mut rig, store), key) = (Rig::with_store(kind).await?, key());
    // The job learns its store from `run` alone.
    rig.store = None;
    let script =
        format!(r"printf 'a\0\377' | fencectl put {key} && fencectl get {key} >got; {KEEP_TOKEN}");
    rig.run(&format!("--store {store} job"), &script)?.expect(0).await?;
    ensure!(std::fs::read(rig.path("got"))? == b"a\0\xff");

    rig.store = Some(store.to_string());
    let stale_put = format!("echo stale | {FROZEN} put {key}; test $? = 76");
    let script = format!("{stale_put} && echo new | fencectl put {key} && {stale_put}");
    mentions(&rig.run("job", &script)?.expect(0).await?, "is stale")?;
    rig.shell(&format!("{FROZEN} get {key}"))?.expect(76).await?;
    ensure!(rig.expect(0, &["get", &key, "--name", "job"]).await? == "new\n");
    mentions(&rig.expect(1, &["get", "missing", "--name", "job"]).await?, "there is no")
}

async fn writers_readers_and_jobs_of_several_locks_can_put_and_get(kind: Kind) -> Result<()> {
    let ((rig, _), key) = (Rig::with_store(kind).await?, key());
    let put = |text| format!("echo {text} | fencectl put {key}");
    rig.run("--write ledger", &format!("{} && {KEEP_TOKEN}", put("one")))?.expect(0).await?;
    ensure!(rig.run("--read ledger", &format!("fencectl get {key}"))?.expect(0).await? == "one\n");
    rig.shell(&format!("{FROZEN} put {key}"))?.expect(76).await?;

    // Puts of one job may run side by side.
    let others =
        format!("for n in 1 2 3; do echo $n | fencectl put {key}$n || touch failed & done");
    rig.run("--also other job", &format!("{others}; {} && wait", put("two")))?.expect(0).await?;
    ensure!(!rig.has("failed"));
    for (suffix, text) in [("", "two\n"), ("1", "1\n"), ("2", "2\n"), ("3", "3\n")] {
        ensure!(rig.expect(0, &["get", &format!("{key}{suffix}"), "--name", "job"]).await? == text);
    }
    Ok(())
}

async fn once_break_prune_recover_and_doctor_work(kind: Kind) -> Result<()> {
    let ((rig, store), key) = (Rig::with_store(kind).await?, key());
    let job = format!("echo ran >>runs; echo first | fencectl put {key}");
    rig.run("--once monday job", &job)?.expect(0).await?;
    mentions(&rig.expect(0, &["prune"]).await?, "pruned 1 fence ")?;
    rig.run("--once monday job", &job)?.expect(0).await?;
    ensure!(rig.read("runs").await? == "ran");

    let broken = format!(
        "trap '' TERM; fencectl break job; echo broken | fencectl put {key}; echo $? >status"
    );
    rig.run("--ttl 1h job", &broken)?.expect(76).await?;
    ensure!(rig.read("status").await? == "76");
    ensure!(rig.expect(0, &["get", &key, "--name", "job"]).await? == "first\n");

    // A claim from a lock service that was far ahead of this one.
    let url: Url = store.to_string().parse()?;
    let namespace = url.namespace().cloned().unwrap_or_default();
    let token = Token::new(namespace, "job".parse()?, 1 << 60, 1.into())?;
    drop(Store::open(&url).await?.claim(token).await?);
    rig.run("job", "true")?.expect(78).await?;
    mentions(&rig.expect(0, &["recover"]).await?, "raised tokens")?;
    rig.run("job", &job)?.expect(0).await?;

    let report = rig.expect(0, &["doctor"]).await?;
    ensure!(report.contains("atomic in") == Kind::OBJECTS.contains(&kind), "{report}");
    Ok(())
}

async fn inspection_and_repair_refuse_a_store_that_was_never_used(kind: Kind) -> Result<()> {
    let (mut rig, store) = Rig::with_store(kind).await?;
    let unused = rig.store.take();
    rig.run("job", "true")?.expect(0).await?;
    rig.store = unused;
    // The last would not be refused if an earlier one had made the store.
    for (status, command) in
        [(1, "doctor"), (2, "break job"), (2, "recover"), (2, "prune"), (1, "doctor")]
    {
        let arguments: Vec<_> = command.split(' ').collect();
        mentions(&rig.expect(status, &arguments).await?, "no store here")?;
    }
    ensure!(!Kind::OBJECTS.contains(&kind) || store.stored_objects().await?.is_empty());
    Ok(())
}

async fn a_producer_that_fails_stores_nothing() -> Result<()> {
    let (rig, store) = Rig::with_store(Kind::File).await?;
    rig.run("job", "fencectl put report -- echo whole")?.expect(0).await?;
    for (producer, status) in [
        ("sh -c 'echo half; exit 3'", 3),
        ("sh -c 'echo half; kill -9 $$'", 137),
        ("./missing", 127),
    ] {
        rig.run("job", &format!("fencectl put report -- {producer}"))?.expect(status).await?;
    }
    ensure!(rig.expect(0, &["get", "report", "--name", "job"]).await? == "whole\n");
    ensure!(store.stored_data().await? == 6);
    Ok(())
}

async fn mistakes_are_named() -> Result<()> {
    let (rig, _) = Rig::with_store(Kind::File).await?;
    for (script, cause) in [
        ("FENCED_TOKEN= fencectl put a", "inside `fencectl run"),
        ("FENCED_TOKEN= fencectl get a", "--name"),
        ("FENCED_TOKEN=33 fencectl put a", "not a fencing token"),
        ("fencectl put ''", "a key is"),
        ("fencectl put a --store sqlite://a.db", "fenced_enter"),
        (r#"fencectl put a --store "$FENCED_STORE?namespace=other""#, "namespace"),
        (
            "fencectl put a --store 's3://b/p?access_key_id=a&secret_access_key=b&endpoint=http://127.0.0.1:1?region=r'",
            "separated by",
        ),
        (r#"fencectl get a --name job --store "$FENCED_STORE-typo""#, "no store here"),
    ] {
        mentions(&rig.run("job", script)?.expect(2).await?, cause)?;
    }
    Ok(())
}
