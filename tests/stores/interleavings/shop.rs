//! Plays a plan, one step at a time, and records its history.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use fenced_store::Store;
use fenced_tests::history::{Entry, History, Ledger, Operation, Outcome};
use futures_util::{FutureExt, TryStreamExt, future::LocalBoxFuture};
use sqlx::Pool;
use tokio::{sync::mpsc, time::timeout};

use super::{
    buyer::{Buyer, End, Ready, Step},
    plan::{ITEMS, Order, Plan},
};
use crate::place::{Place, Sql, get, set};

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

pub struct Shop<DB: Sql> {
    pub guard: Guard,
    pub pool: Pool<DB>,
    pub store: Store<DB>,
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

impl<DB: Sql> Shop<DB> {
    pub async fn open(place: &Place<DB>, guard: Guard) -> Result<Self> {
        let sales = "CREATE TABLE sales (item VARCHAR(40), line BIGINT, buyer BIGINT, \
            amount BIGINT, token BIGINT, PRIMARY KEY (item, line))";
        place.link.execute(sales).await?;
        let pool = place.pool(8).await?;
        let store = Store::new(pool.clone()).await?.evict_after(Duration::from_millis(50));
        Ok(Self { guard, pool, store, ids: AtomicI64::new(0) })
    }

    pub fn next_id(&self) -> i64 {
        self.ids.fetch_add(1, Relaxed)
    }

    pub async fn play(&self, plan: &Plan) -> Result<(History, Vec<End>)> {
        let names = [(); ITEMS].map(|()| format!("item {}", self.next_id()));
        for name in &names {
            set::<DB>(&mut *self.pool.acquire().await?, name, plan.stock).await?;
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
        let names: Vec<_> = order.items.iter().map(|&item| names[item].clone()).collect();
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
        match (self.guard, DB::KIND.has_server()) {
            // The guard gets past an open transaction by itself.
            (Guard::Fenced, true) => false,
            (_, true) => step == Step::Write && other == Some(Step::Commit),
            (_, false) => is_open && step != Step::Lock,
        }
    }

    async fn ledger(&self, name: &str, opening: i64) -> Result<Ledger> {
        let mut connection = self.pool.acquire().await?;
        let closing = get::<DB>(&mut connection, name).await?;
        // A line is numbered while its item's row is locked, so this is the order of commits.
        let sql =
            format!("SELECT buyer, amount, token FROM sales WHERE item = '{name}' ORDER BY line");
        let entry =
            |row: Vec<i64>| Entry { operation: row[0].to_string(), amount: row[1], token: row[2] };
        let entries = DB::rows(&mut connection, &sql).map_ok(entry).try_collect().await?;
        Ok(Ledger { opening, closing, entries })
    }
}
