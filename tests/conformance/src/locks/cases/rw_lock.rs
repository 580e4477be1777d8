//! Readers beside each other, and writers alone.

use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_store::{Fenced, MemoryDb, Store};
use futures_util::future::try_join_all;
use lock_core::ErrorKind::{Busy, Stale};
use lock_core::{Locks, Role, RwLock};

use super::steps::*;
use crate::{eventually, locks::Rig};

cases!(Nothing: [
    a_frozen_reader_is_rejected_after_a_writers_claim,
    a_frozen_writer_is_rejected_after_a_readers_claim,
    readers_share_up_to_their_limit,
    a_waiting_writer_keeps_later_readers_out,
    a_writer_that_gives_up_lets_the_readers_in,
    a_waiting_writer_never_shows_as_readers,
    breaking_the_readers_spares_the_writer_that_waits,
]);

/// Waits until the holders that `status` shows have these roles.
async fn until_held_by(locks: &Locks, roles: &[Role]) -> Result<()> {
    eventually(&format!("the holders are {roles:?}"), || async {
        let status = locks.admin().status(NAME).await?;
        ensure!(status.holdings.iter().map(|it| &it.role).eq(roles), "{status:?}");
        Ok(true)
    })
    .await
}

async fn a_frozen_reader_is_rejected_after_a_writers_claim(rig: Rig) -> Result<()> {
    let (process, store) = (rig.process().await?, Store::new(MemoryDb::new()).await?);
    let lock = Fenced::new(process.locks.clone(), store.clone()).rw_lock(NAME);
    let mut reader = process.spawn(|_| async move { lock.read().await }).await??;
    let frozen = process.freeze().await?;

    let lock = Fenced::new(rig.client().await?, store).rw_lock(NAME);
    let mut writer = soon("the writer is granted", lock.write()).await??;
    fails(Stale, reader.begin().await)?;
    writer.begin().await?.commit().await?;
    drop(frozen);
    soon("the loss is signalled", reader.lost()).await
}

async fn a_frozen_writer_is_rejected_after_a_readers_claim(rig: Rig) -> Result<()> {
    let (process, store) = (rig.process().await?, Store::new(MemoryDb::new()).await?);
    let lock = Fenced::new(process.locks.clone(), store.clone()).rw_lock(NAME);
    let mut writer = process.spawn(|_| async move { lock.write().await }).await??;
    let frozen = process.freeze().await?;

    let lock = Fenced::new(rig.client().await?, store).rw_lock(NAME);
    let mut reader = soon("the reader is granted", lock.read()).await??;
    fails(Stale, writer.begin().await)?;
    reader.begin().await?.commit().await?;
    drop(frozen);
    soon("the loss is signalled", writer.lost()).await
}

async fn readers_share_up_to_their_limit(rig: Rig) -> Result<()> {
    let (locks, rival) = rig.pair().await?;
    let (lock, rivals) = (locks.rw_lock(NAME), rival.rw_lock(NAME));
    let readers = (0..RwLock::MAX_READERS).map(|_| lock.read_timeout(PATIENCE));
    let mut readers = try_join_all(readers).await?;
    until_held_by(&rival, &[Role::Reader; RwLock::MAX_READERS]).await?;
    fails(Busy, rivals.try_read().await)?;
    fails(Busy, rivals.try_write().await)?;

    readers.remove(0).release().await?;
    readers.push(rivals.read_timeout(PATIENCE).await?);
    drop(readers);
    until_empty(&rival).await?;
    let _writer = lock.try_write().await?;
    until_held_by(&rival, &[Role::Writer]).await?;
    fails(Busy, rivals.try_read().await)?;
    fails(Busy, rivals.write_timeout(Duration::from_millis(200)).await)
}

async fn a_waiting_writer_keeps_later_readers_out(rig: Rig) -> Result<()> {
    // All in one process, so that nothing tells the entries apart.
    let locks = rig.client().await?;
    let [lock, writers, readers] = [(); 3].map(|()| locks.rw_lock(NAME));
    let first = lock.read().await?;
    until_waiters(&locks, 0).await?;
    let writer = tokio::spawn(async move { writers.write().await });
    until_waiters(&locks, 1).await?;
    let reader = tokio::spawn(async move { readers.read().await });
    until_waiters(&locks, 2).await?;
    soon("the reader hears of the writer", first.wanted()).await?;
    until_held_by(&locks, &[Role::Reader]).await?;
    fails(Busy, lock.try_read().await)?;

    ensure!(!writer.is_finished(), "a writer ran beside a reader");
    first.release().await?;
    let writer = soon("the writer is granted", writer).await???;
    soon("the writer hears of the reader", writer.wanted()).await?;
    until_held_by(&locks, &[Role::Writer]).await?;
    ensure!(!reader.is_finished(), "a reader ran beside a writer");
    writer.release().await?;
    granted(reader).await?.release().await?;
    until_empty(&locks).await
}

async fn a_writer_that_gives_up_lets_the_readers_in(rig: Rig) -> Result<()> {
    let (locks, rival) = rig.pair().await?;
    let (first, writers) = (locks.rw_lock(NAME).read().await?, rival.rw_lock(NAME));
    let writer = tokio::spawn(async move { writers.write().await });
    soon("the writer waits", first.wanted()).await?;
    writer.abort();
    let _second = locks.rw_lock(NAME).read_timeout(PATIENCE).await?;
    eventually("only the readers are left", || async { rig.entries().await.map(|it| it == 2) })
        .await
}

async fn a_waiting_writer_never_shows_as_readers(rig: Rig) -> Result<()> {
    let (locks, rival) = (rig.client().await?, rig.connect(rig.lasting().label("rival")).await?);
    let (_reader, writers) = (locks.rw_lock(NAME).read().await?, rival.rw_lock(NAME));
    let writer =
        tokio::spawn(async move { writers.write_timeout(Duration::from_millis(500)).await });
    while !writer.is_finished() {
        let status = locks.admin().status(NAME).await?;
        ensure!(status.holdings.len() == 1, "{status:?}");
    }
    fails(Busy, writer.await?)
}

async fn breaking_the_readers_spares_the_writer_that_waits(rig: Rig) -> Result<()> {
    let (locks, rival) = (rig.client().await?, rig.connect(rig.lasting().label("rival")).await?);
    let (lock, writers) = (locks.rw_lock(NAME), rival.rw_lock(NAME));
    let readers = [lock.read().await?, lock.read().await?];
    let writer = tokio::spawn(async move { writers.write().await });
    let lowest = readers.iter().min_by_key(|reader| reader.token().name());
    soon("the writer waits", lowest.unwrap_or(&readers[0]).wanted()).await?;
    let only_readers = || async { locks.admin().grants(NAME).await.map(|it| it.len() == 2) };
    eventually("the writer has settled", only_readers).await?;

    locks.admin().break_lock(NAME).await?;
    let writer = soon("the writer is granted", writer).await???;
    ensure!(locks.admin().grants(NAME).await? == writer.tokens());
    Ok(())
}
