use std::fmt;
use std::sync::Weak;

use crate::GrantId;

/// How a back end pushes news to the client that owns a lease.
///
/// Its methods return at once, and may be called from any thread and inside
/// [`exchange`](crate::backend::Lease::exchange). News of an unknown entry is ignored. A lost
/// notification costs time only, since the client also polls.
#[derive(Clone)]
pub struct Notifier(Weak<dyn Recipient>);

/// The client's end of a [`Notifier`], whose methods these are.
pub(crate) trait Recipient: Send + Sync {
    fn wake(&self, grant: GrantId);
    fn granted(&self, grant: GrantId, number: i64);
    fn resync(&self);
    fn lease_lost(&self);
}

impl Notifier {
    pub(crate) fn new(recipient: Weak<impl Recipient + 'static>) -> Self {
        Self(recipient)
    }

    /// The entry may have reached the head of its queue, or been removed. The client will check.
    pub fn wake(&self, grant: GrantId) {
        if let Some(client) = self.0.upgrade() {
            client.wake(grant);
        }
    }

    /// The entry holds its lock, as certainly and durably as if a reply had said so. This saves
    /// the round trip that follows [`wake`](Self::wake).
    pub fn granted(&self, grant: GrantId, number: i64) {
        if let Some(client) = self.0.upgrade() {
            client.granted(grant, number);
        }
    }

    /// Notifications may have been missed, as after a reconnect. The client will check its oldest
    /// waiter for each name, and compare its entries with the server's.
    pub fn resync(&self) {
        if let Some(client) = self.0.upgrade() {
            client.resync();
        }
    }

    /// The lease is gone.
    pub fn lease_lost(&self) {
        if let Some(client) = self.0.upgrade() {
            client.lease_lost();
        }
    }
}

impl fmt::Debug for Notifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notifier").finish_non_exhaustive()
    }
}
