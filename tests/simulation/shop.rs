//! The application: read, decide, and write in a transaction. It is correct only as long as
//! no one else writes in between.

use std::collections::BTreeMap;
use std::time::Duration;

use fenced_store::{Claim, ErrorKind, Handler, MemoryDb, Result, Transaction};
use fenced_tests::history::Entry;

use crate::link::Link;
use crate::observer::Seen;
use crate::schedule::Step;

/// A sale or a transfer. It is refused if it would take a quantity below zero.
#[derive(Clone)]
pub struct Order {
    pub id: String,
    pub effects: BTreeMap<String, i64>,
    pub think: Duration,
    /// Whether to look for an earlier commit of it. Without that, a second run would show.
    pub idempotent: bool,
}

#[derive(Clone)]
pub struct Shop(pub Link);

impl Shop {
    /// Returns whether the order was accepted.
    pub async fn serve(&self, claim: &mut Claim<MemoryDb>, order: &Order) -> Result<bool> {
        let (tx, accepted) = self.handle(claim, std::slice::from_ref(order)).await?;
        if accepted[0] {
            tx.commit().await?
        } else {
            tx.rollback().await?
        }
        Ok(accepted[0])
    }
}

impl Handler<MemoryDb> for Shop {
    type Request = Order;
    type Reply = bool;

    async fn handle<'c>(
        &self,
        claim: &'c mut Claim<MemoryDb>,
        orders: &[Order],
    ) -> Result<(Transaction<'c, MemoryDb>, Vec<bool>)> {
        let Self(link @ Link { world, .. }) = self;
        let tokens = claim.tokens().to_vec();
        if orders.len() > 1 {
            world.saw(Seen::SharedBatch);
        }

        let read = claim.read().await?;
        let mut quantities: Vec<_> =
            tokens.iter().map(|token| read.get(token.name()).unwrap_or_default()).collect();
        let done: Vec<_> =
            orders.iter().map(|order| order.idempotent && read.get(&order.id).is_some()).collect();
        drop(read);

        link.pass(Step::Decide).await;
        tokio::time::sleep(orders[0].think).await;

        let mut write = claim.begin().await.inspect_err(|error| {
            if error.kind() == ErrorKind::Stale {
                world.observer.lock().write_rejected(&tokens);
            }
        })?;
        let mut accepted = Vec::new();
        for (order, done) in orders.iter().zip(done) {
            // Effects and tokens are both in order of name.
            let amounts = || order.effects.values().copied();
            let affordable = quantities.iter().zip(amounts()).all(|(has, adds)| has + adds >= 0);
            accepted.push(done || affordable);
            if done || !affordable {
                world.saw(if done { Seen::UnknownSettled } else { Seen::SoldOut });
                continue;
            }
            write.set(&order.id, 1);
            for ((token, quantity), amount) in tokens.iter().zip(&mut quantities).zip(amounts()) {
                *quantity += amount;
                write.set(token.name().as_str(), *quantity);
                let entry = Entry { operation: order.id.clone(), amount, token: token.number() };
                write.set(world.observer.lock().writing(token.name(), entry), 1);
            }
        }
        link.pass(Step::Write).await;
        Ok((write, accepted))
    }
}
