//! Tells which grants have a waiter behind them: from the watch if it can, and else by counting.

use etcd_client::{GetOptions, Txn, TxnOp};
use futures_util::future::try_join_all;

use super::interest::FEW;
use super::keyspace::{MAX_TXN_OPS, as_read, revision};
use super::shared::Shared;
use crate::backend::LeaseResult;
use crate::{GrantId, Name};

pub(super) async fn run(shared: &Shared, held: &[(Name, GrantId)]) -> LeaseResult<Vec<GrantId>> {
    let (mut wanted, mut unknown) = (Vec::new(), Vec::new());
    {
        let mut state = shared.state.lock();
        for (name, _) in held.iter().take(FEW + 1) {
            shared.note_interest(&mut state, name, false);
        }
        for entry @ (name, grant) in held {
            let last_at = state.keys.last_at(name, *grant);
            match last_at.and_then(|revision| state.mirror.has_key_born_after(name, revision)) {
                Some(true) => wanted.push(*grant),
                Some(false) => {}
                None => unknown.push(entry),
            }
        }
    }
    // Side by side and not nested: etcd 3.4 logs a nested transaction as a write.
    let counts = unknown.chunks(MAX_TXN_OPS).map(|held| count(shared, held));
    wanted.extend(try_join_all(counts).await?.into_iter().flatten());
    Ok(wanted)
}

async fn count(shared: &Shared, held: &[&(Name, GrantId)]) -> LeaseResult<Vec<GrantId>> {
    let reads = held.iter().map(|(name, _)| {
        let options = GetOptions::new().with_prefix().with_count_only();
        TxnOp::get(shared.keyspace.layout.queue(name), Some(options))
    });
    let txn = Txn::new().and_then(reads.collect::<Vec<_>>());
    let reply = shared.keyspace.connection.txn(txn).await?;
    let (revision, mut counts) = (revision(&reply)?, reply.op_responses().into_iter());
    let mut state = shared.state.lock();
    let mut wanted = Vec::new();
    for (name, grant) in held {
        if as_read(counts.next())?.count() > 1 {
            wanted.push(*grant);
        } else {
            // A watch that began by this revision can answer from now on.
            state.keys.set_granted(name, *grant, revision);
        }
    }
    Ok(wanted)
}
