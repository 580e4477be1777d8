use std::time::Duration;

use crate::backend::Entry;
use crate::{Holder, Name};

/// Who holds a lock and who waits for it. It contains no usable token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The lock.
    pub name: Name,
    /// The current grant, if any.
    pub holding: Option<Holding>,
    /// The waiters, in queue order. Unfair calls do not queue, so they do not show.
    pub waiters: Vec<Holder>,
}

/// The current grant of a lock.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holding {
    /// The process that holds it.
    pub holder: Holder,
    /// Its token number.
    pub number: i64,
    /// The time since it was granted; on etcd and ZooKeeper, since it was asked for.
    pub age: Duration,
}

impl Status {
    pub(super) fn free(name: Name) -> Self {
        Self { name, holding: None, waiters: Vec::new() }
    }

    pub(super) fn add(&mut self, Entry { holds, number, holder, age, .. }: Entry) {
        match number.filter(|_| holds) {
            Some(number) => self.holding = Some(Holding { holder, number, age }),
            None => self.waiters.push(holder),
        }
    }
}
