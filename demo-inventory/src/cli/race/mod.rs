//! `demo-inventory race`: two real processes, one last item, and what each safeguard is worth.

mod buyer;
mod heat;
mod track;

use anyhow::{Result, anyhow, ensure};

use self::heat::{Delay, Heat};
use self::track::Track;
use super::signals::Stop;
use super::{Places, say};
use crate::Guard;

/// Each heat, and how many of the one item it should sell. The first is told in full.
const HEATS: [(Heat, i64); 5] = [
    (Heat { delay: Delay::Frozen, watchdog: true, guard: Guard::Fenced }, 1),
    (Heat { delay: Delay::Frozen, watchdog: true, guard: Guard::WriteOnly }, 2),
    (Heat { delay: Delay::Frozen, watchdog: true, guard: Guard::Off }, 2),
    (Heat { delay: Delay::Slow, watchdog: false, guard: Guard::Off }, 2),
    (Heat { delay: Delay::Slow, watchdog: true, guard: Guard::Off }, 1),
];

pub async fn run(places: Places) -> Result<()> {
    let mut stop = Stop::listen()?;
    let track = Track::open(places).await?;
    // Dropping the heats kills their processes, so nothing writes after the clean-up.
    let raced = tokio::select! {
        raced = heats(&track) => raced,
        () = stop.asked() => Err(anyhow!("interrupted")),
    };
    let erased = tokio::select! {
        erased = track.erase() => erased,
        () = stop.asked() => Err(anyhow!("interrupted before the race's namespace was erased")),
    };
    match (raced, erased) {
        (Err(raced), Err(erased)) => {
            Err(anyhow!("{}, and {erased}", crate::describe::describe(&raced)))
        }
        (raced, erased) => raced.and(erased),
    }
}

async fn heats(track: &Track) -> Result<()> {
    say(format_args!("One item in stock, two buyers, a {:?} lease ({track}).\n", track.lease()));
    let mut as_expected = true;
    for (index, (heat, expected)) in HEATS.into_iter().enumerate() {
        let result = heat.run(track, index, index == 0).await?;
        if index == 0 {
            say("\n  A is     watchdog   guard        A's write   sold");
        }
        let Heat { delay, watchdog, guard } = heat;
        let watchdog = if watchdog { "on" } else { "off" };
        let write = if result.rejected { "rejected" } else { "accepted" };
        let right = result.sold == expected && result.rejected == (guard == Guard::Fenced);
        let verdict = match (right, result.sold) {
            (false, _) => "UNEXPECTED",
            (true, 1) => "correct",
            (true, _) => "OVERSOLD",
        };
        let sold = result.sold;
        say(format_args!("  {delay:<8} {watchdog:<10} {guard:<12} {write:<11} {sold}  {verdict}"));
        as_expected &= right;
    }
    ensure!(as_expected, "the race did not end as it should");
    say("\nRenewal saves a slow holder. Only the fenced guard saves a frozen one.");
    Ok(())
}
