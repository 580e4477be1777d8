//! Whether a step starts now, or with more requests in a moment.
//!
//! A step costs nearly as much for one request as for thirty. So it waits for a step that is already
//! on its way, and never for a timer. With nothing on its way, every gate is open.

use super::queue::Queued;
use super::slots::SlotId;
use super::{Scheduler, knob};
use crate::batcher::Handler;
use crate::{Database, Error};

/// So many blocked requests mean that a set of names is about to be handed over.
const CROWD: usize = 8;

/// How far a request has come, which is as far as the slowest of its names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// This name has been blocked for longer than the request keeps its others.
    Stalled(SlotId),
    /// Later requests may pass it.
    Blocked,
    /// A name is yet to be asked for.
    Unlocked,
    Locking,
    Claiming,
    /// A name is in the batch before.
    Next,
    Ready,
}

pub struct Gates {
    pub lock: bool,
    pub claim: bool,
    pub run: bool,
}

impl<DB: Database, H: Handler<DB, E>, E: From<Error> + Send + 'static> Scheduler<DB, H, E> {
    pub(super) fn gates<'a, J: 'a>(
        &self,
        queue: impl Iterator<Item = (&'a Queued<J>, &'a Standing)>,
    ) -> Gates {
        // What takes far longer than usual holds up nothing else.
        let is_recent = |since| self.age(since) < self.pace.grace();
        let (mut blocked, mut unlocked, mut locking, mut claiming, mut claimed) = (0, 0, 0, 0, 0);
        for (queued, standing) in queue {
            match standing {
                Standing::Stalled(_) => {}
                Standing::Blocked => {
                    blocked += usize::from(queued.blocked_since.is_none_or(is_recent))
                }
                Standing::Unlocked => unlocked += 1,
                Standing::Locking => locking += usize::from(is_recent(queued.since)),
                Standing::Claiming => claiming += 1,
                Standing::Next | Standing::Ready => claimed += 1,
            }
        }
        let is_claiming = self.claiming.is_some_and(is_recent);
        // A join has to follow the release of its name, which would split the wave.
        let is_releasing = self.releasing.is_some_and(is_recent);
        if !H::MIXED {
            return Gates { lock: !is_releasing, claim: !is_claiming, run: true };
        }

        let running = self.running.iter().filter(|(since, _)| is_recent(*since));
        let (batches, requests) = running.fold((0, 0), |sum, (_, size)| (sum.0 + 1, sum.1 + size));
        let max_batch = self.shared.settings.max_batch;
        let is_outnumbered = |count: usize, by: usize| count < by.min(max_batch);
        let awaits_set = blocked >= knob("CROWD", CROWD as u32) as usize
            && is_outnumbered(claiming + claimed, blocked);
        let is_preparing = locking > 0 && knob("G1", 1) == 1 || is_claiming && knob("G2", 1) == 1;
        let gathered = (unlocked + blocked + claimed) * knob("G3", 4) as usize;
        Gates {
            lock: !is_releasing
                && !is_outnumbered(gathered, 2 * requests)
                && (!is_preparing || unlocked >= max_batch),
            claim: !is_claiming
                && !awaits_set
                && !(knob("G4", 1) == 1 && is_outnumbered(claiming, locking)),
            run: batches < knob("LANES", self.shared.settings.parallel as u32) as usize
                && !awaits_set
                && !is_outnumbered(claimed * knob("G5", 4) as usize, 2 * requests)
                && !is_outnumbered(
                    claimed * knob("G6", 1) as usize,
                    claiming + locking * knob("G7", 1) as usize,
                ),
        }
    }
}
