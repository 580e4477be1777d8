//! Two guards that are broken on purpose, to show what the real one prevents.
//!
//! They stand in for the store's fences, so the locks, the batcher and the rules above them are
//! the same code under every guard. In both, a claim succeeds and records nothing. A third
//! control, the unguarded read, keeps the real store and is one branch in the handler.

use std::sync::Arc;

use async_trait::async_trait;
use fenced_store::storage::{Move, Open, Storage};
use fenced_store::{Error, ErrorKind, Fence, Isolation, Result, Store, Token};
use lock_core::{Finding, Name, Namespace};

use crate::Guard;
use crate::tables::{Connection, Dialect, Tables};

/// The store that applies `guard`.
pub(crate) async fn store<DB: Dialect>(guard: Guard, tables: &Tables<DB>) -> Result<Store<DB>> {
    if matches!(guard, Guard::Fenced | Guard::UnguardedRead) {
        return Store::new(tables.pool().clone()).await;
    }
    let control = Control { tables: tables.clone(), checks_writes: guard == Guard::WriteOnly };
    Store::new(Arc::new(control) as Arc<dyn Storage<DB>>).await
}

struct Control<DB: Dialect> {
    tables: Tables<DB>,
    checks_writes: bool,
}

#[async_trait]
impl<DB: Dialect> Storage<DB> for Control<DB> {
    async fn advance(&self, _: &Namespace, moves: &[Move], _: bool) -> Result<Vec<Fence>> {
        Ok(moves.iter().map(|step| step.to).collect())
    }

    async fn begin(
        &self,
        tokens: &[Token],
        _: Option<Isolation>,
    ) -> Result<Option<Box<dyn Open<DB>>>> {
        Ok(Some(Box::new(Plain {
            tx: self.tables.pool().begin_with(DB::BEGIN).await?,
            tables: self.tables.clone(),
            checked: if self.checks_writes { tokens.to_vec() } else { Vec::new() },
        })))
    }

    async fn evict(&self, _: &Namespace, _: &Move) -> Result<bool> {
        Ok(false)
    }

    async fn fences(&self, _: &Namespace, _: &[Name]) -> Result<Vec<Fence>> {
        Err(Error::invalid("this guard keeps no fences"))
    }

    async fn highest(&self, _: &Namespace) -> Result<(Option<Name>, i64)> {
        Ok((None, 0))
    }

    async fn prune(&self, _: &Namespace, _: i64) -> Result<u64> {
        Ok(0)
    }

    async fn erase(&self, _: &Namespace) -> Result<()> {
        Ok(())
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        Ok(vec![Finding::problem("guard", "updates can be lost", "use the fenced guard")])
    }
}

/// An ordinary transaction.
struct Plain<DB: Dialect> {
    tx: sqlx::Transaction<'static, DB>,
    tables: Tables<DB>,
    /// The tokens that must be no lower than any that has written before.
    checked: Vec<Token>,
}

#[async_trait]
impl<DB: Dialect> Open<DB> for Plain<DB> {
    fn connection(&self) -> &Connection<DB> {
        &self.tx
    }

    fn connection_mut(&mut self) -> &mut Connection<DB> {
        &mut self.tx
    }

    /// The check is atomic with the write, and is still not enough: a successor that has only read
    /// leaves no mark, so the stale holder's write passes, and then the successor's does too.
    async fn commit(self: Box<Self>) -> Result<()> {
        let Self { mut tx, tables, checked } = *self;
        for token in &checked {
            let highest = tables.raise_mark(&mut tx, token).await?;
            if highest > token.number() {
                metrics::counter!("inventory_stale_writes_total").increment(1);
                let message = format!("token {} is stale: {highest} has written", token.number());
                return Err(Error::new(ErrorKind::Stale, message));
            }
        }
        let unknown = |error| Error::wrap(ErrorKind::OutcomeUnknown, error);
        tx.commit().await.map_err(unknown)
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        Ok(self.tx.rollback().await?)
    }
}
