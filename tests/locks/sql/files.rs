//! What becomes of SQLite's file.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, Link};
use lock_core::sql::{Dialect, schema};
use lock_core::{ErrorKind, Guard, Locks, Severity};
use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};

use super::{attach, cases, connect, cycle, database, enqueue, fails};

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        Kind::Sqlite,
        [
            removing_the_file_or_its_log_ends_the_lock_and_the_client_heals,
            replacing_the_file_with_a_copy_ends_the_lock,
            repointing_a_symbolic_link_ends_the_lock,
            a_removed_file_grants_nothing_more,
            grants_are_durable_in_every_journal_mode,
            only_an_own_release_that_hands_nothing_on_goes_unflushed,
        ]
    );
}

/// A holder whose next renewal is hours away.
async fn holder(link: &Link) -> Result<(Locks, Guard)> {
    let locks = Locks::builder().ttl(Duration::from_secs(86_400)).connect(link.to_string()).await?;
    let guard = locks.lock("a").await?;
    Ok((locks, guard))
}

fn remove(link: &Link, suffixes: &[&str]) -> Result<()> {
    let file = link.database_name();
    Ok(suffixes.iter().try_for_each(|suffix| fs::remove_file(format!("{file}{suffix}")))?)
}

async fn loses_and_heals(link: &Link, (locks, guard): (Locks, Guard)) -> Result<()> {
    let lost = tokio::time::timeout(Duration::from_secs(30), guard.lost());
    lost.await.context("the holder kept its lock")?;
    let again = locks.lock("a").await?;
    let rival = connect(link).await?;
    fails(rival.try_lock("a").await, ErrorKind::Busy, "held")?;
    ensure!(rival.confirm(again.token()).await?);
    Ok(())
}

async fn removing_the_file_or_its_log_ends_the_lock_and_the_client_heals(kind: Kind) -> Result<()> {
    for suffixes in [&["-wal", "-shm", ""][..], &[""], &["-wal", "-shm"]] {
        let link = database(kind).await?;
        let held = holder(&link).await?;
        remove(&link, suffixes)?;
        loses_and_heals(&link, held).await.with_context(|| format!("without {suffixes:?}"))?;
    }
    Ok(())
}

/// The copy has the holder's lease and lock.
async fn replacing_the_file_with_a_copy_ends_the_lock(kind: Kind) -> Result<()> {
    let (link, copy) = (database(kind).await?, database(kind).await?);
    let held = holder(&link).await?;
    link.execute("PRAGMA wal_checkpoint(TRUNCATE)").await?;
    link.execute(&format!("VACUUM INTO '{}'", copy.database_name())).await?;
    fs::rename(copy.database_name(), link.database_name())?;
    loses_and_heals(&link, held).await
}

async fn repointing_a_symbolic_link_ends_the_lock(kind: Kind) -> Result<()> {
    let (link, next) = (database(kind).await?, database(kind).await?);
    for name in [&link, &next].map(Link::database_name) {
        std::os::unix::fs::symlink(format!("{name}.target"), name)?;
    }
    let held = holder(&link).await?;
    fs::rename(next.database_name(), link.database_name())?;
    loses_and_heals(&link, held).await
}

async fn a_removed_file_grants_nothing_more(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let (locks, _guard) = holder(&link).await?;
    remove(&link, &["-wal", "-shm", ""])?;
    let next = locks.lock("b").await?;
    ensure!(connect(&link).await?.confirm(next.token()).await?, "it came from the old file");
    Ok(())
}

async fn grants_are_durable_in_every_journal_mode(kind: Kind) -> Result<()> {
    use SqliteJournalMode::{Delete, Memory, Off, Persist, Truncate, Wal};

    for mode in [Delete, Truncate, Persist, Memory, Off, Wal] {
        let options: SqliteConnectOptions = database(kind).await?.for_sqlx().parse()?;
        let options = options.journal_mode(mode).synchronous(SqliteSynchronous::Off);
        // The finding reads the settings of the very connection that grants.
        let findings =
            Locks::connect(SqlitePool::connect_lazy_with(options)).await?.check().await?;
        let durability = findings.iter().find(|finding| finding.topic == "durability");
        ensure!(durability.is_some_and(|found| found.severity == Severity::Ok), "{mode:?}");
    }
    Ok(())
}

async fn only_an_own_release_that_hands_nothing_on_goes_unflushed(kind: Kind) -> Result<()> {
    // A capital is a change to the locks that was flushed: an insert, or a delete.
    for (mode, expected) in [("WAL", "Id Id IDI D"), ("DELETE", "ID ID IDI D")] {
        let link = database(kind).await?;
        let note = |event: &str| {
            let letter = &event[..1];
            format!(
                "CREATE TRIGGER note_{event} AFTER {event} ON fenced_locks BEGIN INSERT INTO log \
                 SELECT iif(synchronous = 3, '{letter}', lower('{letter}')) FROM pragma_synchronous; END;"
            )
        };
        let (tables, notes) = (schema(Dialect::Sqlite), ["INSERT", "DELETE"].map(note).concat());
        link.execute(&format!(
            "PRAGMA journal_mode = {mode}; {tables} CREATE TABLE log (a); {notes}"
        ))
        .await?;
        let locks = attach(link.to_string()).await?;

        // Twice, as the second time the statements come from a cache.
        cycle(&locks, "a").await?;
        cycle(&locks, "a").await?;
        let guard = locks.lock("a").await?;
        let waiter = enqueue(&locks, "a").await?;
        guard.release().await?;
        let _next = waiter.await??;
        locks.break_lock("a").await?;

        let log = link.query_text("SELECT group_concat(a, '') FROM log").await?;
        ensure!(log == expected.replace(' ', ""), "{mode}: {log}");
    }
    Ok(())
}
