//! The timeouts that depend on each other. Each dependency is an assertion at the end.

#![allow(dead_code, reason = "some are for the SQL stores, which may be left out of a build")]

use std::time::Duration;

/// The longest that one step may take, the wait for a pooled connection included.
pub(crate) const STEP_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a stale holder's transaction may block a successor, unless the user says otherwise.
pub(crate) const EVICT_AFTER: Duration = Duration::from_secs(1);

/// How long a step keeps trying after that grace period, be it blocked or failing.
pub(crate) const STEP_PATIENCE: Duration = Duration::from_secs(4);

/// How long a claim waits for the caller's pool before it tries a connection of the store's own.
pub(crate) const POOL_PATIENCE: Duration = Duration::from_millis(500);

/// How long a server may take over a claim, or over beginning a read or a transaction.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// What each lock name adds to that.
pub(crate) const ANSWER_PER_NAME: Duration = Duration::from_millis(20);

/// How long a connection may take to answer the ping on its way back to the pool.
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// How long one of a URL's several hosts may take to say whether it is the primary.
pub(crate) const HOST_TIMEOUT: Duration = Duration::from_secs(4);

/// How long opening a pool on a URL may take.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

/// How long a connection of the store's own is used.
pub(crate) const OWN_LIFETIME: Duration = Duration::from_secs(2);

/// How long tidying a connection up may take before it is closed instead.
pub(crate) const TIDY_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a claim waits to hear how its dropped transaction ended.
pub(crate) const ENDING_TIMEOUT: Duration = Duration::from_secs(6);

/// How long an upgrade keeps trying to get between the transactions of running clients.
pub(crate) const UPGRADE_PATIENCE: Duration = Duration::from_secs(15);

/// How long an object store may take to read or swap a manifest.
pub(crate) const MANIFEST_TIMEOUT: Duration = Duration::from_secs(8);

/// How long the end of a transaction waits for unused objects to be deleted.
pub(crate) const DELETE_PATIENCE: Duration = Duration::from_secs(2);

const _: () = {
    let (step, evict_after) = (STEP_TIMEOUT.as_millis(), EVICT_AFTER.as_millis());
    assert!(
        POOL_PATIENCE.as_millis() < evict_after,
        "stale holders cannot hide behind a full pool"
    );
    assert!(evict_after + STEP_PATIENCE.as_millis() < step, "the error says that a fence is busy");
    let for_names = ANSWER_PER_NAME.as_millis() * lock_core::Name::MAX_PER_CALL as u128;
    assert!(ANSWER_TIMEOUT.as_millis() + for_names < step, "another connection gets a try");
    assert!(HOST_TIMEOUT.as_millis() < CONNECT_TIMEOUT.as_millis(), "the error names each host");
    assert!(
        OWN_LIFETIME.as_millis() < STEP_PATIENCE.as_millis(),
        "eviction reaches a new primary before the claim gives up"
    );
    assert!(TIDY_TIMEOUT.as_millis() < ENDING_TIMEOUT.as_millis(), "the rollback reports in time");
    assert!(
        3 * MANIFEST_TIMEOUT.as_millis() + DELETE_PATIENCE.as_millis() < step,
        "a commit can read, swap, and read what became of that"
    );
    assert!(UPGRADE_PATIENCE.as_millis() < step, "the error names the upgrade");
};
