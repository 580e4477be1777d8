//! When a write must wait for a replica.
//!
//! A primary that is cut off goes on taking writes, while a replica is promoted on the other side.
//! There a lease ends one TTL after the last renewal that was replicated, and its locks are granted
//! again. So that renewal must be the last that the holder counts, however long the cut lasts:
//!
//! ```text
//! holder:   renews | cut | renews alone ........................ still holds
//! replica:  has it | cut | is promoted | lease ends | grants it to a successor
//! ```
//!
//! A lease that a replica may know of therefore renews alone only if no replica can be promoted:
//! each is dead, or is loading a new copy. Otherwise it lapses, and the client's next lease, which
//! no replica knows of, carries on the service.

use std::time::Duration;

use redis::InfoDict;
use tokio::time::Instant;

use super::topology::Address;
use crate::{Error, Result};

/// How long grants go on waiting for a replica after the last one has left. A primary that is
/// being replaced loses its replicas first, and this is the time to hear of its successor.
const GRACE: Duration = Duration::from_secs(5);

/// In seconds. A replica reports to its primary once a second.
const MAX_LAG: u64 = 2;

/// The replicas that are connected to a primary.
#[derive(Default)]
pub(super) struct Listing {
    /// Those that can acknowledge a write.
    pub online: Vec<Address>,
    /// Those that have acknowledged nothing yet. One that has been sent its copy is called online
    /// for all the time that it takes to load it.
    pub loading: Vec<Address>,
    in_step: bool,
}

impl Listing {
    /// Fails if the server is a replica itself.
    pub fn read(info: &InfoDict) -> Result<Self> {
        if info.get::<String>("role").as_deref() != Some("master") {
            return Err(Error::unavailable(
                "the server is a replica, and Fenced needs the primary",
            ));
        }
        let mut listing = Self::default();
        for replica in (0..).map_while(|index| info.get::<String>(&format!("slave{index}"))) {
            let field = |key| {
                replica.split(',').find_map(|pair| pair.strip_prefix(key)).unwrap_or_default()
            };
            let address = (field("ip=").to_owned(), field("port=").parse().unwrap_or(0));
            if field("state=") == "online" && field("offset=") != "0" {
                listing.in_step |= field("lag=").parse().is_ok_and(|lag: u64| lag <= MAX_LAG);
                listing.online.push(address);
            } else {
                listing.loading.push(address);
            }
        }
        Ok(listing)
    }
}

/// What a client remembers of one primary's replicas.
#[derive(Default)]
pub(super) struct Replicas {
    /// The last that were online, less those since found dead or loading.
    promotable: Vec<Address>,
    /// When one was last seen keeping up.
    in_step: Option<Instant>,
    state: State,
    /// The most that have been online at once.
    pub expected: usize,
    pub loading: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    /// Grants go ahead without a replica.
    #[default]
    Alone,
    Replicated,
    /// None is online, and grants still wait for one.
    Deserted,
}

impl Replicas {
    pub fn note(&mut self, listing: &Listing) {
        self.loading = listing.loading.len();
        self.expected = self.expected.max(listing.online.len());
        if listing.in_step {
            self.in_step = Some(Instant::now());
        }
        if !listing.online.is_empty() {
            self.promotable.clone_from(&listing.online);
            self.state = State::Replicated;
        } else if self.state == State::Replicated {
            self.state = State::Deserted;
        }
    }

    pub fn must_have_grants(&self) -> bool {
        self.state != State::Alone
    }

    pub fn must_have_renewals(&self, lease_opened: Instant) -> bool {
        let may_know_lease = self.in_step.is_some_and(|seen| lease_opened <= seen);
        self.must_have_grants() || may_know_lease && !self.promotable.is_empty()
    }

    pub fn have_just_left(&self) -> bool {
        self.state == State::Deserted
    }

    /// Those that may have died. A process that ends hangs up at once, so one that fell silent
    /// first is not among them: a firewall can refuse a connection too.
    pub fn hung_up(&self) -> Vec<Address> {
        if self.is_in_grace() { self.promotable.clone() } else { Vec::new() }
    }

    /// Forgets replicas that cannot be promoted, and stops waiting for the others in due course.
    pub fn write_off(&mut self, harmless: &[Address]) {
        if self.state == State::Replicated {
            return;
        }
        self.promotable.retain(|replica| !harmless.contains(replica));
        if self.have_just_left() && (self.promotable.is_empty() || !self.is_in_grace()) {
            self.state = State::Alone;
            tracing::warn!("the Redis primary has lost all its replicas");
        }
    }

    fn is_in_grace(&self) -> bool {
        self.in_step.is_some_and(|seen| seen.elapsed() <= GRACE)
    }
}
