//! Ending a name's grants, and shutting their holders out of every store.

use std::collections::BTreeMap;

use lock_core::{Name, Role};

use super::Admin;
use crate::storage::Move;
use crate::{AnyDb, Database, Result, Store, Token};

impl<DB: Database> Admin<'_, DB> {
    /// Ends the current grants of `name`, be it a lock, a semaphore or a read-write lock, and makes
    /// sure that no holder so far can write once this returns. That includes one whose lease has
    /// lapsed with no successor. Returns the first grant's token, or `None` if there was none.
    ///
    /// If it fails or is cancelled, a grant may have ended without being revoked: call it again.
    pub async fn break_lock(self, name: impl AsRef<str>) -> Result<Option<Token>> {
        Ok(self.break_across(name, &[]).await?.into_iter().next())
    }

    /// Like [`break_lock`](Self::break_lock), for holders that write to `others` too. Returns the
    /// tokens of all the grants that it ended.
    ///
    /// Breaking once for each store would end the successors' grants as well. This ends nothing
    /// unless every store answers, and after that a store that fails holds up no other.
    pub async fn break_across(
        self,
        name: impl AsRef<str>,
        others: &[Store<AnyDb>],
    ) -> Result<Vec<Token>> {
        let (locks, namespace) = (self.locks.admin(), self.locks.namespace());
        let (name, own) = (Name::new(name.as_ref())?, self.store.clone().into_any());
        let stores: Vec<_> = [&own].into_iter().chain(others).collect();

        // Both are read first, so that neither can be of a later grant than the one that is ended.
        let mut fence = 0;
        for store in &stores {
            fence = fence.max(store.admin().fence(namespace, &name).await?.number);
        }
        // A full server may refuse this, which matters only if no one holds the lock.
        let issued = locks.watermark().await;
        let tokens = locks.grants(&name).await?;
        // The fence is 5. A is granted 7, freezes before its claim, and its lease lapses. Now no
        // one knows of 7, except that the issuer has come at least that far.
        let plain = match (tokens.iter().find(|it| it.name().role() == Role::Sole), issued) {
            (Some(token), _) => token.number(),
            (None, Err(_)) if !tokens.is_empty() => 0,
            (None, issued) => issued?,
        };

        // These are read after the grants: a holder that had lapsed by then has claimed by then.
        let mut numbers = BTreeMap::from([(name.clone(), plain.max(fence))]);
        let mut raise = |name: &Name, number: i64| {
            let highest = numbers.entry(name.clone()).or_default();
            *highest = number.max(*highest);
        };
        for store in &stores {
            let claimed = store.admin().revocations(namespace, &name.parts()).await?;
            claimed.iter().for_each(|step| raise(&step.name, step.to.number));
        }
        tokens.iter().for_each(|token| raise(token.name(), token.number()));

        for token in &tokens {
            locks.break_grant(token).await?;
        }
        numbers.retain(|_, number| *number > 0);
        let moves: Vec<_> = numbers.iter().map(|(name, to)| Move::revoking(name, *to)).collect();
        let mut outcome = Ok(tokens);
        for store in stores.iter().filter(|_| !moves.is_empty()) {
            if let Err(error) = store.settle_all(namespace, &moves).await {
                outcome = Err(error.context("the grant is over, but is not revoked"));
            }
        }
        outcome
    }
}
