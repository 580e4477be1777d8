//! One buyer: it reads the stock, decides, and writes the new stock in a second transaction.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::Result;
use fenced_conformance::stores::token;
use fenced_store::{Claim, Error, ErrorKind, Transaction};
use tokio::sync::{mpsc, oneshot};

use super::{
    plan::Order,
    shop::{Guard, Shop},
};
use crate::place::{Connection, Sql, get, run, set};

/// What a buyer does, in this order. Any other buyer can act between two steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Its lock is granted. The lease of any earlier holder has expired, unknown to that holder.
    Lock,
    Claim,
    Read,
    Begin,
    Write,
    Commit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Sold,
    SoldOut,
    RolledBack,
    Rejected(Step),
    /// The database gave up on it, and said that nothing was written.
    Conflict,
}

/// A step that a buyer is ready for, and the way to let it go ahead.
pub type Ready = (Step, oneshot::Sender<()>);

pub struct Buyer<'a, DB: Sql> {
    pub shop: &'a Shop<DB>,
    pub id: i64,
    pub order: &'a Order,
    /// The keys and lock names of its items.
    pub names: Vec<String>,
    pub issuer: &'a AtomicI64,
    pub ready: mpsc::UnboundedSender<Ready>,
    pub step: Step,
}

enum Tx<'c, DB: Sql> {
    Guarded(Transaction<'c, DB>),
    Plain(sqlx::Transaction<'static, DB>),
}

impl<DB: Sql> Tx<'_, DB> {
    fn connection(&mut self) -> &mut Connection<DB> {
        match self {
            Self::Guarded(tx) => tx,
            Self::Plain(tx) => tx,
        }
    }

    async fn end(self, commit: bool) -> Result<(), Error> {
        match (self, commit) {
            (Self::Guarded(tx), true) => tx.commit().await,
            (Self::Guarded(tx), false) => tx.rollback().await,
            (Self::Plain(tx), true) => Ok(tx.commit().await?),
            (Self::Plain(tx), false) => Ok(tx.rollback().await?),
        }
    }
}

impl<DB: Sql> Buyer<'_, DB> {
    pub async fn buy(mut self) -> Result<End> {
        self.attempt().await.or_else(|error| match error.downcast_ref().map(Error::kind) {
            Some(ErrorKind::Stale) => Ok(End::Rejected(self.step)),
            Some(ErrorKind::Conflict) => Ok(End::Conflict),
            _ => Err(error.context(format!("at {:?}", self.step))),
        })
    }

    async fn wait_for(&mut self, step: Step) -> Result<()> {
        let (go, turn) = oneshot::channel();
        self.step = step;
        self.ready.send((step, go))?;
        Ok(turn.await?)
    }

    async fn begin<'c>(&self, claim: &'c mut Option<Claim<DB>>) -> Result<Tx<'c, DB>> {
        Ok(match (claim, self.order.isolation) {
            (Some(claim), Some(level)) => Tx::Guarded(claim.begin_with(level).await?),
            (Some(claim), None) => Tx::Guarded(claim.begin().await?),
            (None, _) => Tx::Plain(self.shop.pool.begin().await?),
        })
    }

    async fn attempt(&mut self) -> Result<End> {
        self.wait_for(Step::Lock).await?;
        let number = self.issuer.fetch_add(self.order.stride, Relaxed) + self.order.stride;
        let tokens = self.names.iter().map(|name| token(name, number));
        let tokens = tokens.collect::<Result<Vec<_>>>()?;

        self.wait_for(Step::Claim).await?;
        let mut claim = match self.shop.guard {
            Guard::Fenced => Some(self.shop.store.claim(tokens).await?),
            Guard::Off | Guard::WriteOnly => None,
        };

        self.wait_for(Step::Read).await?;
        let (mut tx, mut stock) = (self.begin(&mut claim).await?, Vec::new());
        for name in &self.names {
            stock.push(get::<DB>(tx.connection(), name).await?);
        }
        tx.end(false).await?;
        if stock.iter().any(|stock| stock + self.order.amount < 0) {
            return Ok(End::SoldOut);
        }

        self.wait_for(Step::Begin).await?;
        let mut tx = self.begin(&mut claim).await?;

        self.wait_for(Step::Write).await?;
        match self.write(tx.connection(), &stock, number).await {
            Ok(()) => {}
            // It has been evicted. It presses on regardless, and the commit must say so.
            Err(error) if error.kind() == ErrorKind::Unavailable => {}
            Err(error) => {
                tx.end(false).await?;
                return Err(error.into());
            }
        }

        self.wait_for(Step::Commit).await?;
        if self.order.rolls_back {
            // Only an evicted transaction fails to roll back, and it is gone either way.
            let _ = tx.end(false).await;
            return Ok(End::RolledBack);
        }
        tx.end(true).await?;
        Ok(End::Sold)
    }

    async fn write(
        &self,
        tx: &mut Connection<DB>,
        stock: &[i64],
        number: i64,
    ) -> Result<(), Error> {
        let (id, amount) = (self.id, self.order.amount);
        for (name, stock) in self.names.iter().zip(stock) {
            // The textbook rule. The schedule runs one writer of an item at a time, so it is atomic.
            if self.shop.guard == Guard::WriteOnly {
                let fence = format!("fence of {name}");
                if get::<DB>(tx, &fence).await? > number {
                    return Err(Error::new(ErrorKind::Stale, "a higher token has written"));
                }
                set::<DB>(tx, &fence, number).await?;
            }
            set::<DB>(tx, name, stock + amount).await?;
            let sale = format!("'{name}', {}, {id}, {amount}, {number}", self.shop.next_id());
            run::<DB>(tx, &format!("INSERT INTO sales VALUES ({sale})")).await?;
        }
        Ok(())
    }
}
