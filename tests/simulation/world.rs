//! What the clients of one run share: the servers, the faults to come, and the observer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fenced_store::{Fenced, MemoryDb};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::lock_service::LockService;
use crate::observer::{Observer, Seen};
use crate::process::Process;
use crate::recipes;
use crate::schedule::{Fault, Kind, OPENING, Schedule, Step, Work};
use crate::standby::{self, Standby};

pub struct World {
    pub schedule: Schedule,
    pub locks: LockService,
    pub db: MemoryDb,
    standby: Mutex<Option<Standby>>,
    pub observer: Mutex<Observer>,
    noise: Mutex<fastrand::Rng>,
    /// `Some` while faults may strike.
    storm: Mutex<Option<Storm>>,
}

struct Storm {
    clients: Vec<(Process, Fenced<MemoryDb>)>,
    steps_taken: BTreeMap<Step, usize>,
    /// The operator's calls.
    repairs: Vec<BoxFuture<'static, Option<()>>>,
    /// When the last of the faults so far will be over.
    ends: Instant,
}

impl World {
    pub async fn new(schedule: Schedule) -> Arc<Self> {
        let db = MemoryDb::new();
        OPENING.into_iter().for_each(|(name, quantity)| db.set(name, quantity));
        Arc::new(Self {
            locks: LockService::new().await,
            observer: Mutex::new(Observer::new(db.clone())),
            db,
            standby: Mutex::default(),
            noise: Mutex::new(fastrand::Rng::with_seed(schedule.noise)),
            storm: Mutex::default(),
            schedule,
        })
    }

    pub fn new_process(&self, id: usize) -> Process {
        Process::new(id, self.noise.lock().fork())
    }

    /// A seeded number below `bound`.
    pub fn draw(&self, bound: usize) -> usize {
        self.noise.lock().usize(..bound)
    }

    pub fn saw(&self, seen: Seen) {
        self.observer.lock().saw(seen);
    }

    /// The lagging server, if that is where the next read goes.
    pub fn misroute(&self) -> Option<Standby> {
        let standby = self.standby.lock();
        standby.as_ref().filter(|it| Instant::now() < it.until && self.draw(2) == 0).cloned()
    }

    pub fn start_faults(&self, clients: Vec<(Process, Fenced<MemoryDb>)>) {
        let (steps_taken, repairs) = Default::default();
        *self.storm.lock() = Some(Storm { clients, steps_taken, repairs, ends: Instant::now() });
    }

    /// Stops new faults at once. The future waits for those under way to end.
    pub fn heal(&self) -> impl Future<Output = ()> + use<> {
        let storm = self.storm.lock().take();
        async move {
            let Some(Storm { repairs, ends, .. }) = storm else { return };
            futures_util::future::join_all(repairs).await;
            tokio::time::sleep_until(ends).await;
        }
    }

    /// Notes that a client is about to take `step`, and returns the fault that awaits it there.
    pub fn reach(&self, process: &Process, step: Step) -> Option<(Fault, Duration)> {
        let fault = self.storm.lock().as_mut().and_then(|storm| {
            let taken = storm.steps_taken.entry(step).or_default();
            let at = (step, u8::try_from(std::mem::replace(taken, *taken + 1)).ok()?);
            let fault = *self.schedule.faults.iter().find(|fault| fault.at == at)?;
            let span = self.schedule.time(fault.span);
            storm.ends = storm.ends.max(Instant::now() + span);
            Some((fault, span))
        });
        self.observer.lock().step(process.id(), step, fault.map(|(fault, _)| fault));
        fault
    }

    /// Carries out a fault that is not about a message.
    pub async fn strike(self: &Arc<Self>, process: &Process, kind: Kind, span: Duration) {
        match kind {
            Kind::Lose | Kind::Delay | Kind::Straggle | Kind::Refuse => {}
            Kind::Pause => process.pause(span),
            Kind::Crash if self.another_client(process).is_some() => process.crash(),
            // Someone has to be left to show progress.
            Kind::Crash => {}
            Kind::Cancel => process.cancel(),
            Kind::ClockForward => process.set_clock(|now| now + span),
            Kind::ClockBack => process.set_clock(|now| now - span),
            Kind::Suspend => {
                process.pause(span);
                process.set_clock(|now| now - span);
            }
            Kind::ServerClockForward => self.locks.end_every_lease().await,
            Kind::Rewind => self.locks.rewind(1 + self.draw(4) as u32),
            Kind::Failover => {
                // Ending leases one by one hands locks on, and those numbers must be forgotten too.
                let issued = self.locks.issued().await;
                self.locks.end_every_lease().await;
                self.locks.rewind((self.locks.issued().await - issued + 1) as u32);
            }
            Kind::Lag => {
                let standby = Standby::copy(&self.db, Instant::now() + span).await;
                *self.standby.lock() = Some(standby);
            }
            Kind::StoreFailover => {
                let ended = standby::fail_over(&self.db).await;
                self.observer.lock().failed_over(ended);
            }
            Kind::Prune | Kind::Break => self.send_operator(process, kind, span),
        }
        process.submit().await;
    }

    /// The operator works from another client, so its calls meet faults like any others.
    fn send_operator(self: &Arc<Self>, struck: &Process, kind: Kind, span: Duration) {
        let Some((process, fenced)) = self.another_client(struck) else { return };
        let names = match self.schedule.work {
            Work::Orders => OPENING.map(|(name, _)| name),
            Work::Recipes => recipes::NAMES,
        };
        let (world, name) = (self.clone(), names[self.draw(names.len())]);
        // Either into the step itself, or into whatever a long pause has led to.
        let delay = span * self.draw(2) as u32;
        let repair = process.start(async move {
            tokio::time::sleep(delay).await;
            if kind == Kind::Prune {
                if fenced.prune().await.is_ok_and(|pruned| pruned > 0) {
                    world.saw(Seen::FencePruned);
                }
            } else if let Ok(Some(token)) = fenced.break_lock(name).await {
                world.observer.lock().revoked(&token);
            }
        });
        if let Some(storm) = &mut *self.storm.lock() {
            storm.repairs.push(repair);
        }
    }

    fn another_client(&self, process: &Process) -> Option<(Process, Fenced<MemoryDb>)> {
        let storm = self.storm.lock();
        let mut clients = storm.as_ref()?.clients.iter();
        clients.find(|(other, _)| other.id() != process.id() && other.is_alive()).cloned()
    }
}
