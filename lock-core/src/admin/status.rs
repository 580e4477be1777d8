//! From entries to what people see: a recipe as one thing with its holders.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::backend::Entry;
use crate::recipes::part::Part;
use crate::{Holder, Kind, Name, Role, RwLock};

/// Who holds a lock, a semaphore or a read-write lock, and who waits for it. It contains no usable
/// token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Its name.
    pub name: Name,
    /// What it is.
    pub kind: Kind,
    /// The first of [`holdings`](Self::holdings), which is all that a plain lock can have.
    pub holding: Option<Holding>,
    /// The current grants: one for each permit in use, each reader, or the writer.
    pub holdings: Vec<Holding>,
    /// The waiters, in queue order.
    pub waiters: Vec<Holder>,
}

/// One current grant.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holding {
    /// The process that holds it.
    pub holder: Holder,
    /// What it is good for.
    pub role: Role,
    /// Its token number.
    pub number: i64,
    /// The time since it was granted; on etcd and ZooKeeper, since it was asked for.
    pub age: Duration,
}

impl Status {
    /// That of a name which no one holds or waits for.
    pub fn free(name: Name) -> Self {
        Self { name, kind: Kind::Lock, holding: None, holdings: Vec::new(), waiters: Vec::new() }
    }

    /// One for each name and kind among `entries`, in byte order.
    pub(super) fn of_all(entries: &[Entry]) -> Vec<Self> {
        groups(entries).filter_map(|group| Self::of(&group)).collect()
    }

    fn of(group: &[&Entry]) -> Option<Self> {
        let first = &group.first()?.name;
        let (base, kind) = (first.base(), first.kind());
        let holding = |entry: &Entry| {
            let Entry { name, holder, number, age, .. } = entry;
            Some(Holding {
                holder: holder.clone(),
                role: name.role(),
                number: (*number)?,
                age: *age,
            })
        };
        let mut holdings: Vec<_> = granted_in(group).into_iter().filter_map(holding).collect();
        if holdings.first().is_some_and(|first| first.role == Role::Writer) {
            holdings.truncate(1);
        }
        let waits = |entry: &&&Entry| Part::of(&entry.name).map_or(!entry.holds, Part::is_line);
        let waiters = group.iter().filter(waits).map(|entry| entry.holder.clone()).collect();
        let (name, holding) = (Name::new(base).ok()?, holdings.first().cloned());
        Some(Self { name, kind, holding, holdings, waiters })
    }
}

/// The entries whose tokens are in callers' hands.
pub(super) fn granted(entries: &[Entry]) -> impl Iterator<Item = &Entry> {
    groups(entries).flat_map(|group| granted_in(&group))
}

/// The entries of each name and kind, by part and then in queue order.
fn groups(entries: &[Entry]) -> impl Iterator<Item = Vec<&Entry>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        groups.entry((entry.name.base(), entry.name.kind())).or_default().push(entry);
    }
    groups.into_values().map(|mut group| {
        group.sort_by_key(|entry| &entry.name);
        group
    })
}

fn granted_in<'a>(group: &[&'a Entry]) -> Vec<&'a Entry> {
    let is_line = |entry: &Entry| Part::of(&entry.name).is_some_and(Part::is_line);
    let (mut held, waiting): (Vec<_>, Vec<_>) =
        group.iter().copied().filter(|entry| !is_line(entry)).partition(|entry| entry.holds);
    let Some(&writer) = held.first().filter(|first| first.name.role() == Role::Writer) else {
        return held;
    };
    // A writer that still waits has some of the seats. Readers of its own process look the same,
    // except that they were granted before it asked.
    let is_its_own = |entry: &Entry| entry.holder == writer.holder && entry.number >= writer.number;
    let waits_for =
        |seat: &Entry| waiting.iter().any(|it| it.name == seat.name && it.holder == writer.holder);
    let is_won =
        |seat: &&Entry| is_its_own(seat) || seat.holder == writer.holder && !waits_for(seat);
    if held.len() <= RwLock::MAX_READERS || !held.iter().all(is_won) {
        held.retain(|entry| !is_its_own(entry));
    }
    held
}
