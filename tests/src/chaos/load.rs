//! The ordinary writers and readers, who keep at it whatever happens.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use tokio::{
    sync::{Mutex, watch},
    task::JoinSet,
    time::{Interval, MissedTickBehavior, interval, sleep},
};

use super::{
    clients::Clients,
    cluster::PROCESSES,
    request::{self, Request},
};

/// For each process. Each waits for its answer, so a slow machine builds no queue.
const WRITERS: usize = 64;
const READERS: usize = 2;
/// Over all processes. Readers without a limit would take much of the machine from the writers.
const READS_A_SECOND: u32 = 200;
/// How long one waits after a failure, or it would spin on a process that is down.
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// Shares out a number of turns a second, or any number.
#[derive(Clone)]
struct Pace(Option<Arc<Mutex<Interval>>>);

impl Pace {
    fn new(rate: Option<u32>) -> Self {
        Self(rate.map(|rate| {
            let mut ticks = interval(Duration::from_secs(1) / rate);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            Arc::new(Mutex::new(ticks))
        }))
    }

    /// Waits for a turn, and says whether the load goes on.
    async fn turn(&self, ended: &mut watch::Receiver<bool>) -> bool {
        let turn = async {
            if let Some(ticks) = &self.0 {
                ticks.lock().await.tick().await;
            }
        };
        tokio::select! {
            biased;
            _ = ended.wait_for(|ended| *ended) => false,
            () = turn => true,
        }
    }
}

/// Writes and reads, each up to `rate` times a second, until `work` ends. Waits for the answers.
pub(super) async fn during<T>(
    clients: &Clients,
    rate: Option<u32>,
    mut rng: Rng,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let (end, mut customers) = (watch::Sender::new(false), JoinSet::new());
    let reads = rate.or(Some(READS_A_SECOND));
    for (writes, count, rate) in [(true, WRITERS, rate), (false, READERS, reads)] {
        let pace = Pace::new(rate);
        for process in (0..PROCESSES).cycle().take(count * PROCESSES) {
            let (clients, pace) = (clients.clone(), pace.clone());
            let (mut rng, mut ended) = (rng.fork(), end.subscribe());
            customers.spawn(async move {
                while pace.turn(&mut ended).await {
                    let served = match writes {
                        true => clients.shop(process, Request::random(&mut rng)).await,
                        false => clients.browse(process, &request::random_page(&mut rng)).await,
                    };
                    if !served {
                        sleep(RETRY_AFTER).await;
                    }
                }
            });
        }
    }
    let mut work = pin!(work);
    let done = loop {
        tokio::select! {
            done = &mut work => break done?,
            Some(panicked) = customers.join_next() => panicked?,
        }
    };
    end.send_replace(true);
    customers.join_all().await;
    Ok(done)
}
