//! Tables that reject unfenced writes. The rules are in `protect.sql`.

use lock_core::Finding;
use sqlx::{AssertSqlSafe, PgConnection, Postgres};

use crate::sql::dialect::Dialect;
use crate::sql::errors::table_in_use;
use crate::sql::rows::names;
use crate::storage::Protection;
use crate::{Enforcement, Error, Result};

pub async fn protect(
    connection: &mut PgConnection,
    site: &str,
    Protection { table, lock_name, namespace, enforcement }: Protection<'_>,
) -> Result<String> {
    let query = sqlx::query_scalar(AssertSqlSafe(format!(
        "SELECT target::text, {site}.fenced_protect(target, $2, $3, $4) \
         FROM {site}.fenced_table($1) target"
    )));
    let query = query.bind(table).bind(lock_name).bind(namespace.as_str());
    query.bind(enforcement == Enforcement::Warn).fetch_one(connection).await.map_err(explain)
}

pub async fn unprotect(connection: &mut PgConnection, site: &str, table: &str) -> Result<bool> {
    let sql = format!("SELECT {site}.fenced_unprotect({site}.fenced_table($1))");
    sqlx::query_scalar(AssertSqlSafe(sql)).bind(table).fetch_one(connection).await.map_err(explain)
}

/// Looks for protected tables and partitions whose triggers are missing or disabled.
pub async fn check(connection: &mut PgConnection, site: &str) -> Result<Option<Finding>> {
    let refuse = Postgres::bytes(format!("{site}.fenced_refuse").as_bytes());
    let sql = format!(include_str!("gaps.sql"), site = site, refuse = refuse);
    let (mut tables, _) = Postgres::run(connection, sql).await?;
    if tables.is_empty() {
        return Ok(None);
    }
    tables.retain(|(_, triggers, _)| *triggers != 4);
    Ok(Some(match tables.is_empty() {
        true => Finding::ok("protection", "every protected table and partition has its triggers"),
        false => Finding::warning(
            "protection",
            format!("a trigger is missing or disabled on {}", names(tables).join(", ")),
            "run `fencectl protect` again, for a partition on its parent",
        ),
    }))
}

fn explain(error: sqlx::Error) -> Error {
    let Some(report) = error.as_database_error() else { return error.into() };
    match report.code().as_deref() {
        Some("22023") => Error::invalid(report.message()),
        Some("55P03") => table_in_use(),
        _ => error.into(),
    }
}
