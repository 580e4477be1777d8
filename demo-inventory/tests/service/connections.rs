//! Clients that are slow, silent or too many.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_tests::runner::Suite;
use fenced_tests::service::Instance;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::rig::{self, cases};

const PATIENCE: Duration = Duration::from_secs(40);
const UNFINISHED: &str = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n";

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        stalled_connections_are_closed_and_health_answers_meanwhile,
        long_headers_are_refused,
        a_crowd_of_connections_leaves_files_for_the_work,
        shutdown_lets_a_run_of_the_page_end,
    );
}

async fn send(instance: &Instance, text: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(instance.address()).await?;
    stream.write_all(text.as_bytes()).await?;
    Ok(stream)
}

/// Connections that never finish their headers.
async fn crowd(instance: &Instance, size: usize) -> Result<Vec<TcpStream>> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let mut streams = Vec::new();
    for _ in 0..size {
        streams.push(send(instance, UNFINISHED).await?);
    }
    Ok(streams)
}

/// What the service says before it closes the connection.
async fn last_words(mut stream: TcpStream) -> Result<String> {
    let mut said = Vec::new();
    // A reset closes it too.
    drop(timeout(PATIENCE, stream.read_to_end(&mut said)).await.context("it stays open")?);
    Ok(String::from_utf8(said)?)
}

fn race(pause_ms: u32) -> Value {
    json!({ "guard": "fenced", "lease_ms": 1000, "pause_ms": pause_ms })
}

async fn stalled_connections_are_closed_and_health_answers_meanwhile() -> Result<()> {
    let instance = rig::plain().await?;
    let crowd = crowd(&instance, 1000).await?;
    instance.client().get("/healthz").send().await?.expect(200)?;

    let answers = async |text: &str, answer: &str| {
        let said = last_words(send(&instance, text).await?).await.context(format!("{text:?}"))?;
        ensure!(said.starts_with(answer), "{text:?} got {said:?}");
        Ok(())
    };
    let never_reads = async {
        let requests = "GET /page/race.js HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(100);
        let mut stream = send(&instance, "").await?;
        let asking = async { while stream.write_all(requests.as_bytes()).await.is_ok() {} };
        timeout(PATIENCE, asking).await.context("a client that never reads stays connected")
    };
    let idle = format!("{UNFINISHED}\r\n");
    tokio::try_join!(
        try_join_all(crowd.into_iter().map(last_words)),
        answers("", ""),
        answers(&idle, "HTTP/1.1 200"),
        answers(
            "POST /orders HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{",
            "HTTP/1.1 408"
        ),
        never_reads,
    )
    .map(drop)
}

async fn long_headers_are_refused() -> Result<()> {
    let instance = rig::plain().await?;
    for (length, status) in [(30_000, 200), (34_000, 431)] {
        let call = instance.client().get("/healthz").header("Cookie", &"x".repeat(length));
        call.send().await?.expect(status)?;
    }
    Ok(())
}

async fn a_crowd_of_connections_leaves_files_for_the_work() -> Result<()> {
    let instance = Instance::start_with(rig::after("ulimit -n 400")?).await?;
    let client = instance.client();
    // This connection is kept, and so has its place before the crowd comes.
    client.get("/healthz").send().await?.expect(200)?;
    let crowd = crowd(&instance, 400).await?;
    let events = client.post("/experiments/race", &race(0)).send().await?.text;
    ensure!(events.contains(r#""done""#), "{events}");

    let late = send(&instance, &format!("{UNFINISHED}Connection: close\r\n\r\n")).await?;
    drop(crowd);
    ensure!(last_words(late).await?.starts_with("HTTP/1.1 200"));
    Ok(())
}

async fn shutdown_lets_a_run_of_the_page_end() -> Result<()> {
    let instance = rig::plain().await?;
    let url = format!("http://{}/experiments/race", instance.address());
    let run = fenced_tests::http_client().build()?.post(url).json(&race(2000));
    let run = run.send().await?;
    ensure!(instance.stop().await?.success());
    let events = run.text().await?;
    ensure!(events.contains(r#""done""#), "{events}");
    ensure!(!instance.log().contains("still in progress"), "{}", instance.log());
    Ok(())
}
