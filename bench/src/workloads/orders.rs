//! Orders over HTTP.

use anyhow::Result;

use crate::report::Outcome;
use crate::rig::Rig;
use crate::rounds::{self, Pace, Side};
use crate::shop::{Layout, Shop, Way};

const UNIT: &str = "orders/s";

pub async fn against(rig: &mut Rig, items: u32, theirs: Way, pace: Pace) -> Result<Outcome> {
    let ours = Shop::open(rig, Layout { items, ..Layout::HOT }).await?;
    let peer = Shop::open(rig, Layout { items, way: theirs, ..Layout::HOT }).await?;
    Ok(Outcome::new(theirs.name(), UNIT, rounds::duel(ours, peer, pace).await?))
}

/// One hot item with its buyers split over two instances, against the same on one.
pub async fn two_instances(rig: &mut Rig, pace: Pace) -> Result<Outcome> {
    let mut two = Shop::open(rig, Layout { instances: 2, ..Layout::HOT }).await?;
    let mut one = Shop::open(rig, Layout::HOT).await?;
    let figures = rounds::compare(&mut two, &mut one, pace).await;
    let shares = two.shares();
    tokio::join!(two.close(), one.close());
    Ok(Outcome { shares, ..Outcome::new("one instance", UNIT, figures?) })
}

/// One hot item on top of 1,000,000 stored orders, against the same on top of 100,000.
pub async fn stored(rig: &mut Rig, pace: Pace) -> Result<Outcome> {
    let large = Shop::open(rig, Layout { stored_orders: 1_000_000, ..Layout::HOT }).await?;
    let small = Shop::open(rig, Layout { stored_orders: 100_000, ..Layout::HOT }).await?;
    let figures = rounds::duel(large, small, pace).await?;
    Ok(Outcome::new("100,000 stored, not 1,000,000", UNIT, figures))
}
