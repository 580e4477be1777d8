//! What a client's callers and the lease's task both know of one lease.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::inquiries::Inquiries;
use super::request::silent;
use super::table::Table;
use crate::backend::{LeaseResult, Recipient};
use crate::runtime::Runtime;
use crate::{GrantId, Name, timeouts};

/// One lease, from the client's side. Once over, it never comes back.
pub(crate) struct Session {
    pub(super) runtime: Arc<dyn Runtime>,
    pub(super) table: Mutex<Table>,
    /// The table may have ops to send.
    pub(super) work: Notify,
    /// The table may differ from the server's entries.
    pub(super) needs_reconcile: Notify,
    /// The server has said that the lease is gone.
    pub(super) revoked: Notify,
    pub(super) inquiries: Inquiries,
    validity: Mutex<Validity>,
    /// The lease's task has ended. It also ends the back end's tasks.
    pub(super) finished: CancellationToken,
}

/// The time for which the lease is known to be good.
#[derive(Clone, Copy, Default)]
pub(super) struct Validity {
    /// When the request that last extended it was *sent*: the server can only have counted later.
    pub start: Duration,
    pub ttl: Duration,
}

impl Validity {
    pub fn end(self) -> Duration {
        self.start.saturating_add(self.ttl - timeouts::margin(self.ttl))
    }
}

impl Session {
    pub(super) fn new(runtime: Arc<dyn Runtime>) -> Arc<Self> {
        Arc::new(Self {
            runtime,
            table: Mutex::default(),
            work: Notify::new(),
            needs_reconcile: Notify::new(),
            revoked: Notify::new(),
            inquiries: Inquiries::default(),
            validity: Mutex::default(),
            finished: CancellationToken::new(),
        })
    }

    /// Bounds one call on the lease.
    pub(super) async fn ask<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = LeaseResult<T>>,
    ) -> LeaseResult<T> {
        let answer = self.runtime.timeout(limit, call).await;
        answer.unwrap_or_else(|| Err(silent(limit).into()))
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Table)) {
        change(&mut self.table.lock());
        self.work.notify_one();
    }

    /// Makes a change to `count` entries, whose ops then leave together and not as they come.
    pub(super) fn together<T>(&self, count: usize, change: impl FnOnce() -> T) -> T {
        struct Assembling<'a>(&'a Session);
        impl Drop for Assembling<'_> {
            fn drop(&mut self) {
                self.0.update(|table| table.assembling -= 1);
            }
        }
        let _assembling = (count > 1).then(|| {
            self.table.lock().assembling += 1;
            Assembling(self)
        });
        change()
    }

    pub(super) fn validity(&self) -> Validity {
        *self.validity.lock()
    }

    pub(super) fn begin(&self, first: Validity) {
        *self.validity.lock() = first;
    }

    /// Takes a renewal, unless it is too late: the time runs out, a guard reports the loss, and
    /// then the renewal's reply arrives. That guard must not say "held" again.
    pub(super) fn extend(&self, next: Validity) {
        let mut validity = self.validity.lock();
        if self.runtime.now() < validity.end() {
            *validity = next;
        }
    }

    /// Ends the lease and its entries on this side, and returns the names that were held.
    pub(super) fn end(&self) -> Vec<Name> {
        *self.validity.lock() = Validity::default();
        self.table.lock().end()
    }

    pub(super) fn ttl(&self) -> Duration {
        self.validity().ttl
    }

    pub(super) fn is_live(&self) -> bool {
        let validity = self.validity.lock();
        self.runtime.now() < validity.end()
    }
}

impl Recipient for Session {
    fn wake(&self, grant: GrantId) {
        self.update(|table| table.check(grant));
    }

    fn granted(&self, grant: GrantId, number: i64) {
        self.table.lock().grant(grant, number);
    }

    fn resync(&self) {
        self.update(Table::check_oldest_waiters);
        self.needs_reconcile.notify_one();
    }

    fn lease_lost(&self) {
        self.revoked.notify_one();
    }
}
