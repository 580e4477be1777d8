//! What a visitor may ask of an experiment. The page's inputs state the same limits.

use std::time::Duration;

use serde::Deserialize;

use crate::Guard;

/// Two buyers, one item.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RacePlan {
    pub guard: Guard,
    pub lease_ms: Lease,
    pub pause_ms: Pause,
}

/// Many buyers, and an instance that freezes now and then.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SalePlan {
    pub guard: Guard,
    pub lease_ms: Lease,
    pub pause_ms: Pause,
    pub stock: Within<1, 500>,
    pub buyers: Within<1, 1000>,
}

type Lease = Within<1000, 5000>;
type Pause = Within<0, 8000>;

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
pub struct Within<const MIN: u32, const MAX: u32>(pub u32);

impl<const MIN: u32, const MAX: u32> Within<MIN, MAX> {
    pub fn millis(self) -> Duration {
        Duration::from_millis(self.0.into())
    }
}

impl<const MIN: u32, const MAX: u32> TryFrom<i64> for Within<MIN, MAX> {
    type Error = String;

    fn try_from(given: i64) -> Result<Self, String> {
        let allowed = u32::try_from(given).ok().filter(|number| (MIN..=MAX).contains(number));
        allowed.map(Self).ok_or_else(|| format!("{given} is not from {MIN} to {MAX}"))
    }
}
