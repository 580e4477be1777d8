//! When a waiter asks again: what the back ends answer as `Reply::Waiting { recheck }`.

use std::time::Duration;

use crate::timeouts;

/// The interval of a waiter that no news reaches and that knows nothing of its place.
pub(super) const SHORTEST: Duration = Duration::from_millis(2);

const LONGEST_AT_HEAD: Duration = Duration::from_millis(50);
const LONGEST_WITHOUT_NEWS: Duration = Duration::from_millis(250);

/// The longest that lost news delays the first waiter.
const LONGEST_WITH_NEWS: Duration = Duration::from_secs(1);
const PER_PLACE: Duration = Duration::from_millis(20);

/// For a waiter that only polling can tell of its turn, with `ahead` entries before it.
pub(super) fn without_news(held_for: Duration, ahead: u32) -> Duration {
    // The longer a lock has been held, the less likely it is to change hands in a moment.
    let at_head = (held_for / 8).clamp(SHORTEST, LONGEST_AT_HEAD);
    at_head.saturating_mul(ahead.max(1)).min(LONGEST_WITHOUT_NEWS)
}

/// For a waiter that gets news, which may be lost.
pub(super) fn with_news(ttl: Duration) -> Duration {
    LONGEST_WITH_NEWS.min(timeouts::renewal_period(ttl))
}

/// The same where a check reads the whole queue, so that those far back should poll less.
pub(super) fn with_news_and_costly_checks(ttl: Duration, ahead: u32) -> Duration {
    (LONGEST_WITH_NEWS + PER_PLACE * ahead).min(ttl / 2)
}

/// For a waiter whose news is lost only with the connection, which the back end notices.
pub(super) fn with_sure_news(ttl: Duration) -> Duration {
    timeouts::renewal_period(ttl)
}
