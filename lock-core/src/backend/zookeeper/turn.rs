//! How an entry reaches the head of its queue.
//!
//! A waiter watches only the entry ahead of it, and in the usual case never lists the queue. It
//! learns that entry's name from the queue's data. And only the first entry of a queue is ever
//! written to, which a holder does as it leaves: that tells its successor that no one is left ahead.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use zookeeper_client::{self as zk, EventType};

use super::layout::{self, Node};
use super::lease::ZooKeeperLease;
use super::ledger::{Ahead, Progress};
use super::session::{self, RACES, Session, malformed};
use super::{classify, found};
use crate::backend::{Op, Reply};
use crate::{Name, Result};

/// An entry's data, and the watch on it.
type Watch = (Vec<u8>, zk::Stat, zk::OneshotWatcher);

impl Session {
    /// `None` if it is gone. Unlike a watch on existence, that leaves nothing on the server.
    pub async fn watch_entry(&self, name: &Name, node: Node) -> Result<Option<Watch>> {
        found(self.client.get_and_watch_data(&self.layout.entry(name, node)).await)
    }
}

impl ZooKeeperLease {
    /// Grants an entry if it is first in its queue, and otherwise watches the one ahead.
    pub(super) async fn advance(
        &self,
        on: &Session,
        op: &Op,
        sequence: i32,
        known: Progress,
    ) -> Result<Reply> {
        let path = on.layout.entry(&op.name, self.node(op, sequence));
        if let Some(number) = known.number {
            return Ok(match on.client.check_stat(&path).await.map_err(classify)? {
                Some(_) => Reply::Granted(number),
                None => self.forget(op, Reply::Absent),
            });
        }
        let mut watched = known.ahead;
        for _ in 0..RACES {
            let mut read = on.client.new_multi_reader();
            match &watched {
                Some(ahead) => read.add_get_data(&on.layout.entry(&op.name, ahead.node)),
                None => read.add_get_children(&on.layout.queue(&op.name)),
            }
            .and_then(|()| read.add_get_data(&path))
            // Last, so that the offset is at least the one that any earlier holder read.
            .and_then(|()| read.add_get_data(&on.layout.root))
            .map_err(classify)?;
            let mut answers = read.commit().await.map_err(classify)?.into_iter();
            let (queue, own, root) = (answers.next(), answers.next(), answers.next());
            let Some(own) = session::data(own)? else { return Ok(self.forget(op, Reply::Absent)) };

            let ahead = match watched.take() {
                Some(ahead) => match session::data(queue)? {
                    Some(_) => Some(ahead),
                    None if ahead.leads.load(SeqCst) => None,
                    None => continue,
                },
                None => {
                    let mut nodes = session::nodes(queue)?;
                    nodes.retain(|node| node.sequence < sequence);
                    nodes.pop().map(|node| Ahead::new(node, nodes.is_empty(), None))
                }
            };
            let Some(ahead) = ahead else {
                let (data, stat) = session::data(root)?.ok_or_else(malformed)?;
                return self.confirm(on, op, &path, own, on.note_issuer(&data, stat)?.offset).await;
            };
            if let Some(watch) = on.watch_entry(&op.name, ahead.node).await? {
                self.follow(op, ahead, watch);
                return Ok(self.waiting());
            }
            watched = Some(ahead);
        }
        // Nothing is watched yet, so ask to be checked again.
        self.notifier.wake(op.grant);
        Ok(self.waiting())
    }

    /// Grants the first entry of a queue. If the offset has changed since it joined, it stores the
    /// new one first, so that anyone can read the number that it was given.
    async fn confirm(
        &self,
        session: &Session,
        op: &Op,
        path: &str,
        (data, stat): (Vec<u8>, zk::Stat),
        offset: i64,
    ) -> Result<Reply> {
        let (joined_under, holder) = layout::decode_entry(&data);
        if joined_under != offset {
            let data = layout::encode_entry(offset, &holder);
            if found(session.client.set_data(path, &data, None).await)?.is_none() {
                return Ok(self.forget(op, Reply::Absent));
            }
        }
        Ok(self.grant(op, layout::number(stat.czxid, offset)?))
    }

    /// Grants or wakes the entry when the one ahead changes or goes.
    pub(super) fn follow(&self, op: &Op, ahead: Arc<Ahead>, (data, _, watcher): Watch) {
        let (notifier, grant, stop) = (self.notifier.clone(), op.grant, CancellationToken::new());
        self.update(op, |entry| {
            entry.progress.ahead = Some(ahead.clone());
            entry.watch = Some(stop.clone().drop_guard());
        });
        let changed = stop.run_until_cancelled_owned(async move {
            if watcher.changed().await.event_type == EventType::NodeDataChanged {
                ahead.leads.store(true, SeqCst);
                let number = || ahead.prospect.as_ref()?.number(&data);
                if let Some(number) = *ahead.handed.get_or_init(number) {
                    return notifier.granted(grant, number);
                }
            }
            notifier.wake(grant);
        });
        self.tasks.spawn(changed.map(drop));
    }
}
