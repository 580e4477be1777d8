//! Steps and checks that many cases share.

use std::{
    fmt::Debug,
    sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use lock_core::{ErrorKind, Guard, Locks, Token};
use tokio::{task::JoinHandle, time::timeout};

use crate::{eventually, locks::rig::Tap};

/// The lock of the cases that need only one.
pub const NAME: &str = "item/42";

/// Far longer than any step takes, and far shorter than a lasting client's lease.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// What a busy machine may add to a delay that the lease bounds.
pub const SLACK: Duration = Duration::from_secs(5);

pub type Waiter = JoinHandle<lock_core::Result<Guard>>;

pub async fn soon<T>(what: &str, step: impl Future<Output = T>) -> Result<T> {
    timeout(PATIENCE, step).await.ok().with_context(|| format!("waited {PATIENCE:?} until {what}"))
}

pub async fn take(locks: &Locks, name: &str) -> Result<Guard> {
    Ok(locks.lock_timeout(name, PATIENCE).await?)
}

/// Takes and releases `name`, and returns the number that it was granted.
pub async fn cycle(locks: &Locks, name: &str) -> Result<i64> {
    let guard = take(locks, name).await?;
    let number = guard.token().number();
    guard.release().await?;
    Ok(number)
}

/// Starts waiting for [`NAME`], and returns once the server has the waiter in the queue.
pub async fn enqueue(locks: &Locks) -> Result<Waiter> {
    let before = locks.status(NAME).await?.waiters.len();
    let waiter = tokio::spawn(wait_for_name(locks.clone()));
    eventually("the waiter is queued", || async {
        locks.status(NAME).await.map(|status| status.waiters.len() > before)
    })
    .await?;
    Ok(waiter)
}

pub async fn wait_for_name(locks: Locks) -> lock_core::Result<Guard> {
    locks.lock(NAME).await
}

pub async fn granted(waiter: Waiter) -> Result<Guard> {
    Ok(soon("the waiter is granted", waiter).await???)
}

pub async fn until_waiters(locks: &Locks, count: usize) -> Result<()> {
    eventually(&format!("{count} wait"), || async {
        let waiters = locks.status(NAME).await?.waiters.len();
        ensure!(waiters == count, "{waiters} waiters");
        Ok(true)
    })
    .await
}

/// Waits until nothing in the namespace is held or waited for.
pub async fn until_empty(locks: &Locks) -> Result<()> {
    eventually("no entry is left", || async {
        let left = locks.list("").await?;
        ensure!(left.is_empty(), "{} names, first {:?}", left.len(), left[0]);
        Ok(true)
    })
    .await
}

pub async fn until_renewed(tap: &Tap, times: usize) -> Result<()> {
    let before = tap.counts().renewals;
    eventually("the lease is renewed", || async { tap.counts().renewals >= before + times }).await
}

pub fn fails<T: Debug>(kind: ErrorKind, outcome: lock_core::Result<T>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == kind => Ok(()),
        other => bail!("expected an error of kind {kind:?}, got {other:?}"),
    }
}

pub fn follows(later: &Guard, earlier: &Guard) -> Result<()> {
    rose(earlier.token().number(), later.token().number())
}

pub fn rose(earlier: i64, later: i64) -> Result<()> {
    ensure!(later > earlier, "token {later} is not above {earlier}");
    Ok(())
}

/// Checks that the holder, the server and a rival agree that `guard` holds its lock.
pub async fn holds(guard: &Guard, rival: &Locks) -> Result<()> {
    let token = guard.token();
    ensure!(guard.is_held(), "the holder of {token:?} reports a loss");
    ensure!(rival.confirm(token).await?, "the server does not confirm {token:?}");
    fails(ErrorKind::Busy, rival.try_lock(token.name()).await)
}

/// What one lock protects. It notices two holders at once, and a token that does not rise.
#[derive(Default)]
pub struct Resource {
    occupied: AtomicBool,
    last: AtomicI64,
}

impl Resource {
    pub async fn visit(&self, token: &Token) -> Result<()> {
        ensure!(!self.occupied.swap(true, SeqCst), "two holders of {:?} at once", token.name());
        rose(self.last.swap(token.number(), SeqCst), token.number())?;
        tokio::time::sleep(Duration::from_millis(2)).await;
        self.occupied.store(false, SeqCst);
        Ok(())
    }

    /// Takes `name`, visits and releases, `rounds` times.
    pub async fn work(&self, locks: &Locks, name: &str, rounds: usize) -> Result<()> {
        for _ in 0..rounds {
            let guard = locks.lock_timeout(name, 3 * PATIENCE).await?;
            self.visit(guard.token()).await?;
            ensure!(guard.is_held(), "a living holder of {name:?} reports a loss");
            guard.release().await?;
        }
        Ok(())
    }
}
