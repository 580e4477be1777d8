//! Postgres tables that reject unfenced writes. The rules are in `postgres/protect.sql`.

use lock_core::{Finding, Namespace};
use sqlx::{AssertSqlSafe, PgPool};

use super::{bounded, install};
use crate::{Error, ErrorKind, Result};

/// What a protected table does about a write from outside the row's fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcement {
    /// Fails the statement, with SQLSTATE `FN002`.
    Reject,
    /// Lets it through, with a warning to the client and to the server's log.
    Warn,
}

/// Makes Postgres check that whoever writes a row of `table` has entered that row's fence, in a
/// guarded [`Transaction`](crate::Transaction) or with `fenced_enter`. Returns the table's name as
/// SQL writes it.
///
/// In `lock_name`, `{column}` stands for that column cast to text, and `{{` and `}}` for braces.
/// A table or column name is first taken exactly, and then as SQL would read it. An update needs
/// the fences of the old and the new row. No fence covers a row with `NULL` in such a column, nor
/// a `TRUNCATE` unless the name has no column.
///
/// It replaces the table's earlier protection, and covers its partitions. Call it again after
/// adding a partition, which could otherwise be truncated by name. The role must own the table,
/// and a [`Store`](crate::Store) must have been set up in the database. Only that store's tokens
/// count. If cancelled, it takes
/// effect wholly or not at all.
pub async fn protect(
    pool: &PgPool,
    table: &str,
    lock_name: &str,
    namespace: &Namespace,
    enforcement: Enforcement,
) -> Result<String> {
    let site = bounded(install::existing(pool)).await?;
    let query = sqlx::query_scalar(AssertSqlSafe(format!(
        "SELECT target::text, {site}.fenced_protect(target, $2, $3, $4) \
         FROM {site}.fenced_table($1) target"
    )));
    let query = query.bind(table).bind(lock_name).bind(namespace.as_str());
    call(query.bind(enforcement == Enforcement::Warn).fetch_one(pool)).await
}

/// Undoes [`protect`], and returns whether the table was protected. If cancelled, it takes effect
/// wholly or not at all.
pub async fn unprotect(pool: &PgPool, table: &str) -> Result<bool> {
    let site = bounded(install::existing(pool)).await?;
    let sql = format!("SELECT {site}.fenced_unprotect({site}.fenced_table($1))");
    let query = sqlx::query_scalar(AssertSqlSafe(sql));
    call(query.bind(table).fetch_one(pool)).await
}

/// Looks for protected tables and partitions whose triggers are missing or disabled. Returns
/// `None` if no table is protected. Cancel-safe.
pub async fn check_protection(pool: &PgPool) -> Result<Option<Finding>> {
    let site = bounded(install::existing(pool)).await?;
    let query =
        sqlx::query_as(AssertSqlSafe(format!(include_str!("postgres/gaps.sql"), site = site)));
    let query = query.bind(format!("{site}.fenced_refuse"));
    let tables: Vec<(String, bool)> = call(query.fetch_all(pool)).await?;
    let gaps: Vec<_> = tables.iter().filter(|(_, whole)| !whole).map(|(name, _)| &**name).collect();
    Ok((!tables.is_empty()).then(|| match gaps.is_empty() {
        true => Finding::ok("protection", "every protected table and partition has its triggers"),
        false => Finding::warning(
            "protection",
            format!("a trigger is missing or disabled on {}", gaps.join(", ")),
            "run `fencectl protect` again, for a partition on its parent",
        ),
    }))
}

async fn call<T>(query: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    bounded(async { query.await.map_err(explain) }).await
}

fn explain(error: sqlx::Error) -> Error {
    let Some(report) = error.as_database_error() else { return error.into() };
    match report.code().as_deref() {
        Some("22023") => Error::invalid(report.message()),
        Some("55P03") => Error::new(ErrorKind::Busy, "a long transaction is using the table"),
        _ => error.into(),
    }
}
