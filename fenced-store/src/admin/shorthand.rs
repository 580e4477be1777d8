//! The admin handles' methods under the names that version 0.1 documents.

use lock_core::{Finding, Namespace};

use crate::{Database, Fence, Fenced, Recovery, Result, Store, Token};

#[doc(hidden)]
impl<DB: Database> Fenced<DB> {
    pub async fn recover(&self) -> Result<Recovery> {
        self.admin().recover().await
    }

    pub async fn prune(&self) -> Result<u64> {
        self.admin().prune().await
    }

    pub async fn break_lock(&self, name: impl AsRef<str>) -> Result<Option<Token>> {
        self.admin().break_lock(name).await
    }

    pub async fn check_tokens(&self) -> Result<Finding> {
        self.admin().check_tokens().await
    }
}

#[doc(hidden)]
impl<DB: Database> Store<DB> {
    pub async fn revoke(&self, token: &Token) -> Result<()> {
        self.admin().revoke(token).await
    }

    pub async fn fence(&self, namespace: &Namespace, name: impl AsRef<str>) -> Result<Fence> {
        self.admin().fence(namespace, name).await
    }

    pub async fn check(&self) -> Result<Vec<Finding>> {
        self.admin().check().await
    }

    pub async fn erase_namespace(&self, namespace: &Namespace) -> Result<()> {
        self.admin().erase_namespace(namespace).await
    }
}
