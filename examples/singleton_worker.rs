//! A background worker that runs in one process at a time. It stops when it loses the lock, queues
//! again, and on taking over resumes from the stored cursor.
//!
//! `cargo run --example singleton_worker`

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, ensure};
use fenced_store::{Claim, Fenced, Held, Locks, Memory, MemoryDb, Result, Store};
use tokio::sync::mpsc::{Sender, channel};

const LOCK: &str = "jobs/outbox";

/// Returns only for an error that needs a person, such as regressed tokens.
async fn worker(
    fenced: Fenced<MemoryDb>,
    name: char,
    report: Sender<(char, i64)>,
) -> Result<Infallible> {
    // A loss drops the work, which saves effort. It is the claim that keeps a late write out.
    let work = async move |term: &mut Held<MemoryDb>| {
        println!("{name} leads, in term {}", term.tokens()[0].number());
        process(term, name, &report).await
    };
    fenced.election(LOCK).lead(name.to_string(), work).await
}

async fn process(
    claim: &mut Claim<MemoryDb>,
    name: char,
    report: &Sender<(char, i64)>,
) -> Result<Infallible> {
    let mut cursor = claim.read().await?.get("cursor").unwrap_or(0);
    loop {
        tokio::time::sleep(Duration::from_millis(20)).await;
        cursor += 1;
        let mut tx = claim.begin().await?;
        tx.set("cursor", cursor);
        tx.commit().await?;
        report.try_send((name, cursor)).ok();
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (service, db) = (Memory::new(), MemoryDb::new());
    let (report, mut reports) = channel(64);
    for name in ['A', 'B'] {
        let fenced =
            Fenced::new(Locks::connect(service.clone()).await?, Store::new(db.clone()).await?);
        tokio::spawn(worker(fenced, name, report.clone()));
    }
    drop(report);

    let mut leaders = Vec::new();
    for expected in 1.. {
        let (name, cursor) = reports.recv().await.context("the workers have stopped")?;
        println!("  {name} processed message {cursor}");
        ensure!(cursor == expected, "a message was skipped or processed twice");
        if leaders.last() != Some(&name) {
            leaders.push(name);
        }
        if leaders.len() == 3 {
            println!("{name} has taken over again");
            break;
        }
        ensure!(cursor < 100, "the lock does not change hands");
        if cursor % 3 == 0 {
            service.expire(LOCK);
        }
    }
    Ok(())
}

#[test]
fn runs() -> anyhow::Result<()> {
    main()
}
