//! How much memory a process needs. Each is a new process, with no freed memory to reuse.

use std::process;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_tests::servers::Kind;
use futures_util::{StreamExt, TryStreamExt, stream};
use lock_core::{Guard, Locks};
use tokio::process::Command;

use crate::machine::resident;
use crate::report::{Figure, Outcome};
use crate::rig::Rig;
use crate::rounds::{Pace, Side};
use crate::shop::{Layout, Shop};
use crate::traffic::{Choices, Mix, Traffic};

const LOCKS: usize = 100_000;
const BYTES_PER_LOCK: f64 = 1024.0;
const IN_FLIGHT: usize = 512;
const HOLD_WITHIN: Duration = Duration::from_secs(600);

/// With this many buyers, every batch can be full.
const SATURATING: usize = 256;

/// The memory per lock of a client that holds 100,000, against its budget.
pub async fn per_lock(rig: &mut Rig, backend: Kind) -> Result<Outcome> {
    let mut holder = Command::new(std::env::current_exe()?);
    holder.arg("hold").arg(rig.place(backend).await?.link.to_string()).kill_on_drop(true);
    let ended = tokio::time::timeout(HOLD_WITHIN, holder.output()).await;
    let ended = ended.context("the holder is stuck")??;
    ensure!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr).trim());
    let bytes = String::from_utf8(ended.stdout)?.trim().parse()?;
    let figures = (Figure::once(bytes), Figure::once(BYTES_PER_LOCK));
    Ok(Outcome::new("budget of 1 KiB", "bytes/lock", figures))
}

/// The process behind [`per_lock`]. It prints the bytes per lock.
pub async fn hold(url: &str) -> Result<()> {
    let locks = Locks::connect(url).await?;
    locks.lock("first").await?.release().await?;

    let before = resident(process::id())?;
    let taking = stream::iter(0..LOCKS).map(|number| locks.lock(format!("item/{number}")));
    let guards: Vec<_> = taking.buffer_unordered(IN_FLIGHT).try_collect().await?;
    let after = resident(process::id())?;
    ensure!(guards.iter().all(Guard::is_held), "some of the locks were lost");

    let releasing = stream::iter(guards).map(Guard::release).buffer_unordered(IN_FLIGHT);
    releasing.try_collect::<()>().await?;
    locks.close().await;
    println!("{}", (after - before) / LOCKS as f64);
    Ok(())
}

/// The service's peak memory in the second half of an overload, against that in the first half.
///
/// Each open connection has buffers, so ten times the buyers need more memory than the saturating
/// load does. What must not happen is that it goes on growing.
pub async fn overloaded(rig: &mut Rig, mix: Mix, pace: Pace) -> Result<Outcome> {
    let traffic = Arc::new(Traffic::new(mix, &Choices::default())?);
    let layout = Layout { connections: SATURATING, ..Layout::USUAL };
    let mut shop = Shop::open(rig, layout, &traffic).await?;
    let outcome = overload(&mut shop, pace.length * pace.rounds).await;
    shop.close().await;
    outcome
}

async fn overload(shop: &mut Shop, half: Duration) -> Result<Outcome> {
    let saturated = peak_mebibytes(shop, half / 2).await?;
    shop.overload(10 * SATURATING).await?;
    let early = peak_mebibytes(shop, half).await?;
    let late = peak_mebibytes(shop, half).await?;
    let note = format!(
        "{saturated:.0} MiB with {SATURATING} connections; with ten times as many, {} got 503",
        shop.turned_away(),
    );
    let figures = (Figure::once(late), Figure::once(early));
    Ok(Outcome { note, ..Outcome::new("first half of the overload", "MiB", figures) })
}

async fn peak_mebibytes(shop: &mut Shop, length: Duration) -> Result<f64> {
    let (process, mut peak) = (shop.process(), 0.0_f64);
    let mut run = std::pin::pin!(shop.run(length));
    loop {
        peak = peak.max(resident(process)? / f64::from(1 << 20));
        if let Ok(ran) = tokio::time::timeout(Duration::from_millis(50), &mut run).await {
            ensure!(!ran?.latencies.is_empty(), "the service accepted no order");
            return Ok(peak);
        }
    }
}
