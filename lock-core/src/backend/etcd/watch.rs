//! A lease's one watch stream. It carries the deletions of just those names that the client has
//! lately waited for, so a client that never waits never opens it.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use etcd_client::{Event, WatchFilterType, WatchOptions, WatchRequestSender, WatchResponse};
use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::connection::{Link, MAX_REPLY};
use super::error::classify;
use super::shared::Shared;
use super::turns::Departure;
use crate::{Error, Name, Result};

/// A name stays watched for one to two of these after its last waiter, for the next one's sake.
const LINGER: Duration = Duration::from_secs(1);

const REOPEN_PAUSE: Duration = Duration::from_millis(100);

/// The watched names, by watch id.
type Watches = Mutex<HashMap<i64, Name>>;

pub(super) async fn run(shared: &Shared) {
    loop {
        while shared.state.lock().waiting.is_empty() {
            shared.newly_waiting.notified().await;
        }
        let Err(error) = follow(shared).await;
        tracing::debug!(%error, "the etcd watch ended");
        // No watch is resumed: the revisions that it missed may be compacted, or of another past.
        shared.state.lock().waiting.retain(|_, waiters| {
            waiters.restart(None);
            waiters.was_used()
        });
        sleep(REOPEN_PAUSE).await;
    }
}

/// Sets no deadline: if the member goes silent, the next renewal retires the link.
async fn follow(shared: &Shared) -> Result<Infallible> {
    let link = shared.keyspace.connection.link().await?;
    let followed = link.retired.run_until_cancelled(stream(shared, &link)).await;
    followed.unwrap_or_else(|| Err(Error::unavailable("its connection was given up")))
}

async fn stream(shared: &Shared, link: &Link) -> Result<Infallible> {
    // A stream keeps the login that it was opened with. A read renews one that has expired.
    shared.keyspace.issuer().await?;
    let mut client = link.client.watch_client().max_decoding_message_size(MAX_REPLY);
    // The driver opens no stream without a first watch. This one stays silent, and gets id 0.
    let opened = client.watch(shared.keyspace.layout.root(), None).await;
    let (requests, mut messages) = opened.map_err(classify)?.split();
    let watches = Watches::default();
    let listen = async {
        while let Some(message) = messages.message().await.map_err(classify)? {
            deliver(shared, &watches, &message)?;
        }
        Err(Error::unavailable("etcd closed the stream"))
    };
    tokio::select! {
        ended = listen => ended,
        ended = subscribe(shared, &watches, requests) => ended,
    }
}

/// Keeps one watch for each name that is waited for.
async fn subscribe(
    shared: &Shared,
    watches: &Watches,
    mut requests: WatchRequestSender,
) -> Result<Infallible> {
    let mut watched = HashSet::new();
    let mut last_id = 0;
    let mut sweep = interval(LINGER);
    sweep.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let new: Vec<_> = (shared.state.lock().waiting.keys())
            .filter(|name| !watched.contains(*name))
            .cloned()
            .collect();
        for name in new {
            last_id += 1;
            // From now on, not from the join: etcd serves past revisions only every 100 ms.
            let options = WatchOptions::new()
                .with_watch_id(last_id)
                .with_prefix()
                .with_filters([WatchFilterType::NoPut])
                .with_prev_key();
            let queue = shared.keyspace.layout.queue(&name);
            watches.lock().insert(last_id, name.clone());
            watched.insert(name);
            requests.watch(queue, Some(options)).await.map_err(classify)?;
        }
        tokio::select! {
            () = shared.newly_waiting.notified() => continue,
            _ = sweep.tick() => {}
        }
        shared
            .state
            .lock()
            .waiting
            .retain(|name, waiters| waiters.was_used() || !watched.remove(name));
        let idle: Vec<_> = watches.lock().extract_if(|_, name| !watched.contains(name)).collect();
        for (id, _) in idle {
            requests.cancel(id).await.map_err(classify)?;
        }
    }
}

fn deliver(shared: &Shared, watches: &Watches, message: &WatchResponse) -> Result<()> {
    let name = watches.lock().get(&message.watch_id()).cloned();
    // A watch that is refused, as for an expired login, is both created and cancelled.
    if message.canceled() && (message.created() || name.is_some()) {
        return Err(Error::unavailable(format!("etcd cancelled it: {}", message.cancel_reason())));
    }
    let departures: Option<Vec<_>> = message.events().iter().map(departure).collect();
    let departures = departures.ok_or_else(|| Error::unavailable("its past was compacted"))?;
    let mut state = shared.state.lock();
    if let Some(name) = name
        && let Some(waiters) = state.waiting.get_mut(&name)
    {
        if message.created() {
            waiters.restart(message.header().map(|header| header.revision()));
        }
        waiters.observe(departures);
        shared.announce(&mut state, &name);
    }
    Ok(())
}

fn departure(event: &Event) -> Option<Departure> {
    let (now, before) = (event.kv()?, event.prev_kv()?);
    Some(Departure {
        revision: now.mod_revision(),
        created: before.create_revision(),
        rewritten: before.version() > 1,
    })
}
