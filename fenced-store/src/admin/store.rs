use std::fmt;

use lock_core::{Finding, Name, Namespace};

use crate::storage::Move;
use crate::store::{only, within};
use crate::{Database, Fence, Result, Store, Token};

/// Inspection and repair of a store alone. [`Store::admin`] makes one.
pub struct StoreAdmin<'a, DB: Database>(pub(crate) &'a Store<DB>);

impl<DB: Database> StoreAdmin<'_, DB> {
    /// The fence of one name, as last committed. Cancel-safe.
    pub async fn fence(self, namespace: &Namespace, name: impl AsRef<str>) -> Result<Fence> {
        let names = [Name::new(name.as_ref())?];
        only(within(&*self.0.runtime, self.0.storage.fences(namespace, &names)).await?)
    }

    /// Checks the database's settings and this role's privileges. Cancel-safe.
    pub async fn check(self) -> Result<Vec<Finding>> {
        within(&*self.0.runtime, self.0.storage.check()).await
    }

    /// Shuts out `token` and all before it, with no successor needed. An open transaction of
    /// theirs is evicted. A later holder is untouched. If cancelled, it may still take effect.
    pub async fn revoke(self, token: &Token) -> Result<()> {
        self.revoke_up_to(token.namespace(), token.name(), token.number()).await
    }

    /// Deletes a namespace's fences and floor. Its old tokens could then claim again, so it is for
    /// a namespace that is retired for good. If cancelled, call it again.
    pub async fn erase_namespace(self, namespace: &Namespace) -> Result<()> {
        self.0.storage.erase(namespace).await
    }

    pub(super) async fn revoke_up_to(
        self,
        namespace: &Namespace,
        name: &Name,
        number: i64,
    ) -> Result<()> {
        let revocation = Move { name: name.clone(), to: Fence { number, grant: None } };
        self.0.settle(namespace, &revocation).await.map(drop)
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
