use anyhow::{Result, ensure};

use super::{Tap, tap::Outage};
use crate::proxy::{Proxy, Traffic};

/// One client's network: proxies where the fixture allows them, and otherwise its tap.
pub struct Wire {
    proxies: Vec<Proxy>,
    pub tap: Tap,
}

impl Wire {
    pub(super) fn new(proxies: Vec<Proxy>, tap: Tap) -> Self {
        Self { proxies, tap }
    }

    /// Nothing is delivered, and nobody is told.
    pub fn black_hole(&self) {
        self.either(Proxy::black_hole, Outage::Silent);
    }

    /// Every request fails at once.
    pub fn refuse(&self) {
        self.either(Proxy::refuse, Outage::Refusing);
    }

    pub fn heal(&self) {
        self.either(Proxy::heal, Outage::None);
    }

    /// Inflicts a fault that takes real proxies.
    pub fn inflict(&self, fault: impl Fn(&Proxy)) -> Result<()> {
        ensure!(!self.proxies.is_empty(), "this case needs a fixture that has addresses");
        self.proxies.iter().for_each(fault);
        Ok(())
    }

    /// One of the proxies' counts, summed.
    pub fn total(&self, count: impl Fn(Traffic) -> u64) -> u64 {
        self.proxies.iter().map(Proxy::traffic).map(count).sum()
    }

    fn either(&self, on_proxies: fn(&Proxy), on_tap: Outage) {
        match self.proxies.as_slice() {
            [] => self.tap.set_outage(on_tap),
            proxies => proxies.iter().for_each(on_proxies),
        }
    }
}
