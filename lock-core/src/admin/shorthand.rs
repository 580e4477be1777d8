//! The admin handle's methods under the names that version 0.1 documents.

use crate::{Finding, Locks, Result, Status, Token};

#[doc(hidden)]
impl Locks {
    pub async fn list(&self, prefix: &str) -> Result<Vec<Status>> {
        self.admin().list(prefix).await
    }

    pub async fn status(&self, name: impl AsRef<str>) -> Result<Status> {
        self.admin().status(name).await
    }

    pub async fn break_lock(&self, name: impl AsRef<str>) -> Result<Option<Token>> {
        self.admin().break_lock(name).await
    }

    pub async fn watermark(&self) -> Result<i64> {
        self.admin().watermark().await
    }

    pub async fn horizon(&self) -> Result<i64> {
        self.admin().horizon().await
    }

    pub async fn raise_above(&self, floor: i64) -> Result<()> {
        self.admin().raise_above(floor).await
    }

    pub async fn check(&self) -> Result<Vec<Finding>> {
        self.admin().check().await
    }

    pub async fn erase_namespace(self) -> Result<()> {
        self.admin().erase_namespace().await
    }
}
