//! The application: read, decide, and write in a transaction. It is correct only as long as
//! no one else writes in between.

use std::collections::BTreeMap;
use std::time::Duration;

use fenced_store::{Claim, Error, ErrorKind, Handler, MemoryDb, Result, Transaction};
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
pub struct Shop<const MIXED: bool = false>(pub Link);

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

impl<const MIXED: bool> Handler<MemoryDb> for Shop<MIXED> {
    type Request = Order;
    type Reply = bool;

    const MIXED: bool = MIXED;

    async fn handle<'c>(
        &self,
        claim: &'c mut Claim<MemoryDb>,
        orders: &[Order],
    ) -> Result<(Transaction<'c, MemoryDb>, Vec<bool>)> {
        let Self(link @ Link { world, .. }) = self;
        let tokens = claim.tokens().to_vec();
        world.observer.lock().handling(&tokens);
        if orders.len() > 1 {
            world.saw(Seen::SharedBatch);
        }
        if orders.iter().any(|order| order.effects.len() < tokens.len()) {
            assert!(MIXED, "a handler got names that it had not asked for");
            world.saw(Seen::MixedBatch);
        }
        let note_stale = |error: &Error| {
            let is_good = |order: &Order| {
                !error.stale_names().iter().any(|name| order.effects.contains_key(name.as_str()))
            };
            if error.stale_names().len() == 1 && orders.iter().any(is_good) {
                world.saw(Seen::OneStaleAmongGood);
            }
        };

        let read = claim.read().await.inspect_err(note_stale)?;
        let mut quantities: BTreeMap<_, _> = (tokens.iter())
            .map(|token| {
                (token.name().as_str(), (token, read.get(token.name()).unwrap_or_default()))
            })
            .collect();
        let done: Vec<_> =
            orders.iter().map(|order| order.idempotent && read.get(&order.id).is_some()).collect();
        drop(read);

        link.pass(Step::Decide).await;
        tokio::time::sleep(orders[0].think).await;

        let mut write = claim.begin().await.inspect_err(|error| {
            note_stale(error);
            if error.kind() == ErrorKind::Stale {
                world.observer.lock().write_rejected(&tokens);
            }
        })?;
        let mut accepted = Vec::new();
        for (order, done) in orders.iter().zip(done) {
            let affordable =
                order.effects.iter().all(|(name, adds)| quantities[&**name].1 + adds >= 0);
            accepted.push(done || affordable);
            if done || !affordable {
                world.saw(if done { Seen::UnknownSettled } else { Seen::SoldOut });
                continue;
            }
            write.set(&order.id, 1);
            for (name, &amount) in &order.effects {
                let (token, quantity) = quantities.get_mut(&**name).expect("it was read");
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
