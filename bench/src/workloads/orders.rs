//! Orders and transfers over HTTP.

use std::sync::Arc;

use anyhow::{Context, Result};
use fenced_tests::servers::Kind;

use crate::report::{Figure, Outcome};
use crate::rig::Rig;
use crate::rounds::{self, Pace, Side};
use crate::shop::{self, Layout, Shop, Way};
use crate::traffic::{Choices, Mix, Traffic};

const UNIT: &str = "requests/s";

/// The most connections that the peer's instances have together, so that the server has room.
const PEER_CONNECTIONS: usize = 128;

/// Fenced against the peer. Without a `pool`, the peer gets the size that makes it fastest.
pub async fn against(
    rig: &mut Rig,
    (mix, layout): (Mix, Layout),
    choices: &Choices,
    pool: Option<usize>,
    pace: Pace,
) -> Result<Outcome> {
    let traffic = Arc::new(Traffic::new(mix, choices)?);
    // The peer takes no locks, so rows that differ only in their locks share its trials.
    let row = (mix, layout.store, layout.instances, layout.connections);
    let known = pool.or(rig.peer_pools.get(&row).copied());
    let way = Way::Peer(known.unwrap_or(1));
    let mut peer = Shop::open(rig, Layout { way, ..layout }, &traffic).await?;
    let pool = match known {
        Some(pool) => pool,
        None => fastest_pool(&mut peer, layout, pace).await.context("theirs")?,
    };
    rig.peer_pools.insert(row, pool);

    let mut ours = Shop::open(rig, layout, &traffic).await?;
    let outcome = rounds::compare(&mut ours, &mut peer, pace).await.map(|figures| Outcome {
        shares: ours.shares(),
        note: format!(
            "ours:   {}\n  theirs: {}; pool of {pool}",
            explain(&figures.0, &ours),
            explain(&figures.1, &peer)
        ),
        ..Outcome::new(shop::routines(layout.store).0, UNIT, figures)
    });
    tokio::join!(ours.close(), peer.close());
    outcome
}

/// Fenced with no peer, as one line of text.
pub async fn alone(
    rig: &mut Rig,
    (mix, layout): (Mix, Layout),
    choices: &Choices,
    pace: Pace,
) -> Result<String> {
    let mut ours = Shop::open(rig, layout, &Arc::new(Traffic::new(mix, choices)?)).await?;
    let line = rounds::alone(&mut ours, pace).await.map(|figure| {
        let (rate, p99) = (figure.value, figure.p99_ms.unwrap_or_default());
        let shares = ours.shares().iter().map(|it| format!(" {:.0}%", 100.0 * it)).collect();
        let shares = Some(shares).filter(|text: &String| !text.is_empty());
        let shares = shares.map(|text| format!("; shares{text}")).unwrap_or_default();
        format!("{rate:>6.0} {UNIT}; p99 {p99:.2} ms, {}{shares}", explain(&figure, &ours))
    });
    ours.close().await;
    line
}

/// One hot item on top of 1,000,000 stored orders, against the same on top of 100,000.
pub async fn stored(rig: &mut Rig, pace: Pace) -> Result<Outcome> {
    let hot = Arc::new(Traffic::new(Mix::Hot, &Choices::default())?);
    let large = Shop::open(rig, Layout { stored_orders: 1_000_000, ..Layout::USUAL }, &hot).await?;
    let small = Shop::open(rig, Layout { stored_orders: 100_000, ..Layout::USUAL }, &hot).await?;
    let figures = rounds::duel(large, small, pace).await?;
    Ok(Outcome::new("100,000 stored, not 1,000,000", UNIT, figures))
}

/// Tries each power of two, and leaves the peer running with the best.
async fn fastest_pool(peer: &mut Shop, layout: Layout, pace: Pace) -> Result<usize> {
    let most = layout.connections.min(PEER_CONNECTIONS / layout.instances);
    // SQLite has one writer at a time, and the rest would sleep in its busy handler.
    if layout.store == Kind::Sqlite || most == 1 {
        return Ok(1);
    }
    let mut best = (0.0, 1);
    for size in (0..=most.ilog2()).map(|power| 1 << power) {
        peer.restart(Way::Peer(size)).await?;
        // A new connection is slow at first, which would count against the larger pools.
        peer.run(pace.length / 8).await?;
        let rate = peer.run(pace.length / 3).await?.rate;
        if rate > best.0 {
            best = (rate, size);
        }
    }
    peer.restart(Way::Peer(best.1)).await?;
    Ok(best.1)
}

fn explain(figure: &Figure, shop: &Shop) -> String {
    format!("p50 {:.2} ms{}", figure.p50_ms.unwrap_or_default(), shop.costs())
}
