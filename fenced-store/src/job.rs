//! Records of work that must be done once.

use lock_core::{Name, Namespace, Role};

use crate::store::within;
use crate::{Claim, Database, Error, Result, Store, Token, Transaction};

/// One occurrence of a job: the lock that it runs under, and a key such as its date.
///
/// The writer of a read-write lock of that name shares its records.
///
/// Claim the lock, ask [`is_done_under`](Self::is_done_under), do the work, and
/// [`record`](Self::record) it. Work in the transaction that records happens exactly once. Other work is repeated if the
/// process dies before the record commits. Pruning keeps the records.
#[derive(Clone, Debug)]
pub struct Job {
    namespace: Namespace,
    name: Name,
    key: String,
}

impl Job {
    /// The longest key, in bytes.
    pub const MAX_KEY_LEN: usize = 256;

    /// The job with this key under the lock `name`. Keys are compared as bytes.
    pub fn new(namespace: Namespace, name: Name, key: &str) -> Result<Self> {
        if !(1..=Self::MAX_KEY_LEN).contains(&key.len()) {
            let (max, len) = (Self::MAX_KEY_LEN, key.len());
            return Err(Error::invalid(format!("a job's key is 1 to {max} bytes, not {len}")));
        }
        Ok(Self { namespace, name, key: key.to_owned() })
    }

    /// The namespace of its lock.
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// The lock that it runs under.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Which occurrence it is.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Whether the store has a record of the job. `true` is final, and saves waiting for the lock.
    /// After `false`, claim and ask [`is_done_under`](Self::is_done_under). Cancel-safe.
    pub async fn is_done_in<DB: Database>(&self, store: &Store<DB>) -> Result<bool> {
        within(&*store.runtime, store.storage.has_job(self)).await
    }

    /// Whether the job has been recorded, by a guarded read under a claim of its lock. No earlier
    /// holder can record it any more. Cancel-safe.
    pub async fn is_done_under<DB: Database>(&self, claim: &mut Claim<DB>) -> Result<bool> {
        self.token_in(claim)?;
        let runtime = claim.store.runtime.clone();
        let mut read = claim.read().await?;
        within(&*runtime, read.open.has_job(self)).await
    }

    /// Records the job in a transaction that its lock guards. Returns `false`, and changes nothing,
    /// if it was recorded already. After cancelling, drop the transaction.
    pub async fn record<DB: Database>(&self, tx: &mut Transaction<'_, DB>) -> Result<bool> {
        let Transaction { open, claim } = tx;
        let number = self.token_in(claim)?.number();
        within(&*claim.store.runtime, async {
            // The fence keeps every other writer of this record out between the two steps.
            if open.has_job(self).await? {
                return Ok(false);
            }
            open.add_job(self, number).await.map(|()| true)
        })
        .await
    }

    fn token_in<'c, DB: Database>(&self, claim: &'c Claim<DB>) -> Result<&'c Token> {
        let writer = || {
            let writes = |name: &Name| name.role() == Role::Writer && self.name == *name.base();
            claim.tokens().iter().find(|token| writes(token.name()))
        };
        let token = claim.token(&self.name).or_else(writer);
        let token = token.filter(|token| *token.namespace() == self.namespace);
        token.ok_or_else(|| Error::invalid(format!("the claim has no token for {:?}", self.name)))
    }
}
