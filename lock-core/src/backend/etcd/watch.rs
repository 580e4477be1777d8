//! Watches. A lease has one stream, which carries the queues that the client has lately cared
//! about. So a client that never waits, and asks about few grants, never opens it.

use std::convert::Infallible;
use std::time::Duration;

use etcd_client::{EventType, WatchClient, WatchOptions, WatchRequestSender, WatchResponse};
use tokio::time::sleep;

use super::connection::MAX_REPLY;
use super::error::{classify, malformed};
use super::keyspace::Keyspace;
use super::mirror::Reach;
use super::shared::Shared;
use crate::backend::Scope;
use crate::{Error, Result};

/// A name stays watched for one to two of these after its last waiter, for the next one's sake.
const SWEEP: Duration = Duration::from_secs(1);

const REOPEN_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn run(shared: &Shared) {
    tokio::join!(keep_open(shared), sweep(shared));
}

async fn sweep(shared: &Shared) {
    loop {
        while shared.state.lock().interest.is_empty() {
            shared.interest_began.notified().await;
        }
        sleep(SWEEP).await;
        let state = &mut *shared.state.lock();
        state.interest.sweep(state.mirror.awaited());
        shared.interest_changed.notify_one();
    }
}

async fn keep_open(shared: &Shared) {
    loop {
        while shared.state.lock().interest.reaches().is_empty() {
            shared.interest_changed.notified().await;
        }
        let Err(error) = on_link(&shared.keyspace, |client| stream(shared, client)).await;
        tracing::debug!(%error, "the etcd watch ended");
        // No watch is resumed: the revisions that it missed may be compacted, or of another past.
        shared.state.lock().mirror.close_all_but(&[]);
        sleep(REOPEN_PAUSE).await;
    }
}

/// For one who has no lease, and wants to know only that something has changed.
pub(super) async fn from_outside(
    keyspace: &Keyspace,
    scope: Scope<'_>,
    changed: &(dyn Fn() + Sync),
) -> Result<()> {
    let listen = |mut client: WatchClient| async move {
        let options = WatchOptions::new().with_prefix();
        let opened = client.watch(keyspace.layout.scope(scope), Some(options)).await;
        let mut messages = opened.map_err(classify)?;
        while messages.message().await.map_err(classify)?.is_some_and(|it| !it.canceled()) {
            changed();
        }
        Err(Error::unavailable("etcd ended the watch"))
    };
    on_link(keyspace, listen).await
}

/// Sets no deadline: if the member goes silent, the next request retires the link.
async fn on_link<T, F: Future<Output = Result<T>>>(
    keyspace: &Keyspace,
    listen: impl FnOnce(WatchClient) -> F,
) -> Result<T> {
    let link = keyspace.connection.link().await?;
    let listening = async {
        // A stream keeps the login that it was opened with. A read renews one that has expired.
        keyspace.issuer().await?;
        listen(link.client.watch_client().max_decoding_message_size(MAX_REPLY)).await
    };
    let ended = link.retired.run_until_cancelled(listening).await;
    ended.unwrap_or_else(|| Err(Error::unavailable("its connection was given up")))
}

async fn stream(shared: &Shared, mut client: WatchClient) -> Result<Infallible> {
    // The driver opens no stream without a first watch. This one stays silent, and gets id 0.
    let opened = client.watch(shared.keyspace.layout.root(), None).await;
    let (requests, mut messages) = opened.map_err(classify)?.split();
    let listen = async {
        while let Some(message) = messages.message().await.map_err(classify)? {
            deliver(shared, &message)?;
        }
        Err(Error::unavailable("etcd closed the stream"))
    };
    tokio::select! {
        ended = listen => ended,
        ended = subscribe(shared, requests) => ended,
    }
}

/// Keeps the watches that the client's interest calls for.
async fn subscribe(shared: &Shared, mut requests: WatchRequestSender) -> Result<Infallible> {
    loop {
        let reaches = shared.state.lock().interest.reaches();
        let closed = shared.state.lock().mirror.close_all_but(&reaches);
        for id in closed {
            requests.cancel(id).await.map_err(classify)?;
        }
        for reach in &reaches {
            let Some(id) = shared.state.lock().mirror.open(reach) else { continue };
            let prefix = shared.keyspace.layout.scope(match reach {
                Reach::Queue(name) => Scope::Name(name),
                Reach::Namespace => Scope::Prefix(""),
            });
            // From now on, not from the join: etcd serves past revisions only every 100 ms.
            let options = WatchOptions::new().with_watch_id(id).with_prefix();
            requests.watch(prefix, Some(options)).await.map_err(classify)?;
        }
        shared.interest_changed.notified().await;
    }
}

fn deliver(shared: &Shared, message: &WatchResponse) -> Result<()> {
    let (id, mut state) = (message.watch_id(), shared.state.lock());
    // A watch that is refused, as for an expired login, is both created and cancelled.
    if message.canceled() && (message.created() || state.mirror.is_open(id)) {
        return Err(Error::unavailable(format!("etcd cancelled it: {}", message.cancel_reason())));
    }
    let turns = if message.created() {
        state.mirror.begin(id, message.header().ok_or_else(malformed)?.revision())
    } else {
        let changes = message.events().iter().filter_map(|event| {
            shared.keyspace.layout.change(event.kv()?, event.event_type() == EventType::Put)
        });
        let Some(turns) = state.mirror.observe(id, changes) else {
            // At once, so that no reply is judged by what it has shown.
            state.mirror.close_all_but(&[]);
            return Err(Error::unavailable("it skipped a deletion"));
        };
        turns
    };
    turns.into_iter().for_each(|turn| shared.announce(&mut state, turn));
    Ok(())
}
