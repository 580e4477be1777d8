//! Carries out a batch of ops as one transaction.

use std::collections::hash_map;

use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp, TxnOpResponse};

use super::error::malformed;
use super::keyspace::{as_read, revision};
use super::layout::{StoredEntry, Value, encode};
use super::shared::Shared;
use super::turns::{Waiter, Waiters};
use crate::Result;
use crate::backend::{Action, LeaseError, LeaseResult, Op, Reply, poll};

pub(super) async fn run(shared: &Shared, ops: &[Op]) -> LeaseResult<Vec<Reply>> {
    let mut flight = Flight { shared, answered: false };
    let keys: Vec<_> = ops.iter().map(|op| prepare(shared, op)).collect();
    let replies = match (ops, &keys[..]) {
        // A transaction costs the server more, and a release does not depend on the issuer.
        ([Op { action: Action::Release, .. }], [Some(key)]) => delete(shared, key).await?,
        _ => transact(shared, ops, &keys).await?,
    };
    let mut state = shared.state.lock();
    for (op, reply) in ops.iter().zip(&replies) {
        match reply {
            Reply::Granted(_) => state.keys.set_granted(&op.name, op.grant),
            Reply::Absent => state.keys.vacate(&op.name, op.grant),
            _ => {}
        }
        shared.announce(&mut state, &op.name);
    }
    flight.answered = true;
    Ok(replies)
}

async fn delete(shared: &Shared, key: &str) -> LeaseResult<Vec<Reply>> {
    let seen = shared.state.lock().revision;
    let deletion = shared.keyspace.connection.call(|client| {
        let mut kv = client.kv_client();
        async move { kv.delete(key, None).await }
    });
    note_revision(shared, seen, deletion.await?.header().ok_or_else(malformed)?.revision())?;
    Ok(vec![Reply::Absent])
}

/// `seen` is the highest revision known when the request was sent.
fn note_revision(shared: &Shared, seen: i64, revision: i64) -> LeaseResult<()> {
    if revision < seen {
        return Err(restored());
    }
    let mut state = shared.state.lock();
    state.revision = state.revision.max(revision);
    Ok(())
}

async fn transact(shared: &Shared, ops: &[Op], keys: &[Option<String>]) -> LeaseResult<Vec<Reply>> {
    let mut outcome = commit(shared, ops, keys).await?;
    let mut replies = Vec::with_capacity(ops.len());
    for (op, key) in ops.iter().zip(keys) {
        replies.push(match (op.action, key) {
            (Action::Join, Some(_)) => outcome.joined(op)?,
            (Action::Try, Some(_)) => outcome.tried()?,
            (Action::Check, Some(_)) => outcome.checked(op).await?,
            (Action::Release, Some(_)) => outcome.next().map(|_| Reply::Absent)?,
            // It landed after the client had given it up, so its key has to be looked for.
            (Action::Release, None) => {
                shared.keyspace.remove(&op.name, op.grant).await.map(|_| Reply::Absent)?
            }
            (_, None) => Reply::Absent,
        });
    }
    Ok(replies)
}

/// Retires an exchange's keys if it fails or is dropped, as it may yet land.
struct Flight<'a> {
    shared: &'a Shared,
    answered: bool,
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if !self.answered {
            self.shared.state.lock().keys.next_generation();
        }
    }
}

/// Returns the entry's key, unless the lease does not know it.
fn prepare(shared: &Shared, op @ Op { name, grant, .. }: &Op) -> Option<String> {
    let mut state = shared.state.lock();
    if op.creates() {
        state.keys.occupy(name, *grant);
    } else if let Some(waiters) = state.waiting.get_mut(name) {
        // The watch must not grant one number while a check settles on another.
        waiters.remove(*grant);
    }
    Some(shared.keyspace.layout.queue(name) + &state.keys.suffix(name, *grant)?)
}

/// Sends the ops on condition that the issuer is as last read, and again if it was not.
async fn commit<'a>(
    shared: &'a Shared,
    ops: &[Op],
    keys: &[Option<String>],
) -> LeaseResult<Outcome<'a>> {
    loop {
        let (issuer, seen) = {
            let state = shared.state.lock();
            (state.issuer.clone(), state.revision)
        };
        let mut requests = Vec::with_capacity(2 * ops.len());
        for (op, key) in ops.iter().zip(keys) {
            if let Some(key) = key {
                translate(shared, op, key, issuer.offset, &mut requests);
            }
        }
        if requests.is_empty() {
            // Any member may answer an empty transaction, and one that lags would look restored.
            let replies = Vec::new().into_iter();
            return Ok(Outcome { shared, revision: seen, offset: issuer.offset, replies });
        }
        let txn = Txn::new().when([issuer.unchanged]).and_then(requests);
        let reply = shared.keyspace.connection.txn(txn).await?;
        let revision = revision(&reply)?;
        note_revision(shared, seen, revision)?;
        if reply.succeeded() {
            let replies = reply.op_responses().into_iter();
            return Ok(Outcome { shared, revision, offset: issuer.offset, replies });
        }
        let (issuer, _) = shared.keyspace.issuer().await?;
        shared.state.lock().issuer = issuer;
    }
}

fn translate(shared: &Shared, op: &Op, key: &str, offset: i64, requests: &mut Vec<TxnOp>) {
    let queue = || shared.keyspace.layout.queue(&op.name);
    let read_queue = |options: GetOptions| TxnOp::get(queue(), Some(options.with_prefix()));
    let create = || {
        let holder = shared.terms.holder.with_label(op.label.as_deref());
        let value = encode(&Value::new(op.grant, offset, holder));
        TxnOp::put(key, value, Some(PutOptions::new().with_lease(shared.id).with_prev_key()))
    };
    match op.action {
        Action::Join => {
            requests.extend([create(), read_queue(GetOptions::new().with_count_only())])
        }
        Action::Try => {
            let empty = Compare::version(queue(), CompareOp::Equal, 0).with_prefix();
            requests.push(TxnOp::txn(Txn::new().when([empty]).and_then([create()])));
        }
        Action::Check => {
            requests
                .extend([TxnOp::get(key, None), read_queue(GetOptions::new().with_keys_only())]);
        }
        Action::Release => requests.push(TxnOp::delete(key, None)),
    }
}

/// A committed transaction, whose replies are read off in the order of [`translate`].
struct Outcome<'a> {
    shared: &'a Shared,
    revision: i64,
    offset: i64,
    replies: std::vec::IntoIter<TxnOpResponse>,
}

impl Outcome<'_> {
    fn next(&mut self) -> Result<TxnOpResponse> {
        self.replies.next().ok_or_else(malformed)
    }

    /// The number of each entry that the transaction created.
    fn number(&self) -> i64 {
        self.revision.saturating_add(self.offset)
    }

    fn joined(&mut self, op: &Op) -> LeaseResult<Reply> {
        match self.next()? {
            TxnOpResponse::Put(put) if put.prev_key().is_none() => {}
            TxnOpResponse::Put(_) => return Err(restored()),
            _ => return Err(malformed().into()),
        }
        let others = as_read(self.replies.next())?.count() - 1;
        Ok(match usize::try_from(others).map_err(|_| malformed())? {
            0 => Reply::Granted(self.number()),
            ahead => self.wait(op, self.revision, ahead, Some(self.number())),
        })
    }

    fn tried(&mut self) -> LeaseResult<Reply> {
        match self.next()? {
            TxnOpResponse::Txn(taken) if taken.succeeded() => Ok(Reply::Granted(self.number())),
            TxnOpResponse::Txn(_) => Ok(Reply::Absent),
            _ => Err(malformed().into()),
        }
    }

    async fn checked(&mut self, op: &Op) -> LeaseResult<Reply> {
        let (own, queue) = (as_read(self.replies.next())?, as_read(self.replies.next())?);
        let Some(stored) = own.kvs().first() else { return Ok(Reply::Absent) };
        let entry = self.shared.keyspace.layout.entry(stored)?;
        if entry.grant != op.grant {
            return Err(restored());
        }
        let ahead = queue.kvs().iter().filter(|key| key.create_revision() < entry.created).count();
        let current = entry.value.offset >= self.offset;
        if ahead > 0 {
            Ok(self.wait(op, entry.created, ahead, current.then(|| entry.number())))
        } else if current || self.shared.state.lock().keys.is_granted(&op.name, op.grant) {
            Ok(Reply::Granted(entry.number()))
        } else {
            self.renumber(entry).await
        }
    }

    /// Grants an entry that waited through a raise, once its key says which number it got.
    async fn renumber(&self, mut entry: StoredEntry) -> LeaseResult<Reply> {
        entry.value.offset = self.offset;
        let on_lease = PutOptions::new().with_lease(self.shared.id);
        let rewrite = Txn::new()
            .when([Compare::mod_revision(&*entry.key, CompareOp::Equal, entry.modified)])
            .and_then([TxnOp::put(&*entry.key, encode(&entry.value), Some(on_lease))]);
        let rewritten = self.shared.keyspace.connection.txn(rewrite).await?.succeeded();
        Ok(if rewritten { Reply::Granted(entry.number()) } else { Reply::Again })
    }

    fn wait(&self, op: &Op, created: i64, ahead: usize, number: Option<i64>) -> Reply {
        let mut state = self.shared.state.lock();
        let waiters = match state.waiting.entry(op.name.clone()) {
            hash_map::Entry::Occupied(waiters) => waiters.into_mut(),
            hash_map::Entry::Vacant(waiters) => {
                self.shared.newly_waiting.notify_one();
                waiters.insert(Waiters::default())
            }
        };
        let (grant, as_of) = (op.grant, self.revision);
        waiters.add(Waiter { grant, created, as_of, ahead: Some(ahead), number });
        let places = u32::try_from(ahead).unwrap_or(u32::MAX);
        Reply::Waiting { recheck: poll::with_news_and_costly_checks(self.shared.ttl, places) }
    }
}

/// A snapshot can bring a lease back with keys that its client has long since released.
fn restored() -> LeaseError {
    LeaseError::gone("etcd has gone back in time, as after a restore or a wipe")
}
