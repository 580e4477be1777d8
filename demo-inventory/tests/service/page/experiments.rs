//! The experiments' limits, and how they keep out of the service's way.

use anyhow::{Result, ensure};
use fenced_tests::eventually;
use fenced_tests::runner::Suite;
use fenced_tests::service::{self, Instance};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{self, BINARY, cases};

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        plans_beyond_the_limits_are_refused,
        the_files_are_public_but_a_run_needs_the_key_and_the_same_origin,
        a_run_leaves_no_item_metric_warning_or_file,
        a_fifth_run_is_refused_and_abandoned_runs_are_cleaned_up,
    );
}

fn race(pause_ms: i64) -> Value {
    json!({ "guard": "fenced", "lease_ms": 1000, "pause_ms": pause_ms })
}

/// An instance, and the directory that it keeps temporary files in.
async fn watched() -> Result<(Instance, TempDir)> {
    let (mut command, directory) = (service::command(BINARY)?, tempfile::tempdir()?);
    command.env("TMPDIR", directory.path());
    Ok((Instance::start_with(command).await?, directory))
}

fn files(directory: &TempDir) -> Result<usize> {
    Ok(directory.path().read_dir()?.count())
}

async fn plans_beyond_the_limits_are_refused() -> Result<()> {
    let instance = rig::plain().await?;
    for (field, value) in [
        ("lease_ms", json!(999)),
        ("lease_ms", json!(5001)),
        ("pause_ms", json!(-1)),
        ("pause_ms", json!(8001)),
        ("stock", json!(501)),
        ("buyers", json!(0)),
        ("buyers", json!(1001)),
        ("guard", json!("strong")),
        ("store", json!("sqlite://other.db")),
    ] {
        let mut plan = race(0);
        (plan["stock"], plan["buyers"]) = (json!(1), json!(1));
        plan[field] = value;
        let reply = instance.client().post("/experiments/sale", &plan).send().await?;
        ensure!(reply.problem(422, "invalid")?.contains(field), "{}", reply.text);
    }
    Ok(())
}

async fn the_files_are_public_but_a_run_needs_the_key_and_the_same_origin() -> Result<()> {
    let instance = Instance::start(BINARY, ["--api-key=sesame"]).await?;
    for path in ["/", "/page/main.js"] {
        let file = instance.client().get(path).send().await?;
        file.expect(200)?;
        let policy = file.headers["content-security-policy"].to_str()?;
        ensure!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    }
    for path in ["/experiments/race", "/experiments/sale"] {
        let run = || instance.client().post(path, &race(0));
        run().send().await?.problem(401, "unauthorized")?;
        let foreign = run().header("Authorization", "Bearer sesame").header("Origin", "null");
        foreign.send().await?.problem(403, "cross-origin")?;
    }
    Ok(())
}

async fn a_run_leaves_no_item_metric_warning_or_file() -> Result<()> {
    let (instance, directory) = watched().await?;
    let client = instance.client();
    let events = client.post("/experiments/race", &race(5000)).send().await?.text;
    ensure!(events.contains(r#""rejected""#) && events.ends_with("\"done\"}\n"), "{events}");

    assert_eq!(files(&directory)?, 0);
    assert_eq!(client.list("/items").await?.len(), 0);
    let metrics = client.get("/metrics").send().await?.text;
    for trace in ["stale", "fenced_commits", "fenced_locks"] {
        ensure!(!metrics.contains(trace), "{metrics}");
    }
    ensure!(!instance.log().contains("stale"), "{}", instance.log());
    Ok(())
}

async fn a_fifth_run_is_refused_and_abandoned_runs_are_cleaned_up() -> Result<()> {
    let (instance, directory) = watched().await?;
    let url = format!("http://{}/experiments/race", instance.address());
    let client = fenced_tests::http_client().build()?;
    let start = || client.post(&url).json(&race(8000)).send();

    let running = futures_util::future::try_join_all([start(), start(), start(), start()]).await?;
    ensure!(running.iter().all(|response| response.status() == 200));
    instance.client().post("/experiments/race", &race(0)).send().await?.problem(503, "busy")?;
    eventually("each has its files", || async { files(&directory).map(|n| n == 4) }).await?;

    drop(running);
    eventually("the files are gone", || async { files(&directory).map(|n| n == 0) }).await?;
    let admitted = || async { start().await.map(|response| response.status() == 200) };
    eventually("there is room again", admitted).await
}
