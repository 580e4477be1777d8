//! One run of the race. Each step waits for the one before, so the order of events is fixed.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use reqwest::StatusCode;
use tokio::time::timeout;

use super::buyer::{Buyer, Pending};
use super::track::Track;
use crate::cli::say;
use crate::cli::stepped::Step;
use crate::model::Id;
use crate::{Guard, Stage};

/// How long a heat may take, on top of its leases.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Heat {
    pub delay: Delay,
    pub watchdog: bool,
    pub guard: Guard,
}

/// What keeps buyer A from writing within its lease.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delay {
    /// The whole process stops, its watchdog included.
    Frozen,
    /// The order waits while the process runs on.
    Slow,
}

pub struct Finish {
    /// Whether the guard rejected A's write.
    pub rejected: bool,
    /// According to the store.
    pub sold: i64,
}

impl Heat {
    /// Runs heat number `index`, and prints its timeline if it is to be `told`.
    pub async fn run(self, track: &Track, index: usize, told: bool) -> Result<Finish> {
        let limit = PATIENCE + 3 * track.lease();
        let heat = async {
            let sku: Id = format!("item-{index}").parse()?;
            track.stock_one(&sku).await?;
            let (mut a, mut b) =
                tokio::try_join!(Buyer::start(track, self), Buyer::start(track, self))?;
            let timeline = Timeline(told.then(Instant::now));
            let rejected = self.race(track, &sku, &mut a, &mut b, timeline).await?;
            tokio::try_join!(a.stop(), b.stop())?;
            Ok(Finish { rejected, sold: track.sold(&sku).await? })
        };
        timeout(limit, heat).await.ok().with_context(|| format!("a heat took over {limit:?}"))?
    }

    /// Returns whether A's write was rejected.
    async fn race(
        self,
        track: &Track,
        sku: &Id,
        a: &mut Buyer,
        b: &mut Buyer,
        timeline: Timeline,
    ) -> Result<bool> {
        let mut order_a = a.order(sku)?;
        timeline.note('A', format_args!("locks the item {}", read(a, &mut order_a).await?));
        if self.delay == Delay::Frozen {
            freeze(a, track).await?;
            timeline.note('A', "is frozen by SIGSTOP");
        }

        let mut order_b = b.order(sku)?;
        if self.delay == Delay::Slow && self.watchdog {
            // Nothing should happen here, so this is the one step that has to wait out a time.
            if let Ok(early) = timeout(track.lease() * 3 / 2, read(b, &mut order_b)).await {
                early?;
            }
        } else {
            let read = read(b, &mut order_b).await?;
            timeline.note('B', format_args!("takes over the expired lock {read}"));
        }

        a.thaw()?;
        a.go().await?;
        let answer_a = tokio::select! {
            biased;
            step = a.reached(Stage::Rejected) => {
                let token = step?.token;
                timeline.note('A', format_args!("is thawed and writes: rejected, token {token} is stale"));
                None
            }
            answer = &mut order_a => Some(answer??),
        };

        b.go().await?;
        let answer_b = decided(order_b.await??)?;
        timeline.note('B', format_args!("writes: {answer_b}"));
        if let Some(answer) = answer_a {
            return decided(answer).map(|_| false);
        }
        let answer_a = decided(order_a.await??)?;
        let read = a.reached(Stage::Read).await?;
        timeline.note('A', format_args!("starts again {read}: {answer_a}"));
        Ok(true)
    }
}

/// Waits for a buyer's first read. Its order cannot be answered before that, unless it has failed.
async fn read(buyer: &mut Buyer, order: &mut Pending) -> Result<Step> {
    tokio::select! {
        step = buyer.reached(Stage::Read) => step,
        answer = order => bail!("an order failed with {}", answer??),
    }
}

fn decided(status: StatusCode) -> Result<StatusCode> {
    let decided = matches!(status, StatusCode::CREATED | StatusCode::CONFLICT);
    ensure!(decided, "an order failed with {status}");
    Ok(status)
}

/// A process that is frozen while it renews its lease in a SQLite file would block everyone, and
/// no successor could overtake it. It is then let go and caught again.
async fn freeze(buyer: &Buyer, track: &Track) -> Result<()> {
    buyer.freeze().await?;
    while track.is_blocked().await? {
        buyer.thaw()?;
        tokio::time::sleep(Duration::from_millis(20)).await;
        buyer.freeze().await?;
    }
    Ok(())
}

/// The start of a heat whose events are printed.
#[derive(Clone, Copy)]
struct Timeline(Option<Instant>);

impl Timeline {
    fn note(self, buyer: char, event: impl fmt::Display) {
        if let Some(start) = self.0 {
            say(format_args!("  {:.1}s  {buyer} {event}", start.elapsed().as_secs_f64()));
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "with token {} and reads stock {}", self.token, self.stock)
    }
}

impl fmt::Display for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Frozen { "frozen" } else { "slow" })
    }
}
