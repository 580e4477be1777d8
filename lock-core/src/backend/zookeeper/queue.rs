//! How entries join a queue and leave it.
//!
//! A free name has no queue. So whoever creates the queue holds the lock, and one transaction can
//! take and release any number of uncontended names. The rest go one by one, pipelined.

use futures_util::future::{join, join_all};
use zookeeper_client::{self as zk, CreateMode, MultiWriteError, MultiWriteResult};

use super::layout::{self, Node, Stem};
use super::lease::ZooKeeperLease;
use super::ledger::{Ahead, OwnEntry, Progress};
use super::session::{RACES, Session, malformed};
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
    /// nothing was done, and that they should go one by one: usually someone else is in a queue.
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
                    session.add_create(
                        &mut write,
                        &queue,
                        stem.as_bytes(),
                        CreateMode::Container,
                    )?;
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
                    // The releases among them must get through: they are what makes room.
                    zk::Error::QuotaExceeded if !ops.iter().all(|op| op.creates()) => break,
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
        on.add_create(write, &path, data, CreateMode::EphemeralSequential)
    }

    fn add_newest(&self, on: &Session, write: &mut zk::MultiWriter, op: &Op) -> Result<()> {
        let (queue, stem) = (on.layout.queue(&op.name), self.stem(op).to_string());
        write.add_set_data(&queue, stem.as_bytes(), None).map_err(classify)
    }

    /// Carries out one op. `may_be_free` says whether to expect its name to have no queue.
    pub(super) async fn carry_out(&self, fallback: &Session, op: &Op, may_be_free: bool) -> Reply {
        // An entry's own session is the one that is sure to have seen its creation.
        let known = self.update(op, |entry| (entry.session.clone(), entry.progress.settle()));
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
            let offset = session.watch_offset().await?;
            let (prospect, watch) =
                join(session.prospect(path, offset), session.watch_entry(&op.name, ahead)).await;
            if let Some(watch) = watch? {
                self.follow(op, Ahead::new(ahead, stat.num_children == 2, prospect?), watch);
                return Ok(Some(self.waiting()));
            }
        }
        self.advance(session, op, node.sequence, Progress::default()).await.map(Some)
    }

    async fn leave(&self, session: &Session, op: &Op, sequence: i32, held: bool) -> Result<Reply> {
        let path = session.layout.entry(&op.name, self.node(op, sequence));
        let mut write = session.client.new_multi_writer();
        if held {
            write.add_set_data(&path, &[], None).map_err(classify)?;
        }
        write.add_delete(&path, None).map_err(classify)?;
        // A session's requests are served in order, so the look at the queue follows the write.
        let (left, mut gone) = join(write.commit(), session.tidy(&op.name)).await;
        let mut left = left.map(drop).map_err(zk::Error::from);
        // Beyond a quota of bytes the server refuses even a write that shrinks a node. Without it,
        // the successor only has to list the queue.
        if left == Err(zk::Error::QuotaExceeded) {
            (left, gone) = join(session.client.delete(&path, None), session.tidy(&op.name)).await;
        }
        found(left)?;
        self.ledger.lock().set_contended(&op.name, !gone?);
        Ok(self.forget(op, Reply::Absent))
    }

    pub(super) fn waiting(&self) -> Reply {
        Reply::Waiting { recheck: poll::with_sure_news(self.ttl) }
    }

    pub(super) fn grant(&self, op: &Op, number: i64) -> Reply {
        self.update(op, |entry| {
            (entry.progress.number, entry.progress.ahead, entry.watch) = (Some(number), None, None);
        });
        Reply::Granted(number)
    }

    pub(super) fn forget(&self, op: &Op, reply: Reply) -> Reply {
        self.ledger.lock().entries.remove(&op.grant);
        reply
    }

    pub(super) fn update<T>(&self, op: &Op, change: impl FnOnce(&mut OwnEntry) -> T) -> Option<T> {
        self.ledger.lock().entries.get_mut(&op.grant).map(change)
    }
}
