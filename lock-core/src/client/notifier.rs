use std::fmt;
use std::sync::{Arc, Weak};

use super::session::Session;
use crate::GrantId;

/// How a back end pushes news to the client that owns a lease.
///
/// Its methods return at once, and may be called from any thread and inside
/// [`exchange`](crate::backend::Lease::exchange). News of an unknown entry is ignored. A lost
/// notification costs time only, since the client also polls.
#[derive(Clone)]
pub struct Notifier(Weak<Session>);

impl Notifier {
    pub(super) fn new(session: &Arc<Session>) -> Self {
        Self(Arc::downgrade(session))
    }

    /// The entry may have reached the head of its queue, or been removed. The client will check.
    pub fn wake(&self, grant: GrantId) {
        if let Some(session) = self.0.upgrade() {
            session.update(|table| table.check(grant));
        }
    }

    /// The entry holds its lock, as certainly and durably as if a reply had said so. This saves
    /// the round trip that follows [`wake`](Self::wake).
    pub fn granted(&self, grant: GrantId, number: i64) {
        if let Some(session) = self.0.upgrade() {
            session.table.lock().grant(grant, number);
        }
    }

    /// Notifications may have been missed, as after a reconnect. The client will check its oldest
    /// waiter for each name, and compare its entries with the server's.
    pub fn resync(&self) {
        if let Some(session) = self.0.upgrade() {
            session.update(|table| table.check_oldest_waiters());
            session.doubt.notify_one();
        }
    }

    /// The lease is gone.
    pub fn lease_lost(&self) {
        if let Some(session) = self.0.upgrade() {
            session.revoked.notify_one();
        }
    }
}

impl fmt::Debug for Notifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notifier").finish_non_exhaustive()
    }
}
