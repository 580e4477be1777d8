//! One connection, and what its failures have shown of its login.

use std::sync::atomic::{AtomicBool, Ordering};

use etcd_client::Client;
use tokio_util::sync::CancellationToken;

use super::error::{login_is_outdated, of_lease, wants_login};
use crate::Error;
use crate::backend::LeaseError;
use crate::backend::silence::Silence;

pub(super) struct Link {
    pub client: Client,
    /// Cancelled once the link is no longer trusted. Requests already on it may still finish.
    pub retired: CancellationToken,
    pub silence: Silence,
    /// The URL has a login, and etcd had no use for it.
    skipped_login: bool,
    login_is_outdated: AtomicBool,
}

impl Link {
    pub fn new(client: Client, skipped_login: bool) -> Self {
        let (retired, silence, login_is_outdated) = Default::default();
        Self { client, retired, silence, skipped_login, login_is_outdated }
    }

    pub fn login_is_outdated(&self) -> bool {
        self.login_is_outdated.load(Ordering::Relaxed)
    }

    /// Sorts the failure of a request on this link.
    pub fn judge(&self, error: etcd_client::Error) -> LeaseError {
        self.login_is_outdated.fetch_or(login_is_outdated(&error), Ordering::Relaxed);
        match self.skipped_login && wants_login(&error) {
            true => auth_turned_on().into(),
            false => of_lease(error),
        }
    }
}

pub(super) fn auth_turned_on() -> Error {
    Error::unavailable("etcd has turned authentication on; the next request logs in")
}
