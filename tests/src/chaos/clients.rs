//! The service's customers.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::{
    sync::{RwLock, RwLockWriteGuard},
    task::JoinHandle,
    time::{Instant, sleep},
};

use super::{
    log::{Log, key},
    request::{self, Request},
};
use crate::{
    eventually_within,
    service::{Call, Client},
};

const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const RECOVER_WITHIN: Duration = Duration::from_secs(90);

/// Clones share one log.
#[derive(Clone)]
pub(super) struct Clients {
    /// Ordinary requests share the lock of the process that they are sent to.
    processes: Arc<[(Client, RwLock<()>)]>,
    log: Arc<Mutex<Log>>,
}

/// One operation, over all its tries.
struct Attempts {
    index: usize,
    request: Request,
    may_have_landed: bool,
    log: Arc<Mutex<Log>>,
}

impl Drop for Attempts {
    fn drop(&mut self) {
        self.log.lock().open.remove(&self.index);
    }
}

impl Clients {
    /// Creates the items and accounts.
    pub async fn open(processes: Vec<Client>) -> Result<Self> {
        let shared = |client| (client, RwLock::new(()));
        let clients =
            Self { processes: processes.into_iter().map(shared).collect(), log: Arc::default() };
        for sku in request::skus() {
            clients.create_item(&sku, 10).await?;
        }
        for id in request::owners() {
            clients.create(&format!("/accounts/{id}"), json!({ "balance": 100 })).await?;
            clients.log.lock().openings.insert(request::account(&id), 100);
        }
        let hot = Request::hot_deposits().flat_map(|request| request.effects.into_keys());
        clients.log().last_decided = hot.map(|name| (name, Instant::now())).collect();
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

    /// An ordinary client: if the outcome is unknown, it asks another process under the same key.
    /// Says whether it got a decision.
    pub async fn shop(&self, process: usize, request: Request) -> bool {
        let (client, open) = &self.processes[process];
        let admitted = open.read().await;
        let mut attempts = self.begin(request, false);
        let decided = self.attempt(&mut attempts, client, |call| call).await;
        drop(admitted);
        let (client, open) = &self.processes[(process + 1) % self.processes.len()];
        match open.try_read() {
            Ok(_admitted) if !decided && attempts.may_have_landed => {
                self.attempt(&mut attempts, client, |call| call).await
            }
            _ => decided,
        }
    }

    /// An ordinary reader. Says whether it got an answer.
    pub async fn browse(&self, process: usize, path: &str) -> bool {
        let (client, open) = &self.processes[process];
        let _admitted = open.read().await;
        let reply = client.get(path).timeout(ANSWER_WITHIN).send().await;
        self.log().read(&reply)
    }

    /// Waits for a process's ordinary requests to end, and sends it none while the result is kept.
    pub async fn divert(&self, process: usize) -> RwLockWriteGuard<'_, ()> {
        self.processes[process].1.write().await
    }

    /// Sends a request once, with the headers that `shape` adds.
    pub fn send(
        &self,
        process: usize,
        request: Request,
        shape: impl FnOnce(Call) -> Call + Send + 'static,
    ) -> JoinHandle<bool> {
        let (this, mut attempts) = (self.clone(), self.begin(request, false));
        tokio::spawn(
            async move { this.attempt(&mut attempts, &this.processes[process].0, shape).await },
        )
    }

    /// Repeats a request until that process decides it, and says whether it did in time.
    pub fn insist(&self, process: usize, request: Request) -> JoinHandle<bool> {
        tokio::spawn(self.clone().repeat(process, self.begin(request, false)))
    }

    /// Waits until every process writes again, and says whether they did in time.
    pub async fn recover(&self) -> bool {
        let write = |(process, request)| self.clone().repeat(process, self.begin(request, false));
        let writes = (0..self.processes.len()).zip(Request::hot_deposits()).map(write);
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

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock()
    }

    /// The lowest key that can still get an answer.
    pub fn first_open_key(&self) -> String {
        let log = self.log();
        key(log.open.first().copied().unwrap_or(log.operations.len()))
    }

    fn begin(&self, request: Request, probe: bool) -> Attempts {
        let index = self.log().begin(&request, probe);
        Attempts { index, request, may_have_landed: false, log: self.log.clone() }
    }

    async fn repeat(self, process: usize, mut attempts: Attempts) -> bool {
        let deadline = Instant::now() + RECOVER_WITHIN;
        while Instant::now() < deadline {
            if self.attempt(&mut attempts, &self.processes[process].0, |call| call).await {
                return true;
            }
            sleep(Duration::from_millis(100)).await;
        }
        false
    }

    /// Tries once, and says whether the service decided.
    async fn attempt(
        &self,
        attempts: &mut Attempts,
        client: &Client,
        shape: impl FnOnce(Call) -> Call,
    ) -> bool {
        let Attempts { index, request, may_have_landed, .. } = attempts;
        let call = client.post(&request.path, &request.body).key(&key(*index));
        let reply = shape(call.timeout(ANSWER_WITHIN)).send().await;
        self.log().tried(*index, request.kind, &reply, may_have_landed)
    }
}
