//! Which key each of a lease's entries has.
//!
//! etcd's index keeps a deleted key until the next compaction, and every range read steps over
//! it. With a new spelling for each attempt, a busy lock would get slower with each use. So each
//! attempt creates a key of its own, but under a spelling that an earlier one has vacated.
//!
//! That is safe as long as no request for the earlier attempt can still arrive. Whenever a
//! request goes unanswered, the *era* changes, and with it every spelling handed out afterwards.

use std::collections::HashMap;

use crate::{GrantId, Name};

pub(super) struct Slots {
    lease: i64,
    era: u64,
    names: HashMap<Name, Vec<Option<Slot>>>,
}

#[derive(Clone, Copy)]
struct Slot {
    grant: GrantId,
    era: u64,
    granted: bool,
}

impl Slots {
    pub fn new(lease: i64) -> Self {
        Self { lease, era: 0, names: HashMap::new() }
    }

    pub fn occupy(&mut self, name: &Name, grant: GrantId) {
        let slot = Some(Slot { grant, era: self.era, granted: false });
        let slots = self.names.entry(name.clone()).or_insert_with(|| vec![None]);
        match slots.iter_mut().find(|slot| slot.is_none()) {
            Some(vacant) => *vacant = slot,
            None => slots.push(slot),
        }
    }

    pub fn vacate(&mut self, name: &Name, grant: GrantId) {
        let Some(slots) = self.names.get_mut(name) else { return };
        for slot in slots.iter_mut() {
            slot.take_if(|slot| slot.grant == grant);
        }
        if slots.iter().all(Option::is_none) {
            self.names.remove(name);
        }
    }

    pub fn start_era(&mut self) {
        self.era += 1;
    }

    /// The end of the entry's key, after the name.
    pub fn suffix(&self, name: &Name, grant: GrantId) -> Option<String> {
        self.find(name, grant).map(|(index, slot)| self.spell(index, slot))
    }

    /// The entry whose key ends in `suffix`.
    pub fn occupant(&self, name: &Name, suffix: &str) -> Option<GrantId> {
        let index = suffix.rsplit('.').next()?.parse().ok()?;
        let slot: Slot = (*self.names.get(name)?.get::<usize>(index)?)?;
        (self.spell(index, slot) == suffix).then_some(slot.grant)
    }

    /// Notes that the client has been told the entry's number, which must not change now.
    pub fn set_granted(&mut self, name: &Name, grant: GrantId) {
        let slots = self.names.get_mut(name).into_iter().flatten().flatten();
        slots.filter(|slot| slot.grant == grant).for_each(|slot| slot.granted = true);
    }

    pub fn is_granted(&self, name: &Name, grant: GrantId) -> bool {
        self.find(name, grant).is_some_and(|(_, slot)| slot.granted)
    }

    fn find(&self, name: &Name, grant: GrantId) -> Option<(usize, Slot)> {
        let mut slots = self.names.get(name)?.iter().enumerate();
        slots.find_map(|(index, slot)| Some((index, slot.filter(|slot| slot.grant == grant)?)))
    }

    fn spell(&self, index: usize, slot: Slot) -> String {
        format!("{:x}.{}.{index}", self.lease, slot.era)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spelling_is_reused_only_if_every_request_was_answered() {
        let (mut slots, name) = (Slots::new(7), Name::new("a").unwrap());
        let mut attempt = |id: u128, answered: bool| {
            slots.occupy(&name, id.into());
            let suffix = slots.suffix(&name, id.into()).unwrap();
            if !answered {
                slots.start_era();
            }
            assert_eq!(slots.occupant(&name, &suffix), Some(id.into()));
            slots.vacate(&name, id.into());
            suffix
        };
        let first = attempt(1, true);
        assert_eq!(attempt(2, false), first);
        assert_ne!(attempt(3, true), first);
        assert!(slots.names.is_empty());
    }
}
