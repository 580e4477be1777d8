//! One buyer: it reads the stock, decides, and writes the new stock in a second transaction.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::Result;
use fenced_conformance::stores::{Fixture, token};
use fenced_store::{Claim, Database, Error, ErrorKind, Transaction};
use tokio::sync::{mpsc, oneshot};

use super::{
    plan::Order,
    shop::{Guard, Shop, record_sale, shared_token},
};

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

pub struct Buyer<'a, F: Fixture> {
    pub shop: &'a Shop<F>,
    pub id: i64,
    pub order: &'a Order,
    /// The keys and lock names of its items.
    pub names: Vec<String>,
    pub issuer: &'a AtomicI64,
    pub ready: mpsc::UnboundedSender<Ready>,
    pub step: Step,
}

impl<F: Fixture> Buyer<'_, F> {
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

    async fn begin<'c>(
        &self,
        claim: &'c mut Claim<F::Database>,
    ) -> Result<Transaction<'c, F::Database>, Error> {
        match self.order.isolation {
            Some(level) => claim.begin_with(level).await,
            None => claim.begin().await,
        }
    }

    async fn attempt(&mut self) -> Result<End> {
        self.wait_for(Step::Lock).await?;
        let number = self.issuer.fetch_add(self.order.stride, Relaxed) + self.order.stride;
        let tokens = self.names.iter().map(|name| match self.shop.guard {
            Guard::Fenced => token(name, number),
            Guard::Off | Guard::WriteOnly => shared_token(name),
        });
        let tokens = tokens.collect::<Result<Vec<_>>>()?;

        self.wait_for(Step::Claim).await?;
        let mut claim = self.shop.store.claim(tokens).await?;

        self.wait_for(Step::Read).await?;
        let (mut tx, mut stock) = (self.begin(&mut claim).await?, Vec::new());
        for name in &self.names {
            stock.push(F::read(&mut tx, name).await?);
        }
        tx.rollback().await?;
        if stock.iter().any(|stock| stock + self.order.amount < 0) {
            return Ok(End::SoldOut);
        }

        self.wait_for(Step::Begin).await?;
        let mut tx = self.begin(&mut claim).await?;

        self.wait_for(Step::Write).await?;
        match self.write(&mut tx, &stock, number).await {
            Ok(()) => {}
            // It has been evicted. It presses on regardless, and the commit must say so.
            Err(error) if error.kind() == ErrorKind::Unavailable => {}
            Err(error) => {
                tx.rollback().await?;
                return Err(error.into());
            }
        }

        self.wait_for(Step::Commit).await?;
        if self.order.rolls_back {
            // Only an evicted transaction fails to roll back, and it is gone either way.
            let _ = tx.rollback().await;
            return Ok(End::RolledBack);
        }
        tx.commit().await?;
        Ok(End::Sold)
    }

    async fn write(
        &self,
        tx: &mut <F::Database as Database>::Connection,
        stock: &[i64],
        number: i64,
    ) -> Result<(), Error> {
        let (id, amount) = (self.id, self.order.amount);
        for (name, stock) in self.names.iter().zip(stock) {
            // The textbook rule. The schedule runs one writer of an item at a time, so it is atomic.
            if self.shop.guard == Guard::WriteOnly {
                let fence = format!("{name}fence");
                if F::read(tx, &fence).await? > number {
                    return Err(Error::new(ErrorKind::Stale, "a higher token has written"));
                }
                F::write(tx, &fence, number).await?;
            }
            F::write(tx, name, stock + amount).await?;
            record_sale::<F>(tx, name, [id, amount, number]).await?;
        }
        Ok(())
    }
}
