//! The protection of tables, under the names that version 0.1 documents.

use lock_core::{Finding, Namespace};
use sqlx::PgPool;

use crate::{Enforcement, Result, Store};

/// [`StoreAdmin::protect`](crate::StoreAdmin::protect), on a pool.
pub async fn protect(
    pool: &PgPool,
    table: &str,
    lock_name: &str,
    namespace: &Namespace,
    enforcement: Enforcement,
) -> Result<String> {
    Store::open(pool.clone()).await?.admin().protect(table, lock_name, namespace, enforcement).await
}

/// [`StoreAdmin::unprotect`](crate::StoreAdmin::unprotect), on a pool.
pub async fn unprotect(pool: &PgPool, table: &str) -> Result<bool> {
    Store::open(pool.clone()).await?.admin().unprotect(table).await
}

/// What [`StoreAdmin::check`](crate::StoreAdmin::check) finds of protected tables, if there are any.
pub async fn check_protection(pool: &PgPool) -> Result<Option<Finding>> {
    let findings = Store::open(pool.clone()).await?.admin().check().await?;
    Ok(findings.into_iter().find(|finding| finding.topic == "protection"))
}
