//! Plays a plan, one step at a time, and records its history.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use fenced_conformance::stores::{Fixture, token};
use fenced_store::{Database, Error, Name, Namespace, Store, Token};
use fenced_tests::history::{Entry, History, Ledger, Operation, Outcome};
use futures_util::{FutureExt, future::LocalBoxFuture};
use tokio::{sync::mpsc, time::timeout};

use super::{
    buyer::{Buyer, End, Ready, Step},
    plan::{ITEMS, Order, Plan},
};

const STEP_LIMIT: Duration = Duration::from_secs(15);

/// A restock that comes last, with a token above all the others, and must get through.
const PROBE: Order =
    Order { items: &[0, 1], amount: 1, stride: 100, isolation: None, rolls_back: false };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    Fenced,
    /// A write needs a token no lower than the last write's. Reads are not checked.
    WriteOnly,
    Off,
}

/// The token that every buyer has in the two controls, so that no fence ever stops one.
pub fn shared_token(name: &str) -> Result<Token> {
    Ok(Token::new(Namespace::default(), Name::new(name)?, 1, 1.into())?)
}

pub struct Shop<F: Fixture> {
    pub guard: Guard,
    pub store: Store<F::Database>,
    /// Whether a claim gets past an open transaction.
    pub overtakes: bool,
    ids: AtomicI64,
}

/// A buyer, stopped before one of its steps.
struct Paused<'a> {
    operation: Operation,
    buying: LocalBoxFuture<'a, Result<End>>,
    steps: mpsc::UnboundedReceiver<Ready>,
    next: Option<Ready>,
    end: Option<End>,
}

impl Paused<'_> {
    fn step(&self) -> Option<Step> {
        self.next.as_ref().map(|(step, _)| *step)
    }

    async fn advance(&mut self) -> Result<()> {
        let step = self.step();
        if let Some((_, go)) = self.next.take() {
            let _ = go.send(());
        }
        tokio::select! {
            biased;
            end = timeout(STEP_LIMIT, &mut self.buying) => {
                self.end = Some(end.with_context(|| format!("{step:?} is stuck"))??);
            }
            Some(next) = self.steps.recv() => self.next = Some(next),
        }
        Ok(())
    }
}

impl<F: Fixture> Shop<F> {
    pub fn new(store: Store<F::Database>, guard: Guard, overtakes: bool) -> Self {
        let store = store.evict_after(Duration::from_millis(50));
        Self { guard, store, overtakes, ids: AtomicI64::new(0) }
    }

    fn next_id(&self) -> i64 {
        self.ids.fetch_add(1, Relaxed)
    }

    pub async fn play(&self, plan: &Plan) -> Result<(History, Vec<End>)> {
        let names = [(); ITEMS].map(|()| format!("item{}", self.next_id()));
        for name in &names {
            let mut claim = self.store.claim(shared_token(name)?).await?;
            let mut tx = claim.begin().await?;
            F::write(&mut tx, name, plan.stock).await?;
            tx.commit().await?;
        }
        let issuer = AtomicI64::new(100);
        let mut buyers = Vec::new();
        for order in &plan.orders {
            buyers.push(self.admit(order, &names, &issuer).await?);
        }

        let count = buyers.len();
        for &(index, steps) in &plan.turns {
            self.take_turn(&mut buyers, index % count, steps).await?;
        }
        while buyers.iter().any(|buyer| buyer.end.is_none()) {
            for index in 0..count {
                self.take_turn(&mut buyers, index, plan.pace).await?;
            }
        }
        buyers.push(self.admit(&PROBE, &names, &issuer).await?);
        self.take_turn(&mut buyers, count, usize::MAX).await?;

        let (mut history, ends) = (History::default(), buyers.iter().flat_map(|b| b.end).collect());
        for (index, Paused { mut operation, end, .. }) in buyers.into_iter().enumerate() {
            if end == Some(End::Sold) {
                operation.outcome = Outcome::Acknowledged;
            }
            operation.probe = index == count;
            history.operations.push(operation);
        }
        for name in names {
            history.ledgers.insert(name.clone(), self.ledger(&name, plan.stock).await?);
        }
        Ok((history, ends))
    }

    async fn admit<'a>(
        &'a self,
        order: &'a Order,
        names: &[String],
        issuer: &'a AtomicI64,
    ) -> Result<Paused<'a>> {
        let items = order.items.iter().take(F::MAX_NAMES);
        let names: Vec<_> = items.map(|&item| names[item].clone()).collect();
        let (id, (ready, steps)) = (self.next_id(), mpsc::unbounded_channel());
        let operation = Operation {
            id: id.to_string(),
            effects: names.iter().map(|name| (name.clone(), order.amount)).collect(),
            outcome: Outcome::Refused,
            probe: false,
        };
        let buyer = Buyer { shop: self, id, order, names, issuer, ready, step: Step::Lock };
        let buying = buyer.buy().boxed_local();
        let mut paused = Paused { operation, buying, steps, next: None, end: None };
        paused.advance().await?;
        Ok(paused)
    }

    async fn take_turn(&self, buyers: &mut [Paused<'_>], index: usize, steps: usize) -> Result<()> {
        for _ in 0..steps {
            let Some(step) = buyers[index].step() else { break };
            let mut others = buyers.iter().enumerate().filter(|(other, _)| *other != index);
            if others.any(|(_, other)| self.blocks(other.step(), step)) {
                break;
            }
            buyers[index].advance().await?;
        }
        Ok(())
    }

    /// Whether `step` would only wait for a buyer that is stopped before `other`.
    fn blocks(&self, other: Option<Step>, step: Step) -> bool {
        let is_open = matches!(other, Some(Step::Write | Step::Commit));
        is_open && step != Step::Lock && !(self.guard == Guard::Fenced && self.overtakes)
    }

    async fn ledger(&self, name: &str, opening: i64) -> Result<Ledger> {
        let mut claim = self.store.claim(token(name, i64::MAX)?).await?;
        let (mut read, mut entries) = (claim.read().await?, Vec::new());
        for line in 0..F::read(&mut read, &format!("{name}lines")).await? {
            let sale = F::read(&mut read, &format!("{name}line{line}")).await?;
            let [buyer, amount, token] = [sale >> 32, (sale >> 16 & 0xffff) - 1, sale & 0xffff];
            entries.push(Entry { operation: buyer.to_string(), amount, token });
        }
        Ok(Ledger { opening, closing: F::read(&mut read, name).await?, entries })
    }
}

/// Appends to an item's ledger, which is thus in the order of commits. A sale is one integer.
pub async fn record_sale<F: Fixture>(
    tx: &mut <F::Database as Database>::Connection,
    name: &str,
    [buyer, amount, token]: [i64; 3],
) -> Result<(), Error> {
    let line = F::read(tx, &format!("{name}lines")).await?;
    F::write(tx, &format!("{name}lines"), line + 1).await?;
    F::write(tx, &format!("{name}line{line}"), buyer << 32 | (amount + 1) << 16 | token).await
}
