//! Records of work that must be done once.

use lock_core::{Name, Namespace};
use sqlx::Pool;

use super::dialect::{Dialect, row_of};
use super::rows::{number, number_in, select_number};
use super::{SqlDatabase, bounded, install, storage};
use crate::{Claim, Error, Result, Transaction};

/// One occurrence of a job: the lock that it runs under, and a key such as its date.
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

    /// Whether the primary has a record of the job. `true` is final, and saves waiting for the lock.
    /// After `false`, claim and ask [`is_done_under`](Self::is_done_under). Cancel-safe.
    pub async fn is_done<DB: SqlDatabase>(&self, pool: &Pool<DB>) -> Result<bool> {
        let site = bounded(install::existing(pool)).await?;
        let count = select_number(&self.count::<DB>(&format!("{site}.fenced_jobs")));
        Ok(number_in(storage::run(pool, &site, &count).await?) > 0)
    }

    /// Whether the job has been recorded, by a guarded read under a claim of its lock. No earlier
    /// holder can record it any more. Cancel-safe.
    pub async fn is_done_under<DB: SqlDatabase>(&self, claim: &mut Claim<DB>) -> Result<bool> {
        let (table, _) = self.guarded_by(claim)?;
        let mut read = claim.read().await?;
        Ok(bounded(number::<DB>(&mut read, &self.count::<DB>(&table))).await? > 0)
    }

    /// Records the job in a transaction that its lock guards. Returns `false`, and changes nothing,
    /// if it was recorded already. After cancelling, drop the transaction.
    pub async fn record<DB: SqlDatabase>(&self, tx: &mut Transaction<'_, DB>) -> Result<bool> {
        let Self { namespace, name, key } = self;
        let (table, token) = self.guarded_by(tx.claim)?;
        let insert = format!(
            "INSERT INTO {table} (namespace, name, job_key, number) \
             VALUES ('{namespace}', {}, {}, {token})",
            DB::bytes(name.as_bytes()),
            DB::bytes(key.as_bytes()),
        );
        bounded(async {
            // The fence keeps every other writer of this row out between the two statements.
            if number::<DB>(tx, &self.count::<DB>(&table)).await? > 0 {
                return Ok(false);
            }
            DB::run(tx, insert).await.map(|_| true)
        })
        .await
    }

    /// The table of the claim's store, and the number of its token for this job's lock.
    fn guarded_by<DB: Dialect>(&self, claim: &Claim<DB>) -> Result<(String, i64)> {
        let token = claim.token(&self.name).filter(|token| *token.namespace() == self.namespace);
        let unguarded = || Error::invalid(format!("the claim has no token for {:?}", self.name));
        let schema = claim.store.storage.schema().map(|schema| schema + ".");
        Ok((schema.unwrap_or_default() + "fenced_jobs", token.ok_or_else(unguarded)?.number()))
    }

    fn count<DB: Dialect>(&self, table: &str) -> String {
        let (row, key) =
            (row_of::<DB>(&self.namespace, &self.name), DB::bytes(self.key.as_bytes()));
        format!("SELECT COUNT(*) FROM {table} WHERE {row} AND job_key = {key}")
    }
}
