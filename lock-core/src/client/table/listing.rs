//! How the client's entries differ from the server's listing of them, which may be out of date.

use std::collections::BTreeSet;

use super::map::Map;
use crate::{GrantId, Name};

/// A listing that has been asked for and has not come yet.
#[derive(Default)]
pub(super) struct Listing {
    gone_meanwhile: BTreeSet<GrantId>,
}

pub(super) struct Difference {
    /// Only the client has these, which proves nothing: the server lists, an entry is created, and
    /// the listing arrives without it.
    pub missing: Vec<GrantId>,
    /// Only the server has these: a join times out, its release finds nothing, and then the join
    /// lands. They are safe to release, since no grant id is used twice.
    pub unknown: Vec<(Name, GrantId)>,
}

impl Listing {
    /// Saves a second release: the server lists an entry, it is released, and the listing arrives.
    pub fn note_gone(&mut self, grant: GrantId) {
        self.gone_meanwhile.insert(grant);
    }

    pub fn compare<T>(self, own: &Map<GrantId, T>, mut listed: Vec<(Name, GrantId)>) -> Difference {
        let present: BTreeSet<_> = listed.iter().map(|(_, grant)| *grant).collect();
        let missing = own.keys().filter(|grant| !present.contains(grant)).copied().collect();
        listed
            .retain(|(_, grant)| !own.contains_key(grant) && !self.gone_meanwhile.contains(grant));
        Difference { missing, unknown: listed }
    }
}
