//! Standing in line for any one of several locks.
//!
//! The line is a plain lock, so callers are served in order and each costs one entry. Its holder
//! is first in line, and leaves the line once it has what it came for. Nothing but the order
//! depends on the line: who holds what is settled by the other locks.

use std::collections::BTreeSet;
use std::slice;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;

use super::part::Part;
use crate::client::Wait;
use crate::{Error, ErrorKind, Guard, GuardSet, Kind, Locks, Name, Result};

/// The first in line tries up to this many seats, one by one, before it queues for any.
const TRIED: usize = 4;

/// Then it queues for up to this many permits, and polls for the rest.
const QUEUED_FOR: usize = 8;

const LONGEST_POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub(super) struct Line {
    pub locks: Locks,
    name: Name,
    /// The locks of which a caller takes one.
    pub seats: Vec<Name>,
}

/// What a look at the server showed.
struct Look {
    taken: BTreeSet<Name>,
    /// How many callers stand in line.
    callers: usize,
}

impl Line {
    pub fn new(
        locks: &Locks,
        base: &Name,
        line: Part,
        seats: impl Iterator<Item = Part>,
    ) -> Result<Self> {
        let seats = seats.map(|seat| seat.name(base)).collect::<Result<_>>()?;
        Ok(Self { locks: locks.clone(), name: line.name(base)?, seats })
    }

    /// Waits to be first in line, which lasts until the guard is dropped. Returns what is left of
    /// `wait` too.
    pub async fn reach_front(&self, wait: Wait) -> Result<(GuardSet, Wait)> {
        let runtime = self.locks.runtime();
        let started = runtime.now();
        let front = self.locks.max_hold(None).take(slice::from_ref(&self.name), wait).await?;
        Ok((front, wait.less(runtime.now().saturating_sub(started))))
    }

    /// Takes any one seat.
    pub async fn take_one(&self, wait: Wait) -> Result<Guard> {
        let mut seats: Vec<_> = self.seats.iter().collect();
        // Clients that all began at one seat would mostly find it taken.
        seats.rotate_left((self.locks.runtime().random() % self.seats.len() as u128) as usize);
        let taken = match wait {
            Wait::No => self.without_waiting(&seats).await,
            _ => self.in_turn(&seats, wait).await,
        };
        taken.map_err(|error| self.explain(error, wait))
    }

    /// It does not join the line: of two callers that came together, one would find the other
    /// there, and be refused with seats free.
    async fn without_waiting(&self, seats: &[&Name]) -> Result<Guard> {
        let look = self.look().await?;
        let has_writer = look.taken.iter().any(|name| Part::of(name) == Some(Part::Exclusive));
        let free = look.free(seats);
        if has_writer || free.len() <= look.callers {
            return Err(refused());
        }
        self.try_each(free).await
    }

    async fn in_turn(&self, seats: &[&Name], wait: Wait) -> Result<Guard> {
        let (_front, wait) = self.reach_front(wait).await?;
        // With seats to spare this is one write. Any failure shows again below.
        let tried = seats.iter().skip(1).take(TRIED).copied();
        if let Ok(guard) = self.try_each(tried.collect()).await {
            return Ok(guard);
        }
        // A reader mostly waits for a writer, who frees all the seats at once.
        let count = if self.name.kind() == Kind::RwLock { 1 } else { QUEUED_FOR };
        let (queued, polled) = seats.split_at(seats.len().min(count));
        let waits = select_all(queued.iter().map(|seat| self.take(seat, wait).boxed()));
        tokio::select! {
            biased;
            (granted, ..) = waits => granted,
            guard = self.poll(polled), if !polled.is_empty() => Ok(guard),
        }
    }

    async fn poll(&self, seats: &[&Name]) -> Guard {
        let mut refusals = 0_u32;
        loop {
            self.locks.runtime().back_off(refusals, LONGEST_POLL).await;
            if let Ok(look) = self.look().await
                && let Ok(guard) = self.try_each(look.free(seats)).await
            {
                return guard;
            }
            refusals = refusals.saturating_add(1);
        }
    }

    /// One at a time. A caller that won two would have another refused.
    async fn try_each(&self, seats: Vec<&Name>) -> Result<Guard> {
        for seat in seats {
            match self.take(seat, Wait::No).await {
                Err(error) if error.kind() == ErrorKind::Busy => {}
                outcome => return outcome,
            }
        }
        Err(refused())
    }

    async fn take(&self, seat: &Name, wait: Wait) -> Result<Guard> {
        self.locks.take(slice::from_ref(seat), wait).await.map(Guard)
    }

    async fn look(&self) -> Result<Look> {
        let mut entries = self.locks.admin().inspect_parts(&Name::new(self.name.base())?).await?;
        entries.retain(|entry| entry.name.kind() == self.name.kind());
        let callers = entries.iter().filter(|entry| entry.name == self.name).count();
        Ok(Look { taken: entries.into_iter().map(|entry| entry.name).collect(), callers })
    }

    /// Has a refusal speak of the recipe, and not of a part.
    pub fn explain(&self, error: Error, wait: Wait) -> Error {
        let (base, kind) = (self.name.base(), self.name.kind());
        let message = match wait {
            _ if error.kind() != ErrorKind::Busy => return error,
            Wait::For(limit) => format!("was not granted within {limit:?}"),
            _ => "is held by others".into(),
        };
        Error::new(ErrorKind::Busy, format!("the {kind} {base:?} {message}"))
    }
}

impl Look {
    fn free<'a>(&self, seats: &[&'a Name]) -> Vec<&'a Name> {
        seats.iter().copied().filter(|seat| !self.taken.contains(*seat)).collect()
    }
}

fn refused() -> Error {
    Error::new(ErrorKind::Busy, "no seat is free")
}
