//! The atomic steps.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use etcd_client::CompareOp::{Equal, Greater, Less};
use etcd_client::{Compare, DeleteOptions, GetOptions, Txn, TxnOp, TxnOpResponse};
use futures_util::future::try_join_all;
use lock_core::for_store::EtcdMember;
use lock_core::{Finding, Name, Namespace};

use super::keys::{self, DECOY, INCARNATION, ROOT};
use super::scan::Scan;
use super::wire::{Wire, Wires, look};
use super::{EtcdDb, restore};
use crate::buffered::{Atomic, Commit, Found, Record, Verdict, repeated, text};
use crate::storage::Move;
use crate::{Error, ErrorKind, Fence, Job, Result};

/// How many names go in a txn that has one operation for each, or two. By default etcd takes 128,
/// less one for each level of nesting.
const SINGLES: usize = 120;
const PAIRS: usize = SINGLES / 2;

/// Sorts after whatever can follow a prefix of a record.
const END: char = '~';

#[async_trait]
impl Atomic for Wires {
    type Database = EtcdDb;

    /// Each key's last value, or `None` to delete it. A txn may name a key once.
    type Buffer = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

    /// A commit makes two comparisons for each name, and one of the incarnation.
    const MAX_NAMES: usize = 63;

    async fn commit(&self, commit: Commit<'_>, writes: &mut Self::Buffer) -> Result<Verdict> {
        let wire = self.current().await?;
        match send(&wire, commit, writes).await {
            // The connection had closed, and nothing was sent.
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                send(&*self.current().await?, commit, writes).await
            }
            Err(error) if EtcdMember::is_full(&error) => at_quota(&wire, commit, error).await,
            verdict => verdict,
        }
    }

    async fn records(&self, namespace: &Namespace, names: &[Name]) -> Result<Vec<Record>> {
        let reads = names.chunks(SINGLES).map(|names| self.read(namespace, names, &[]));
        Ok(try_join_all(reads).await?.into_iter().flat_map(|found| found.0).collect())
    }

    async fn has_job(&self, job: &Job, names: &[Name]) -> Result<Found<bool>> {
        let read = [TxnOp::get(keys::job(job), None)];
        let (records, found) = self.read(job.namespace(), names, &read).await?;
        Ok((records, found.first().and_then(keys::value).is_some()))
    }

    async fn advance(&self, namespace: &Namespace, moves: &[Move]) -> Result<Vec<Fence>> {
        let some = |moves| repeated(move || advance(self, namespace, moves));
        let records = try_join_all(moves.chunks(PAIRS).map(some)).await?;
        Ok(records.into_iter().flatten().map(|record| record.fence).collect())
    }

    async fn highest(&self, namespace: &Namespace) -> Result<(Option<Name>, i64)> {
        let (mut scan, mut highest) = (Scan::new(self, namespace), (None, 0));
        while let Some((_, page)) = scan.next().await? {
            for record in page {
                let number = text::number(record.value())?;
                if number > highest.1 {
                    highest = (Some(scan.name(&record)?), number);
                }
            }
        }
        // Last, since it takes the place of what is pruned during the scan.
        let floor = self.get(keys::floor(namespace).as_bytes(), None).await?;
        let floor = keys::value(&floor).map_or(Ok(0), text::number)?;
        Ok(if floor >= highest.1 { (None, floor) } else { highest })
    }

    async fn is_used(&self, namespace: &Namespace) -> Result<bool> {
        let any = GetOptions::new().with_prefix().with_keys_only().with_limit(1);
        let fence = self.get(keys::fences(namespace).as_bytes(), Some(any)).await?;
        let floor = self.get(keys::floor(namespace).as_bytes(), None).await?;
        Ok(!(fence.kvs().is_empty() && floor.kvs().is_empty()))
    }

    async fn prune(&self, namespace: &Namespace, horizon: i64) -> Result<u64> {
        let (mut scan, mut pruned) = (Scan::new(self, namespace), 0);
        while let Some((_, page)) = scan.next().await? {
            let numbered = page.iter().map(|it| Ok((text::number(it.value())?, it.key())));
            let mut idle = numbered.collect::<Result<Vec<_>>>()?;
            idle.retain(|(number, _)| *number <= horizon);
            for idle in idle.chunks(SINGLES) {
                let removed = self.txn(removal(namespace, idle)).await?.op_responses();
                let held = |it: &&_| matches!(it, TxnOpResponse::Txn(it) if it.succeeded());
                pruned += removed.iter().skip(1).filter(held).count() as u64;
            }
        }
        Ok(pruned)
    }

    async fn erase(&self, namespace: &Namespace) -> Result<()> {
        let all = |prefix| {
            Txn::new().and_then([TxnOp::delete(prefix, Some(DeleteOptions::new().with_prefix()))])
        };
        let mut scan = Scan::new(self, namespace);
        while let Some((prefix, _)) = scan.next().await? {
            self.txn(all(prefix)).await?;
        }
        self.txn(all(keys::namespace(namespace))).await.map(drop)
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.get(INCARNATION.as_bytes(), None).await?;
        let wire = self.current().await?;
        let mut findings = self.cluster.check(ROOT, wire.revision.load(Relaxed)).await?;
        findings.push(match repeated(|| restore::status(&wire)).await? {
            Some(_) => Finding::ok("restore", "a restore from a snapshot ends every claim"),
            None => Finding::warning(
                "restore",
                "this user may not see the raft index, so it can miss a restore from a snapshot",
                "always restore with a new --initial-cluster-token",
            ),
        });
        Ok(findings)
    }
}

fn is_incarnation(here: &str) -> Compare {
    Compare::value(INCARNATION, Equal, format!("1 {here}"))
}

async fn send(
    wire: &Wire,
    commit: Commit<'_>,
    writes: &<Wires as Atomic>::Buffer,
) -> Result<Verdict> {
    let (namespace, here) = (commit.namespace(), wire.incarnation.lock().clone());
    let (mut holds, mut changes) = (vec![is_incarnation(&here)], Vec::new());
    for (token, commits) in commit.each() {
        let key = keys::fence(namespace, token.name());
        let prefix = |commits| format!("{}{here} ", text::head(Fence::of(token), commits));
        // Both are false of a missing key.
        holds.push(Compare::value(&*key, Greater, prefix(commits)));
        holds.push(Compare::value(&*key, Less, format!("{}{END}", prefix(commits))));
        changes.push(TxnOp::put(key, prefix(commits + 1) + &text::commit_id(commit.id), None));
    }
    for (job, number) in commit.jobs {
        changes.push(TxnOp::put(keys::job(job), text::numbered(*number), None));
    }
    changes.extend(writes.iter().map(|(key, value)| match value {
        Some(value) => TxnOp::put(&**key, &**value, None),
        None => TxnOp::delete(&**key, None),
    }));
    let reads: Vec<_> = look(namespace, commit.tokens.iter().map(|it| it.name())).collect();
    let reply = wire.txn(Txn::new().when(holds).and_then(changes).or_else(reads)).await?;
    match reply.succeeded() {
        true => Ok(Verdict::Applied),
        false => Ok(Verdict::Refused(wire.found(&reply, commit.tokens.len())?.0)),
    }
}

/// etcd applies the txn that takes it past its quota, and then answers as if it had refused. Either
/// way it has answered, so the record shows the commit's fate.
async fn at_quota(wire: &Wire, commit: Commit<'_>, full: Error) -> Result<Verdict> {
    let key = keys::fence(commit.namespace(), commit.tokens[0].name());
    let Ok(stored) = wire.get(key.as_bytes(), None).await else { return Err(full) };
    let here = wire.incarnation.lock().clone();
    let first = Commit { tokens: &commit.tokens[..1], ..commit };
    match text::records([keys::value(&stored)], None, &here).as_deref() {
        Ok([record]) if record.last_commit == commit.id => Ok(Verdict::Applied),
        Ok(records) if first.follows(records) => {
            Err(full.recast(ErrorKind::Unavailable, "nothing was written"))
        }
        _ => Err(full),
    }
}

async fn advance(wires: &Wires, namespace: &Namespace, moves: &[Move]) -> Result<Vec<Record>> {
    let wire = wires.current().await?;
    if wire.incarnation.lock().is_empty() {
        restore::inspect(&wire, None, true).await?;
    }
    let here = wire.incarnation.lock().clone();
    let reads = || look(namespace, moves.iter().map(|step| &step.name));
    let changes: Vec<_> =
        moves.iter().map(|it| step(namespace, it, &here)).chain(reads()).collect();
    // etcd holds a nested put to no quota, but does this one, although it is hardly ever made. A
    // revocation goes without, so that it can work on a full cluster.
    let decoy = moves.iter().any(|it| it.to.grant.is_some()).then(|| TxnOp::put(DECOY, "", None));
    let otherwise: Vec<_> = reads().chain(decoy).collect();
    let txn = Txn::new().when([is_incarnation(&here)]).and_then(changes).or_else(otherwise);
    let reply = wire.txn(txn).await?;
    let (records, _) = wire.found(&reply, moves.len())?;
    match reply.succeeded() {
        true => Ok(records),
        false => Err(Error::unavailable("the store's incarnation has changed")),
    }
}

/// [`Fence::admits`], in etcd's comparisons. A record of a newer format sorts above every number.
fn step(namespace: &Namespace, Move { name, to }: &Move, here: &str) -> TxnOp {
    let (key, mut above) = (keys::fence(namespace, name), text::numbered(to.number));
    if to.grant.is_none() {
        above.push(END);
    }
    let record = format!("{}{here} {}", text::head(*to, 0), text::commit_id(0));
    let put = || [TxnOp::put(&*key, &*record, None)];
    let replace = Txn::new().when([Compare::value(&*key, Less, above)]).and_then(put());
    let create = Txn::new().when([floor_is_at_least(namespace, to.number)]).or_else(put());
    let either = Txn::new().when([Compare::version(&*key, Equal, 0)]);
    TxnOp::txn(either.and_then([TxnOp::txn(create)]).or_else([TxnOp::txn(replace)]))
}

/// It is false while there is no floor.
fn floor_is_at_least(namespace: &Namespace, number: i64) -> Compare {
    Compare::value(keys::floor(namespace), Greater, text::numbered(number.max(1) - 1))
}

/// Raises the floor to the highest of `idle`, and removes each that has not risen above that since.
fn removal(namespace: &Namespace, idle: &[(i64, &[u8])]) -> Txn {
    let highest = idle.iter().map(|(number, _)| *number).max().unwrap_or_default();
    let floor = text::numbered(highest);
    let raise = Txn::new().when([floor_is_at_least(namespace, highest)]);
    let raise = raise.or_else([TxnOp::put(keys::floor(namespace), &*floor, None)]);
    let remove = |&(_, key): &(i64, &[u8])| {
        let is_covered = Compare::value(key, Less, format!("{floor}{END}"));
        Txn::new().when([is_covered]).and_then([TxnOp::delete(key, None)])
    };
    let all = [raise].into_iter().chain(idle.iter().map(remove));
    Txn::new().and_then(all.map(TxnOp::txn).collect::<Vec<_>>())
}
