//! How entries join a queue, reach its head and leave it.
//!
//! A free name has no queue. So whoever creates the queue holds the lock, and one transaction can
//! take and release any number of uncontended names. The rest go one by one, pipelined.
//!
//! A waiter watches only the entry ahead of it, and in the usual case never lists the queue. It
//! learns that entry's name from the queue's data. And only the first entry of a queue is ever
//! written to, which a holder does as it leaves: that tells its successor that no one is left ahead.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use tokio_util::sync::CancellationToken;
use zookeeper_client::{self as zk, CreateMode, EventType, MultiWriteError, MultiWriteResult};

use super::layout::{self, Node, Stem};
use super::lease::ZooKeeperLease;
use super::ledger::{Ahead, OwnEntry, Progress};
use super::session::{self, RACES, Session, malformed};
use super::{classify, found};
use crate::backend::{Action, Op, Reply, poll};
use crate::{Error, Result};

impl ZooKeeperLease {
    /// `session` is the one that the new entries among `ops` are booked on.
    pub(super) async fn perform(&self, session: &Session, ops: &[Op]) -> Vec<Reply> {
        let quiet: Vec<_> = ops.iter().map(|op| self.seems_uncontended(op)).collect();
        let pick = |wanted| ops.iter().zip(&quiet).filter(move |(_, quiet)| **quiet == wanted);
        let batch: Vec<_> = pick(true).map(|(op, _)| op).collect();
        let singles: Vec<_> =
            pick(false).map(|(op, _)| self.carry_out(session, op, false)).collect();
        let (batch, singles) = join(self.together(session, &batch), join_all(singles)).await;
        let mut replies = [singles.into_iter(), batch.into_iter()];
        quiet.iter().filter_map(|&quiet| replies[usize::from(quiet)].next()).collect()
    }

    fn seems_uncontended(&self, op: &Op) -> bool {
        let ledger = self.ledger.lock();
        let created_its_queue = |entry: &OwnEntry| entry.progress.sequence == Some(0);
        !ledger.is_contended(&op.name)
            && (op.creates()
                || op.action == Action::Release
                    && ledger.entries.get(&op.grant).is_some_and(created_its_queue))
    }

    async fn together(&self, session: &Session, ops: &[&Op]) -> Vec<Reply> {
        match self.uncontended(session, ops).await {
            Ok(Some(replies)) => replies,
            Err(error) => vec![Reply::Failed(error); ops.len()],
            // The transaction is all or nothing, and names only its first obstacle.
            Ok(None) => {
                let singly = ops.iter().map(|op| self.carry_out(session, op, ops.len() > 1));
                join_all(singly.collect::<Vec<_>>()).await
            }
        }
    }

    /// Creates and deletes queues, each with its one entry, in one transaction. `None` means that
    /// someone else is in one of them, and nothing was done.
    async fn uncontended(&self, session: &Session, ops: &[&Op]) -> Result<Option<Vec<Reply>>> {
        for _ in 0..RACES {
            let issuer = *session.issuer.lock();
            let unlabelled = layout::encode_entry(issuer.offset, &self.holder);
            let mut write = session.client.new_multi_writer();
            let first = ops.iter().find(|op| op.creates());
            if first.is_some() {
                write.add_check_version(&session.layout.root, issuer.version).map_err(classify)?;
            }
            for op in ops {
                if op.creates() {
                    let (queue, stem) = (session.layout.queue(&op.name), self.stem(op).to_string());
                    let container = session.options(CreateMode::Container);
                    write.add_create(&queue, stem.as_bytes(), &container).map_err(classify)?;
                    let data = match op.label {
                        None => &unlabelled,
                        Some(_) => &self.data(op, issuer.offset),
                    };
                    self.add_entry(session, &mut write, op, data)?;
                } else {
                    session.add_delete_queue(&mut write, &op.name, self.node(op, 0))?;
                }
            }
            // Some servers omit a created node's zxid from the reply, but never a written one's.
            if let Some(op) = first {
                self.add_newest(session, &mut write, op)?;
            }
            match write.commit().await {
                Ok(results) => return self.note_results(ops, &results, issuer.offset).map(Some),
                Err(MultiWriteError::OperationFailed {
                    index: 0,
                    source: zk::Error::BadVersion | zk::Error::NoNode,
                }) if first.is_some() => drop(session.prepare().await?),
                Err(error) => match error.into() {
                    zk::Error::NodeExists | zk::Error::NotEmpty | zk::Error::NoNode => break,
                    error => return Err(classify(error)),
                },
            }
        }
        Ok(None)
    }

    fn note_results(
        &self,
        ops: &[&Op],
        results: &[MultiWriteResult],
        offset: i64,
    ) -> Result<Vec<Reply>> {
        let reply = |op: &&Op| match (op.creates(), results.last()) {
            (true, Some(MultiWriteResult::SetData { stat })) => {
                self.update(op, |entry| entry.progress.sequence = Some(0));
                Ok(self.grant(op, layout::number(stat.mzxid, offset)?))
            }
            (true, _) => Err(malformed()),
            (false, _) => Ok(self.forget(op, Reply::Absent)),
        };
        ops.iter().map(reply).collect()
    }

    fn data(&self, op: &Op, offset: i64) -> Vec<u8> {
        layout::encode_entry(offset, &self.holder.with_label(op.label.as_deref()))
    }

    fn add_entry(
        &self,
        on: &Session,
        write: &mut zk::MultiWriter,
        op: &Op,
        data: &[u8],
    ) -> Result<()> {
        let path = format!("{}/{}", on.layout.queue(&op.name), self.stem(op));
        write
            .add_create(&path, data, &on.options(CreateMode::EphemeralSequential))
            .map_err(classify)
    }

    fn add_newest(&self, on: &Session, write: &mut zk::MultiWriter, op: &Op) -> Result<()> {
        let (queue, stem) = (on.layout.queue(&op.name), self.stem(op).to_string());
        write.add_set_data(&queue, stem.as_bytes(), None).map_err(classify)
    }

    /// Carries out one op. `may_be_free` says whether to expect its name to have no queue.
    pub(super) async fn carry_out(&self, fallback: &Session, op: &Op, may_be_free: bool) -> Reply {
        // An entry's own session is the one that is sure to have seen its creation.
        let known = self.update(op, |entry| (entry.session.clone(), entry.progress.clone()));
        let (session, progress) = match &known {
            Some((session, progress)) => (&**session, progress.clone()),
            None => (fallback, Progress::default()),
        };
        let reply = match (op.action, progress.sequence) {
            (Action::Join, _) => self.join(session, op, may_be_free).await,
            (Action::Try, _) => self.try_take(session, op).await,
            (Action::Check, Some(sequence)) => self.advance(session, op, sequence, progress).await,
            (Action::Release, Some(sequence)) => {
                self.leave(session, op, sequence, progress.number.is_some()).await
            }
            (Action::Check | Action::Release, None) => {
                session.remove(&op.name, op.grant).await.map(|_| self.forget(op, Reply::Absent))
            }
        };
        reply.unwrap_or_else(Reply::Failed)
    }

    async fn create_queue(&self, session: &Session, op: &Op) -> Result<Option<Reply>> {
        let reply = self.uncontended(session, &[op]).await?.and_then(|mut replies| replies.pop());
        self.ledger.lock().set_contended(&op.name, reply.is_none());
        Ok(reply)
    }

    async fn try_take(&self, session: &Session, op: &Op) -> Result<Reply> {
        for _ in 0..RACES {
            if let Some(granted) = self.create_queue(session, op).await? {
                return Ok(granted);
            }
            // A holder that died leaves its queue behind, empty.
            if !session.tidy(&op.name).await? {
                break;
            }
        }
        Ok(self.forget(op, Reply::Absent))
    }

    async fn join(&self, session: &Session, op: &Op, may_be_free: bool) -> Result<Reply> {
        for race in 0..RACES {
            if (may_be_free || race > 0)
                && let Some(granted) = self.create_queue(session, op).await?
            {
                return Ok(granted);
            }
            if let Some(reply) = self.append(session, op).await? {
                return Ok(reply);
            }
        }
        Ok(self.forget(op, Reply::Again))
    }

    /// Adds an entry to a queue. `None` means that there is no queue.
    async fn append(&self, session: &Session, op: &Op) -> Result<Option<Reply>> {
        let data = self.data(op, session.issuer.lock().offset);
        let mut write = session.client.new_multi_writer();
        self.add_entry(session, &mut write, op, &data)?;
        self.add_newest(session, &mut write, op)?;
        let queue = session.layout.queue(&op.name);
        let (newest, results) = join(session.client.get_data(&queue), write.commit()).await;
        let Some(results) = found(results)? else { return Ok(None) };
        let [MultiWriteResult::Create { path, .. }, MultiWriteResult::SetData { stat }] = &*results
        else {
            return Err(malformed());
        };
        let (_, node) = session.layout.parse_entry(path).ok_or_else(malformed)?;
        self.update(op, |entry| entry.progress.sequence = Some(node.sequence));
        if !node.has_place() {
            return Err(Error::unavailable(format!(
                "the queue of {:?} has used all 2^31 of ZooKeeper's sequence numbers, and takes \
                 no one until it has emptied",
                op.name
            )));
        }
        self.ledger.lock().set_contended(&op.name, stat.num_children > 1);

        // A guess, since someone may have joined in between. If that node exists, it was right.
        let newest = newest.map(|(data, _)| data).unwrap_or_default();
        if let Some((stem, _)) = Stem::split(&String::from_utf8_lossy(&newest))
            && stat.num_children > 1
        {
            let ahead = Node { stem, sequence: node.sequence - 1 };
            if self.watch(session, op, Ahead::new(ahead, stat.num_children == 2)).await? {
                return Ok(Some(self.waiting()));
            }
        }
        self.advance(session, op, node.sequence, Progress::default()).await.map(Some)
    }

    /// Grants an entry if it is first in its queue, and otherwise watches the one ahead.
    async fn advance(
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
                    nodes.pop().map(|node| Ahead::new(node, nodes.is_empty()))
                }
            };
            let Some(ahead) = ahead else {
                let (data, stat) = session::data(root)?.ok_or_else(malformed)?;
                return self.confirm(on, op, &path, own, on.note_issuer(&data, stat)?.offset).await;
            };
            if self.watch(on, op, ahead.clone()).await? {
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

    /// Wakes the entry when the one ahead changes or goes. Returns whether that one still exists.
    async fn watch(&self, session: &Session, op: &Op, ahead: Arc<Ahead>) -> Result<bool> {
        let path = session.layout.entry(&op.name, ahead.node);
        // Unlike a watch on existence, this leaves nothing on the server if the node is gone.
        let Some((_, _, watcher)) = found(session.client.get_and_watch_data(&path).await)? else {
            return Ok(false);
        };
        let (notifier, grant, stop) = (self.notifier.clone(), op.grant, CancellationToken::new());
        self.update(op, |entry| {
            entry.progress.ahead = Some(ahead.clone());
            entry.watch = Some(stop.clone().drop_guard());
        });
        let changed = stop.run_until_cancelled_owned(async move {
            if watcher.changed().await.event_type == EventType::NodeDataChanged {
                ahead.leads.store(true, SeqCst);
            }
            notifier.wake(grant);
        });
        self.tasks.spawn(changed.map(drop));
        Ok(true)
    }

    async fn leave(&self, session: &Session, op: &Op, sequence: i32, held: bool) -> Result<Reply> {
        let path = session.layout.entry(&op.name, self.node(op, sequence));
        let mut write = session.client.new_multi_writer();
        if held {
            write.add_set_data(&path, &[], None).map_err(classify)?;
        }
        write.add_delete(&path, None).map_err(classify)?;
        // A session's requests are served in order, so the look at the queue follows the write.
        let (left, gone) = join(write.commit(), session.tidy(&op.name)).await;
        found(left)?;
        self.ledger.lock().set_contended(&op.name, !gone?);
        Ok(self.forget(op, Reply::Absent))
    }

    fn waiting(&self) -> Reply {
        Reply::Waiting { recheck: poll::with_sure_news(self.ttl) }
    }

    fn grant(&self, op: &Op, number: i64) -> Reply {
        self.update(op, |entry| {
            (entry.progress.number, entry.progress.ahead, entry.watch) = (Some(number), None, None);
        });
        Reply::Granted(number)
    }

    fn forget(&self, op: &Op, reply: Reply) -> Reply {
        self.ledger.lock().entries.remove(&op.grant);
        reply
    }

    fn update<T>(&self, op: &Op, change: impl FnOnce(&mut OwnEntry) -> T) -> Option<T> {
        self.ledger.lock().entries.get_mut(&op.grant).map(change)
    }
}
