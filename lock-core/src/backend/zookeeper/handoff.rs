//! Granting a waiter on the news that its predecessor has left, without a read.
//!
//! That read would wait for the server's next flush. It would show three things, and watches show
//! them too, since a connection gets its events in the order of the writes:
//!
//! - The predecessor is gone. An entry is written to as it leaves, or to store a new offset. The
//!   second cannot happen to one that has the current offset already.
//! - The waiter's own entry is still there. Otherwise: B's entry is removed, C comes to watch A as
//!   B does, and A's leaving grants them both.
//! - The offset has not been raised.
//!
//! The events that a connection has missed come in no order, so a reconnect also calls for the read.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture, select};
use parking_lot::Mutex;

use super::session::Session;
use super::{classify, found, layout};
use crate::Result;

/// An event that may have come.
struct Alarm(Mutex<Fuse<BoxFuture<'static, ()>>>);

impl Alarm {
    fn new(event: impl Future + Send + 'static) -> Self {
        Self(Mutex::new(event.map(drop).boxed().fuse()))
    }

    /// Looks for itself. A task that awaited the event might not have run yet.
    fn has_rung(&self) -> bool {
        let mut event = self.0.lock();
        (&mut *event).now_or_never();
        event.is_terminated()
    }
}

/// The namespace's offset, until it is raised or the connection breaks.
pub(super) struct WatchedOffset {
    offset: i64,
    outdated: Alarm,
}

/// What a waiter knows of its own entry, and how it would hear otherwise.
pub(super) struct Prospect {
    number: i64,
    offset: Arc<WatchedOffset>,
    removed: Alarm,
}

impl Prospect {
    /// The waiter's number, now that the entry ahead, which had this data, has been written to.
    /// `None` means that only the server can tell.
    pub fn number(&self, ahead: &[u8]) -> Option<i64> {
        let WatchedOffset { offset, outdated } = &*self.offset;
        let has_left = layout::decode_entry(ahead).0 == *offset;
        (has_left && !outdated.has_rung() && !self.removed.has_rung()).then_some(self.number)
    }
}

impl Session {
    /// It has to be called before the watches that rely on it are set, to cover their connection.
    pub async fn watch_offset(&self) -> Result<Arc<WatchedOffset>> {
        let mut latest = self.watched_offset.lock().await;
        if let Some(watched) = latest.as_ref().filter(|watched| !watched.outdated.has_rung()) {
            return Ok(watched.clone());
        }
        let mut states = self.client.state_watcher();
        let read = self.client.get_and_watch_data(&self.layout.root).await;
        let (data, stat, watcher) = read.map_err(classify)?;
        let offset = self.note_issuer(&data, stat)?.offset;
        let broken = async move { states.changed().await };
        let outdated = Alarm::new(select(watcher.changed().boxed(), broken.boxed()));
        Ok(latest.insert(Arc::new(WatchedOffset { offset, outdated })).clone())
    }

    /// `None` if the entry at `path` is gone, or has to store a new offset before it is granted.
    pub async fn prospect(
        &self,
        path: &str,
        offset: Arc<WatchedOffset>,
    ) -> Result<Option<Prospect>> {
        let read = found(self.client.get_and_watch_data(path).await)?;
        let current = read.filter(|(data, ..)| layout::decode_entry(data).0 == offset.offset);
        let Some((_, stat, watcher)) = current else { return Ok(None) };
        let number = layout::number(stat.czxid, offset.offset)?;
        Ok(Some(Prospect { number, offset, removed: Alarm::new(watcher.changed()) }))
    }
}
