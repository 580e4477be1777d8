//! Postgres. A guarded transaction holds its fences' row locks, and an advisory lock by which a
//! successor can find and end it. The rules themselves are in the SQL files.

mod arrays;
mod checks;
mod guard;
mod protect;
pub(super) mod schema;
mod sessions;

use lock_core::{Finding, Name, Namespace, Url};
use sqlx::postgres::{PgConnectOptions, PgDatabaseError, PgTransactionManager};
use sqlx::{AssertSqlSafe, PgConnection, Postgres, SqlSafeStr};
use sqlx_core::transaction::TransactionManager;

use self::guard::Guard;
use super::dialect::{Dialect, Ending, Row, Versions, list, row_of, run_text};
use super::errors::{not_primary, unchecked};
use super::pool::Tag;
use super::rows::{number, number_in, read_moved, select_number};
use crate::storage::{Access, Move, Protection};
use crate::{Database, Error, ErrorKind, Result};

/// The store's own statements rely on row locks. Under a stricter default they would fail where
/// they should wait.
const SETTINGS: &str = "TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL bytea_output = hex;";

/// For DDL, which may outlast a default that suits the application's statements.
const PATIENT: &str = "SET LOCAL statement_timeout = '30s';";

impl Database for Postgres {
    type Connection = PgConnection;
}

impl Dialect for Postgres {
    const VERSIONS: Versions = Versions { tables: 2, routines: 6 };
    const ENTERS_FROM_READ: bool = true;
    const INCARNATION: Option<&'static str> = Some("current_setting('fenced.incarnation')");
    /// If the planner saw a number above the rows that it expects, it would sort all that are left.
    const PAGE: &'static str = "(SELECT 20000)";

    type Site = String;
    type Guard = Guard;

    run_text!(sort);

    fn servers(url: &Url, _: bool) -> Result<Vec<PgConnectOptions>> {
        lock_core::sql::postgres_servers(url)
    }

    fn schema() -> &'static str {
        &schema::SCRIPT
    }

    fn grants(quoted_role: &str) -> String {
        schema::grants(&schema::HOME, quoted_role)
    }

    async fn find(
        connection: &mut PgConnection,
        options: &PgConnectOptions,
    ) -> Result<Option<(String, Versions)>> {
        schema::find(connection, options).await
    }

    async fn vet(connection: &mut PgConnection) -> Result<()> {
        let read_only = "current_setting('transaction_read_only')::boolean::int";
        if number::<Self>(connection, read_only).await? == 1 { Err(not_primary()) } else { Ok(()) }
    }

    fn install(options: &PgConnectOptions) -> Result<String> {
        let script = schema::script(&schema::HOME.chosen_by(options)?);
        Ok(format!("SET {SETTINGS} {PATIENT} SET LOCAL lock_timeout = '500ms';\n{script}"))
    }

    async fn repairs(
        connection: &mut PgConnection,
        site: &String,
        options: &PgConnectOptions,
    ) -> Result<Option<String>> {
        let tables = list(super::TABLES, ", ", |table| table_id(site, table));
        let lacking =
            format!("(num_nulls({tables}) = 0 AND NOT {})::int", schema::has_routines(site));
        (number::<Self>(connection, &lacking).await? == 1)
            .then(|| Self::install(options))
            .transpose()
    }

    fn preamble(site: &String) -> Result<String> {
        Ok(format!(
            "SET {SETTINGS} SELECT WHERE set_config('fenced.incarnation', \
             {site}.fenced_incarnation(), true) IS NULL;\n"
        ))
    }

    fn bytes(bytes: &[u8]) -> String {
        format!(r"E'\\x{}'::bytea", hex::encode(bytes))
    }

    /// The planner cannot merge the subquery, so it finds each row by its key.
    fn rows_of<'a>(
        site: &String,
        namespace: &Namespace,
        names: impl Iterator<Item = &'a Name>,
    ) -> String {
        format!(
            "unnest({}::bytea[]) AS wanted, LATERAL (SELECT * FROM {site}.fenced_fences \
             WHERE namespace = '{namespace}' AND name = wanted OFFSET 0) AS fence",
            arrays::bytes(names.map(|name| name.as_bytes()))
        )
    }

    async fn advance(
        connection: &mut PgConnection,
        site: &String,
        namespace: &Namespace,
        moves: &[Move],
        wait: bool,
    ) -> Result<Option<Vec<Row>>> {
        // The grant ids go ahead, in a statement that sqlx does not log and that neither waits nor
        // fails. It locks nothing, so a client that freezes after it is in no one's way.
        let grant = |step: &Move| match step.to.grant {
            Some(grant) => format!(r"\\x{grant}"),
            None => "-".to_owned(),
        };
        let grants = list(moves, ",", grant);
        let ahead =
            format!("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL fenced.grants = E'{grants}'");
        begin(connection, ahead).await?;
        // The reply is one number, so a client that stops reading cannot hold up the commit.
        let sql = format!(
            "SELECT NULL, {site}.fenced_move('{namespace}', {}, {}, \
             string_to_array(current_setting('fenced.grants'), ',', '-')::bytea[], {wait}), NULL; \
             COMMIT AND CHAIN",
            arrays::bytes(moves.iter().map(|step| step.name.as_bytes())),
            arrays::numbers(moves.iter().map(|step| step.to.number)),
        );
        if usize::try_from(number_in(Self::run(connection, sql).await?.0)) == Ok(moves.len()) {
            return Ok(None);
        }
        let read = Self::preamble(site)? + &read_moved::<Self>(site, namespace, moves);
        Ok(Some(Self::run(connection, read + "; COMMIT AND CHAIN").await?.0))
    }

    async fn evict(
        connection: &mut PgConnection,
        site: &String,
        namespace: &Namespace,
        blocked: &Move,
    ) -> Result<bool> {
        let evict = format!(
            include_str!("evict.sql"),
            site = site,
            row = row_of::<Self>(namespace, &blocked.name),
            number = blocked.to.number,
            revoking = blocked.to.grant.is_none(),
        );
        let ended = Self::run(connection, Self::preamble(site)? + &select_number(&evict)).await;
        let (ended, _) = ended.map_err(|error| match error.kind() {
            ErrorKind::Invalid => {
                error.context("run holders as one role, or grant pg_signal_backend")
            }
            _ => error,
        })?;
        Ok(number_in(ended) > 0)
    }

    fn delete(site: &String, condition: &str) -> String {
        format!(
            "WITH gone AS (DELETE FROM {site}.fenced_fences WHERE (namespace, name) IN \
             (SELECT namespace, name FROM {site}.fenced_fences WHERE {condition} \
             FOR UPDATE SKIP LOCKED) RETURNING 1) SELECT NULL, count(*), NULL FROM gone"
        )
    }

    async fn check(connection: &mut PgConnection, site: &String) -> Result<Vec<Finding>> {
        let mut findings = checks::all(connection, site).await?;
        findings.extend(
            protect::check(connection, site)
                .await
                .unwrap_or_else(|error| Some(unchecked("protection", &error))),
        );
        Ok(findings)
    }

    async fn protect(
        connection: &mut PgConnection,
        site: &String,
        protection: Protection<'_>,
    ) -> Result<String> {
        protect::protect(connection, site, protection).await
    }

    async fn unprotect(connection: &mut PgConnection, site: &String, table: &str) -> Result<bool> {
        protect::unprotect(connection, site, table).await
    }

    fn guard(site: &String, access: Access<'_>, tag: Tag) -> Guard {
        Guard { site: site.clone(), read_only: access.read_only, tag }
    }

    async fn enter(
        connection: &mut PgConnection,
        guard: &mut Guard,
        access: Access<'_>,
    ) -> Result<bool> {
        guard.enter(connection, access).await
    }

    fn admission(site: &String, access: Access<'_>) -> Result<String> {
        guard::admission(site, access, Tag::random())
    }

    fn seal(connection: &mut PgConnection) {
        guard::queue_read_only(connection);
    }

    async fn commit(connection: &mut PgConnection, guard: &Guard) -> Result<()> {
        guard.commit(connection).await
    }

    async fn rollback(connection: &mut PgConnection, guard: &Guard) -> Result<Ending> {
        guard.rollback(connection).await
    }
}

/// Runs statements that leave a transaction open, and has sqlx count it.
async fn begin(connection: &mut PgConnection, sql: String) -> Result<()> {
    let sql = AssertSqlSafe(sql).into_sql_str();
    PgTransactionManager::begin(connection, Some(sql)).await.map_err(sort)
}

/// Sorts an error in one of the guard's own statements.
fn sort(error: sqlx::Error) -> Error {
    match reported(&error).map(|report| (report.code(), report.routine())) {
        // A standby refuses SERIALIZABLE before any function can say what it is.
        Some(("25006", _) | ("0A000", Some("GetSerializableTransactionSnapshot"))) => not_primary(),
        _ => error.into(),
    }
}

fn reported(error: &sqlx::Error) -> Option<&PgDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}

/// The SQLSTATE of an error that the server reported.
fn code(error: &Error) -> Option<&str> {
    reported(error.get_ref()?.downcast_ref()?).map(PgDatabaseError::code)
}

/// An expression for the id of one of the store's tables.
fn table_id(site: &str, table: &str) -> String {
    format!("to_regclass({})", text(&format!("{site}.{table}")))
}

/// An expression for any text.
fn text(text: &str) -> String {
    format!("convert_from({}, 'UTF8')", Postgres::bytes(text.as_bytes()))
}
