//! A background worker that runs in one process at a time. It stops when it loses the lock, queues
//! again, and on taking over resumes from the stored cursor.
//!
//! `cargo run --example singleton_worker`

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, ensure};
use fenced_store::ErrorKind::OutcomeUnknown;
use fenced_store::{Claim, Fenced, Locks, Memory, MemoryDb, Result, Store};
use tokio::sync::mpsc::{Sender, channel};

const LOCK: &str = "jobs/outbox";

/// Returns only for an error that needs a person, such as regressed tokens.
async fn worker(
    fenced: Fenced<MemoryDb>,
    name: char,
    report: Sender<(char, i64)>,
) -> Result<Infallible> {
    loop {
        match lead(&fenced, name, &report).await {
            Ok(()) => println!("{name} lost the lock and stopped"),
            // After an unknown outcome too, as the next turn starts from the stored cursor.
            Err(error) if error.kind().is_transient() || error.kind() == OutcomeUnknown => {
                println!("{name} stopped: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            Err(error) => return Err(error),
        }
    }
}

async fn lead(fenced: &Fenced<MemoryDb>, name: char, report: &Sender<(char, i64)>) -> Result<()> {
    let mut held = fenced.lock(LOCK).await?;
    println!("{name} leads, with token {}", held.tokens()[0].number());
    // The signal saves wasted work. It is the claim that keeps a late write out.
    tokio::select! {
        () = held.lost() => Ok(()),
        Err(error) = process(&mut held, name, report) => Err(error),
    }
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
