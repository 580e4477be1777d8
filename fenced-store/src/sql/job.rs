//! Records of work that must be done once.

use lock_core::{Name, Namespace};
use sqlx::Pool;

use super::borrowed::Borrowed;
use super::dialect::{Conn, number, row_of};
use super::{SqlDatabase, bounded};
use crate::{Error, Result, Transaction};

/// One occurrence of a job: the lock that it runs under, and a key such as its date.
///
/// Claim the lock, ask [`is_done`](Self::is_done), do the work, and [`record`](Self::record) it.
/// Work in the transaction that records happens exactly once. Other work is repeated if the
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

    /// Whether the job has been recorded. `true` is final. `false` can be relied on only after
    /// claiming the lock, when no earlier holder can commit any more. Cancel-safe.
    pub async fn is_done<DB: SqlDatabase>(&self, pool: &Pool<DB>) -> Result<bool> {
        bounded(async {
            let mut connection = Borrowed::from(pool).await?;
            let done = self.is_recorded::<DB>(connection.get_mut()).await?;
            connection.give_back();
            Ok(done)
        })
        .await
    }

    /// Records the job in a transaction that its lock guards. Returns `false`, and changes nothing,
    /// if it was recorded already. After cancelling, drop the transaction.
    pub async fn record<DB: SqlDatabase>(&self, tx: &mut Transaction<'_, DB>) -> Result<bool> {
        let Self { namespace, name, key } = self;
        let token = tx.tokens().iter().find(|t| t.namespace() == namespace && t.name() == name);
        let unguarded = || Error::invalid(format!("the transaction is not guarded by {name:?}"));
        let insert = format!(
            "INSERT INTO fenced_jobs (namespace, name, job_key, number) \
             VALUES ('{namespace}', {}, {}, {})",
            DB::bytes(name.as_bytes()),
            DB::bytes(key.as_bytes()),
            token.ok_or_else(unguarded)?.number(),
        );
        bounded(async {
            // The fence keeps every other writer of this row out between the two statements.
            if self.is_recorded::<DB>(tx).await? {
                return Ok(false);
            }
            DB::run(tx, insert).await.map(|_| true)
        })
        .await
    }

    async fn is_recorded<DB: SqlDatabase>(&self, connection: &mut Conn<DB>) -> Result<bool> {
        let (row, key) =
            (row_of::<DB>(&self.namespace, &self.name), DB::bytes(self.key.as_bytes()));
        let count = format!("SELECT COUNT(*) FROM fenced_jobs WHERE {row} AND job_key = {key}");
        Ok(number::<DB>(connection, &count).await? > 0)
    }
}
