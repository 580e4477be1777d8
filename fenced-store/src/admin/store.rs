use std::fmt;

use lock_core::{Finding, Kind, Name, Namespace};

use crate::storage::{Move, Protection};
use crate::store::{only, within};
use crate::{Database, Fence, Result, Store, Token};

/// What a [protected](StoreAdmin::protect) table does about a write from outside the row's fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcement {
    /// Fails the statement, with SQLSTATE `FN002`.
    Reject,
    /// Lets it through and reports it: on Postgres in a warning to the client and to the server's
    /// log, and on MySQL in a row of the table `fenced_unfenced`.
    Warn,
}

/// Inspection and repair of a store alone. [`Store::admin`] makes one.
pub struct StoreAdmin<'a, DB: Database>(pub(crate) &'a Store<DB>);

impl<DB: Database> StoreAdmin<'_, DB> {
    /// The fence of one name, as last committed. Cancel-safe.
    pub async fn fence(self, namespace: &Namespace, name: impl AsRef<str>) -> Result<Fence> {
        let names = [Name::new(name.as_ref())?];
        only(within(&*self.0.runtime, self.0.storage.fences(namespace, &names)).await?)
    }

    /// Checks the database's settings, this role's privileges and the protected tables. Cancel-safe.
    pub async fn check(self) -> Result<Vec<Finding>> {
        within(&*self.0.runtime, self.0.storage.check()).await
    }

    /// Makes Postgres, MySQL or MariaDB check that whoever writes a row of `table` has entered that
    /// row's fence in this store, in a guarded [`Transaction`](crate::Transaction) or with
    /// `fenced_enter`. It replaces the table's earlier protection, and returns the table's name.
    ///
    /// In `lock_name`, `{column}` stands for that column of the stored row cast to text, and `{{`
    /// and `}}` for braces. A table or column name is first taken exactly, and then as SQL would
    /// read it. An update needs the fences of the old and the new row. No fence covers a row with
    /// `NULL` in such a column.
    ///
    /// On Postgres the role must own the table. Call it again after adding a partition, which could
    /// otherwise be truncated by name. On MySQL it takes the `TRIGGER` privilege, `TRUNCATE` goes
    /// unseen, and a table that a foreign key cascades into is refused.
    ///
    /// If it fails or is cancelled, call it again. The earlier protection holds meanwhile.
    pub async fn protect(
        self,
        table: &str,
        lock_name: &str,
        namespace: &Namespace,
        enforcement: Enforcement,
    ) -> Result<String> {
        let protection = Protection { table, lock_name, namespace, enforcement };
        within(&*self.0.runtime, self.0.storage.protect(protection)).await
    }

    /// Undoes [`protect`](Self::protect), and returns whether the table was protected. If
    /// cancelled, call it again.
    pub async fn unprotect(self, table: &str) -> Result<bool> {
        within(&*self.0.runtime, self.0.storage.unprotect(table)).await
    }

    /// Shuts out `token` and all before it, with no successor needed. An open transaction of
    /// theirs is evicted. A later holder is untouched. If cancelled, it may still take effect.
    pub async fn revoke(self, token: &Token) -> Result<()> {
        let revocation = Move::revoking(token.name(), token.number());
        self.0.settle(token.namespace(), &revocation).await.map(drop)
    }

    /// Shuts out whoever has claimed `name` as another [`Kind`] than `kind`. Call it when a name
    /// changes its kind, since a claim as one kind does not touch the fences of another. If
    /// cancelled, call it again.
    pub async fn revoke_other_kinds(
        self,
        namespace: &Namespace,
        name: &Name,
        kind: Kind,
    ) -> Result<()> {
        let mut others = [vec![name.clone()], name.parts()].concat();
        others.retain(|other| other.kind() != kind);
        match &self.revocations(namespace, &others).await?[..] {
            [] => Ok(()),
            moves => self.0.settle_all(namespace, moves).await.map(drop),
        }
    }

    /// The moves that would end the current claims of `names`.
    pub(super) async fn revocations(
        self,
        namespace: &Namespace,
        names: &[Name],
    ) -> Result<Vec<Move>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let fences = within(&*self.0.runtime, self.0.storage.fences(namespace, names)).await?;
        let claimed = names.iter().zip(fences).filter(|(_, fence)| fence.grant.is_some());
        Ok(claimed.map(|(name, fence)| Move::revoking(name, fence.number)).collect())
    }

    /// Deletes a namespace's fences and floor. Its old tokens could then claim again, so it is for
    /// a namespace that is retired for good. If cancelled, call it again.
    pub async fn erase_namespace(self, namespace: &Namespace) -> Result<()> {
        self.0.storage.erase(namespace).await
    }
}

impl<DB: Database> Clone for StoreAdmin<'_, DB> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<DB: Database> Copy for StoreAdmin<'_, DB> {}

impl<DB: Database> fmt::Debug for StoreAdmin<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreAdmin").field(self.0).finish()
    }
}
