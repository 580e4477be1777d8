//! The service's customers, and the record of what they were told.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    task::{JoinHandle, JoinSet},
    time::{Instant, MissedTickBehavior, interval, sleep},
};

use super::{
    report::Tally,
    request::{self, ACCOUNTS, ITEMS, Request},
};
use crate::{
    eventually_within,
    history::{Operation, Outcome},
    service::{Call, Client},
};

/// Ordinary requests that one process is given at once. On a busy machine the load then eases,
/// and builds no queue that would hold up the faults.
const SEATS: u32 = 3;
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const RECOVER_WITHIN: Duration = Duration::from_secs(90);
/// How many processes an ordinary client asks before it leaves its outcome unknown.
const TRIES: usize = 2;
/// The failures that promise that nothing was written.
const HARMLESS: [&str; 5] =
    ["busy", "no-connection", "overloaded", "tokens-regressed", "unavailable"];

/// Clones share one log.
#[derive(Clone)]
pub(super) struct Clients {
    /// Ordinary requests take a seat at the process that they are sent to.
    processes: Arc<[(Client, Semaphore)]>,
    log: Arc<Mutex<Log>>,
}

#[derive(Clone, Default)]
pub(super) struct Log {
    pub openings: BTreeMap<String, i64>,
    pub operations: Vec<Operation>,
    /// Tries that got no decision, by problem code.
    pub errors: BTreeMap<String, usize>,
    /// The longest time between two decisions on one of the names under load.
    pub longest_stall: Duration,
    last_decided: BTreeMap<String, Instant>,
}

/// One operation, over all its tries.
struct Errand {
    index: usize,
    request: Request,
    in_doubt: bool,
}

impl Clients {
    /// Creates the items and accounts.
    pub async fn open(processes: Vec<Client>) -> Result<Self> {
        let seated = |client| (client, Semaphore::new(SEATS as usize));
        let clients =
            Self { processes: processes.into_iter().map(seated).collect(), log: Arc::default() };
        for sku in ITEMS {
            clients.create_item(sku, 10).await?;
        }
        for id in ACCOUNTS {
            clients.create(&format!("/accounts/{id}"), json!({ "balance": 100 })).await?;
            clients.log.lock().openings.insert(request::account(id), 100);
        }
        let mut log = clients.log.lock();
        log.last_decided = log.openings.keys().map(|name| (name.clone(), Instant::now())).collect();
        drop(log);
        Ok(clients)
    }

    pub async fn create_item(&self, sku: &str, stock: i64) -> Result<()> {
        self.log.lock().openings.insert(request::item(sku), stock);
        self.create(&format!("/items/{sku}"), json!({ "stock": stock })).await
    }

    async fn create(&self, path: &str, body: Value) -> Result<()> {
        eventually_within(RECOVER_WITHIN, &format!("{path} exists"), || async {
            let reply = self.processes[0].0.put(path, &body).send().await?;
            anyhow::Ok(reply.status == 409 || reply.expect(201).map(|_| true)?)
        })
        .await
    }

    /// Sends up to `rate` requests a second until `work` ends, and waits for their answers.
    pub async fn load_during<T>(
        &self,
        rate: u32,
        mut rng: Rng,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (mut work, mut open) = (pin!(work), JoinSet::new());
        let mut ticks = interval(Duration::from_secs(1) / rate);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let done = loop {
            tokio::select! {
                done = &mut work => break done?,
                Some(ended) = open.join_next() => ended?,
                _ = ticks.tick() => {
                    let first = rng.usize(..self.processes.len());
                    open.spawn(self.clone().shop(first, Request::random(&mut rng)));
                }
            }
        };
        open.join_all().await;
        Ok(done)
    }

    /// An ordinary client: if the outcome is unknown, it asks the next process under the same key.
    async fn shop(self, first: usize, request: Request) {
        let mut errand = None;
        let in_turn = self.processes.iter().cycle().skip(first).take(self.processes.len());
        let open = in_turn.filter_map(|(client, seats)| Some((client, seats.try_acquire().ok()?)));
        for (client, _seat) in open.take(TRIES) {
            let errand = errand.get_or_insert_with(|| self.begin(request.clone(), false));
            if self.attempt(errand, client, |call| call).await || !errand.in_doubt {
                break;
            }
        }
    }

    /// Waits for a process's ordinary requests to end, and sends it none while the result is kept.
    pub async fn divert(&self, process: usize) -> Option<SemaphorePermit<'_>> {
        self.processes[process].1.acquire_many(SEATS).await.ok()
    }

    /// Sends a request once, with the headers that `shape` adds.
    pub fn send(
        &self,
        process: usize,
        request: Request,
        shape: impl FnOnce(Call) -> Call + Send + 'static,
    ) -> JoinHandle<bool> {
        let (this, mut errand) = (self.clone(), self.begin(request, false));
        tokio::spawn(
            async move { this.attempt(&mut errand, &this.processes[process].0, shape).await },
        )
    }

    /// Repeats a request until that process decides it, and says whether it did in time.
    pub fn insist(&self, process: usize, request: Request) -> JoinHandle<bool> {
        tokio::spawn(self.clone().repeat(process, self.begin(request, false)))
    }

    /// Waits until every process writes again, and says whether they did in time.
    pub async fn recover(&self) -> bool {
        let write = |(process, request)| self.clone().repeat(process, self.begin(request, false));
        let writes = (0..self.processes.len()).zip(Request::deposits()).map(write);
        !join_all(writes).await.contains(&false)
    }

    /// Asks every process to write to every name. The checker demands that all succeed.
    pub async fn probe(&self) {
        let probes = (0..self.processes.len()).flat_map(|process| {
            Request::deposits()
                .map(move |probe| self.clone().repeat(process, self.begin(probe, true)))
        });
        join_all(probes).await;
    }

    pub fn tally(&self) -> Tally {
        self.log.lock().tally()
    }

    pub fn log(&self) -> Log {
        self.log.lock().clone()
    }

    fn begin(&self, request: Request, probe: bool) -> Errand {
        let operations = &mut self.log.lock().operations;
        let (index, effects) = (operations.len(), request.effects.clone());
        operations.push(Operation { id: key(index), effects, outcome: Outcome::Unknown, probe });
        Errand { index, request, in_doubt: false }
    }

    async fn repeat(self, process: usize, mut errand: Errand) -> bool {
        let deadline = Instant::now() + RECOVER_WITHIN;
        while Instant::now() < deadline {
            if self.attempt(&mut errand, &self.processes[process].0, |call| call).await {
                return true;
            }
            sleep(Duration::from_millis(100)).await;
        }
        false
    }

    /// Tries once, and says whether the service decided: that answer stands for every other try.
    async fn attempt(
        &self,
        errand: &mut Errand,
        client: &Client,
        shape: impl FnOnce(Call) -> Call,
    ) -> bool {
        let Errand { index, request, in_doubt } = errand;
        let call = client.post(&request.path, &request.body).key(&key(*index));
        let reply = shape(call.timeout(ANSWER_WITHIN)).send().await;
        let mut log = self.log.lock();
        let decision = match reply.as_ref().map(|reply| reply.status) {
            Ok(201) => Outcome::Acknowledged,
            Ok(409) => Outcome::Refused,
            _ => {
                let code = match &reply {
                    Ok(reply) => reply.json["code"].as_str().unwrap_or("no-problem-code"),
                    Err(error) if error.downcast_ref().is_some_and(reqwest::Error::is_connect) => {
                        "no-connection"
                    }
                    Err(_) => "no-answer",
                };
                *log.errors.entry(code.into()).or_default() += 1;
                *in_doubt |= !HARMLESS.contains(&code);
                log.operations[*index].outcome =
                    if *in_doubt { Outcome::Unknown } else { Outcome::Refused };
                return false;
            }
        };
        log.operations[*index].outcome = decision;
        request.effects.keys().for_each(|name| log.decided(name));
        true
    }
}

impl Log {
    pub fn tally(&self) -> Tally {
        let count = |outcome| self.operations.iter().filter(|it| it.outcome == outcome).count();
        Tally {
            acknowledged: count(Outcome::Acknowledged),
            refused: count(Outcome::Refused),
            unknown: count(Outcome::Unknown),
        }
    }

    fn decided(&mut self, name: &str) {
        if let Some(last) = self.last_decided.get_mut(name) {
            self.longest_stall = self.longest_stall.max(last.elapsed());
            *last = Instant::now();
        }
    }
}

/// An operation's idempotency key, which is also its id in the history.
fn key(index: usize) -> String {
    format!("operation-{index}")
}
