//! What is fixed when a client connects, and what each call may choose.

use std::sync::Arc;
use std::time::Duration;

use crate::{Error, Holder, Namespace, Result};

pub(crate) const MAX_LABEL: usize = 256;

/// The same for every call of a client, because they all share one lease.
#[derive(Clone)]
pub(crate) struct Settings {
    pub ttl: Duration,
    pub watchdog: bool,
    pub namespace: Namespace,
    pub holder: Holder,
    /// What goes in front of an error from connecting. It names the service.
    pub cannot_use: Arc<str>,
}

/// Carried by each handle, and so free to differ between calls on one lease.
#[derive(Clone)]
pub(crate) struct CallOptions {
    pub max_hold: Option<Duration>,
    /// Shown in place of the lease's label.
    pub label: Option<Arc<str>>,
}

impl CallOptions {
    pub fn check(&self) -> Result<()> {
        if self.max_hold == Some(Duration::ZERO) {
            return Err(Error::invalid("max_hold must be above zero"));
        }
        self.label.as_deref().map_or(Ok(()), check_label)
    }
}

pub(crate) fn check_label(label: &str) -> Result<()> {
    match label.len() {
        ..=MAX_LABEL => Ok(()),
        len => Err(Error::invalid(format!("a label is at most {MAX_LABEL} bytes, not {len}"))),
    }
}
