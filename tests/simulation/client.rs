//! One process of the application, on the real lock client, store and batcher.

use std::sync::Arc;
use std::time::Duration;

use fenced_store::{Batcher, BatcherBuilder, ErrorKind, Fenced, MemoryDb, Result, Store};
use fenced_tests::history::{Operation, Outcome};
use lock_core::Locks;
use lock_core::runtime::Runtime;

use crate::controls::Guard;
use crate::link::Link;
use crate::observer::Seen;
use crate::recipes;
use crate::remote_locks::RemoteLocks;
use crate::remote_store::{RemoteStore, Server};
use crate::schedule::{Job, OPENING, Way};
use crate::shop::{Order, Shop};

const ATTEMPTS: u32 = 3;

/// Short, because a blocked claim polls until then.
const EVICT_AFTER: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Client {
    pub link: Link,
    pub fenced: Fenced<MemoryDb>,
    batcher: Batcher<MemoryDb, Shop>,
    mixing: Batcher<MemoryDb, Shop<true>>,
}

impl Client {
    pub async fn connect(link: Link, server: Server, guard: Guard) -> Result<Self> {
        let schedule = &link.world.schedule;
        let runtime: Arc<dyn Runtime> = Arc::new(link.process.clone());
        let locks = Locks::builder()
            .ttl(schedule.ttl())
            .max_hold(schedule.max_hold.map(|span| schedule.time(span)))
            .runtime(runtime.clone())
            .connect(RemoteLocks(link.clone()))
            .await?;
        let storage: Server = Arc::new(RemoteStore { link: link.clone(), server, guard });
        let store = Store::with_runtime(storage, runtime).await?.evict_after(EVICT_AFTER);
        let fenced = Fenced::new(locks, store);
        let builder = BatcherBuilder::new()
            .wait(schedule.ttl() * 2)
            .timeout(schedule.ttl() * 2)
            .attempts(ATTEMPTS)
            .idempotent(schedule.idempotent);
        let batcher = builder.build(fenced.clone(), Shop(link.clone()));
        let mixing = builder.build(fenced.clone(), Shop(link.clone()));
        Ok(Self { link, fenced, batcher, mixing })
    }

    /// Runs `job` in this client's process, and records what came of it. A probe gets one attempt.
    pub async fn perform(&self, id: String, job: Job, probe: bool) {
        let Link { world, process } = &self.link;
        let effects = OPENING.into_iter().zip(job.amounts).filter(|(_, amount)| *amount != 0);
        let order = Order {
            id,
            effects: effects.map(|((name, _), amount)| (name.into(), amount)).collect(),
            think: world.schedule.time(job.think),
            idempotent: world.schedule.idempotent,
        };
        tokio::time::sleep(world.schedule.time(job.start)).await;
        let (client, placed) = (self.clone(), order.clone());
        let outcome = process.start(async move {
            let placing = client.place(&placed, job, if probe { 1 } else { ATTEMPTS });
            client.link.process.cancellable(placing).await.unwrap_or_else(|| {
                client.link.world.saw(Seen::JobCancelled);
                Outcome::Unknown
            })
        });
        let outcome = outcome.await.unwrap_or(Outcome::Unknown);
        let Order { id, effects, .. } = order;
        world.observer.lock().finished(Operation { id, effects, outcome, probe });
    }

    /// Believes exactly what the documentation says of each kind of error.
    async fn place(&self, order: &Order, job: Job, attempts: u32) -> Outcome {
        let world = &self.link.world;
        let mut outcome = Outcome::Refused;
        for _ in 0..attempts {
            let error = match self.attempt(order, job).await {
                Ok(true) => return Outcome::Acknowledged,
                Ok(false) => return Outcome::Refused,
                Err(error) => error,
            };
            world.observer.lock().failed(&error);
            match error.kind() {
                ErrorKind::OutcomeUnknown if order.idempotent => outcome = Outcome::Unknown,
                ErrorKind::OutcomeUnknown => return Outcome::Unknown,
                ErrorKind::Regressed if self.fenced.recover().await.is_ok() => {
                    world.saw(Seen::Recovery);
                }
                _ => {}
            }
        }
        outcome
    }

    async fn attempt(&self, order: &Order, job: Job) -> Result<bool> {
        let names: Vec<_> = order.effects.keys().cloned().collect();
        let (shop, order) = (Shop::<false>(self.link.clone()), order.clone());
        match job.way {
            // It changes no ledger, like an order that is refused.
            Way::Recipe(recipe) => {
                recipes::perform(&self.link, &self.fenced, recipe, job).await.map(|()| false)
            }
            Way::Keep(span) => {
                let (world, mut held) = (&self.link.world, self.fenced.lock_all(names).await?);
                let accepted = shop.serve(&mut held, &order).await?;
                tokio::select! {
                    biased;
                    () = held.wanted() => world.saw(Seen::HolderToldOfWaiter),
                    () = held.lost() => {}
                    () = tokio::time::sleep(world.schedule.time(span)) => {}
                }
                Ok(accepted)
            }
            Way::Batch if self.link.world.schedule.mixed => self.mixing.submit(names, order).await,
            Way::Batch => self.batcher.submit(names, order).await,
            Way::Run => {
                let work = async move |claim: &mut _| shop.serve(claim, &order).await;
                match <[String; 1]>::try_from(names) {
                    Ok([name]) => self.fenced.run(name, work).await,
                    Err(names) => self.fenced.run_all(names, work).await,
                }
            }
            Way::ByHand(wait) => {
                let (world, locks) = (&self.link.world, self.fenced.locks());
                let guards = Arc::new(match wait {
                    Some(wait) => locks.lock_all_timeout(names, world.schedule.time(wait)).await?,
                    None => locks.lock_all(names).await?,
                });
                world.observer.lock().granted(&guards);
                // Dropping the guards releases, which `run` does by a call.
                shop.serve(&mut self.fenced.claim(guards.tokens()).await?, &order).await
            }
        }
    }
}
