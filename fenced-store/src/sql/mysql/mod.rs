//! MySQL and MariaDB.
//!
//! A guarded transaction is an XA transaction, committed in one phase. After a deadlock or DDL, an
//! ordinary one would be over and the next statement would commit by itself, unguarded. In XA the
//! server refuses both the DDL and that statement.
//!
//! Its row locks are what make it safe. It also takes two named locks per token, its *marks*: one
//! for the lock name, by which a successor finds it without the PROCESS privilege, and one for the
//! grant, by which a holder tells its own transactions from a predecessor's.

use lock_core::{Finding, Name, Namespace, Url};
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlTransactionManager};
use sqlx::{AssertSqlSafe, MySql, MySqlConnection, SqlSafeStr};
use sqlx_core::transaction::TransactionManager;

use super::dialect::{
    Check, Dialect, ENDED_EARLY, grant_of, level, list, number, read_fences, row_of, run_text,
    unknown_outcome,
};
use super::storage::fences_of;
use crate::storage::Move;
use crate::{Database, Error, ErrorKind, Fence, Isolation, Result, Token};

const NO_SUCH_THREAD: u16 = 1094;
const WRONG_XA_STATE: u16 = 1399;

impl Database for MySql {
    type Connection = MySqlConnection;
}

pub struct Guard {
    /// The XA transaction's id.
    xid: String,
    /// Expressions for the named locks, in the order of taking.
    marks: Vec<String>,
}

impl Guard {
    fn release_marks(&self) -> String {
        format!(
            "DO {}",
            list(self.marks.iter().rev(), ", ", |mark| format!("RELEASE_LOCK({mark})"))
        )
    }
}

/// Named locks are server-wide and at most 64 characters long. `parts` is SQL.
fn mark(parts: &str) -> String {
    format!("CONCAT('fenced.', SHA2(CONCAT_WS(x'00', CAST(DATABASE() AS BINARY), {parts}), 224))")
}

fn name_mark(namespace: &Namespace, name: &Name) -> String {
    mark(&format!("'{namespace}', {}", MySql::bytes(name.as_bytes())))
}

fn grant_mark(namespace: &Namespace, name: &Name, fence: Fence) -> String {
    let grant = fence.grant.map(|grant| grant.to_string()).unwrap_or_default();
    mark(&format!("'{namespace}', {}, 'grant {grant}'", MySql::bytes(name.as_bytes())))
}

/// Makes `statements` wait a second at most for any lock, where the defaults are 50 s for a row and
/// a day or more for a table. If one fails the connection is closed, so the settings never leak.
fn impatiently(statements: &str) -> String {
    format!(
        "SET @fenced_row_wait = @@innodb_lock_wait_timeout, @fenced_table_wait = @@lock_wait_timeout, \
             innodb_lock_wait_timeout = 1, lock_wait_timeout = 1;\n\
         {statements};\n\
         SET innodb_lock_wait_timeout = @fenced_row_wait, lock_wait_timeout = @fenced_table_wait"
    )
}

impl Dialect for MySql {
    const SCHEMA: &'static str = include_str!("schema.sql");
    const GRANTS: &'static str = include_str!("grants.sql");
    const INSTALLED: &'static str = "SELECT COUNT(*) FROM information_schema.tables \
        WHERE table_schema = DATABASE() AND table_name = 'fenced_store_version'";

    type Guard = Guard;

    run_text!();

    fn options(url: &Url) -> Result<MySqlConnectOptions> {
        lock_core::sql::mysql_options(url)
    }

    fn advance(namespace: &Namespace, moves: &[Move], wait: bool) -> String {
        let mut statements = vec![Self::create_floor(namespace)];
        statements.extend(moves.iter().filter(|_| wait).map(|step| {
            format!(
                include_str!("queue.sql"),
                row = row_of::<Self>(namespace, &step.name),
                number = step.to.number,
                grant = grant_of::<Self>(step),
            )
        }));
        let row = |step: &Move| {
            let (name, number) = (Self::bytes(step.name.as_bytes()), step.to.number);
            format!(
                "SELECT {name} AS to_name, {number} AS to_number, {} AS to_grant",
                grant_of::<Self>(step)
            )
        };
        statements.push(format!(
            include_str!("advance.sql"),
            namespace = namespace,
            moves = list(moves, " UNION ALL ", row),
            name_mark = mark(&format!("'{namespace}', moves.to_name")),
        ));
        // With autocommit switched off, nothing above would have committed.
        statements.push("COMMIT".to_owned());
        statements.push(read_fences::<Self>(namespace, moves.iter().map(|step| &step.name)));
        impatiently(&statements.join(";\n"))
    }

    async fn evict(
        connection: &mut MySqlConnection,
        namespace: &Namespace,
        blocked: &Move,
    ) -> Result<bool> {
        let sql = format!(
            include_str!("evict.sql"),
            row = row_of::<Self>(namespace, &blocked.name),
            number = blocked.to.number,
            grant = grant_of::<Self>(blocked),
            name_mark = name_mark(namespace, &blocked.name),
            grant_mark = grant_mark(namespace, &blocked.name, blocked.to),
        );
        let ended = match Self::run(connection, sql).await {
            Ok(_) => true,
            Err(error) if reported(&error) == Some(NO_SUCH_THREAD) => false,
            Err(error) if error.kind() == ErrorKind::Invalid => {
                let remedy = "run holders as one user, or grant CONNECTION_ADMIN (MariaDB: CONNECTION ADMIN)";
                return Err(error.context(remedy));
            }
            Err(error) => return Err(error),
        };
        Ok(ended)
    }

    fn create_floor(namespace: &Namespace) -> String {
        format!("INSERT IGNORE INTO fenced_floors VALUES ('{namespace}', 0)")
    }

    /// InnoDB locks a row before it tests a condition, so the marked rows are left out beforehand.
    fn is_idle() -> String {
        format!("IS_FREE_LOCK({})", mark("namespace, name"))
    }

    fn delete(condition: &str) -> String {
        impatiently(&format!(
            "DELETE fenced_fences FROM fenced_fences FORCE INDEX (PRIMARY) WHERE {condition}"
        ))
    }

    fn checks() -> Vec<Check> {
        vec![
            Check {
                condition: "@@innodb_flush_log_at_trx_commit IN (1, 3) AND (@@sync_binlog = 1 OR NOT @@log_bin)",
                holds: "commits are flushed to disk",
                fails: Finding::problem(
                    "durability",
                    "a crash can lose acknowledged commits",
                    "set innodb_flush_log_at_trx_commit = 1 and sync_binlog = 1",
                ),
            },
            Check {
                condition: "@@autocommit AND NOT @@read_only AND (SELECT COUNT(*) = 3 FROM information_schema.columns \
                    WHERE table_schema = DATABASE() AND table_name IN ('fenced_fences', 'fenced_floors', 'fenced_jobs') \
                    AND column_name = 'number' AND privileges LIKE '%select,insert,update%')",
                holds: "this user can claim",
                fails: Finding::problem(
                    "privileges",
                    "this user cannot write the fences, the server is read-only, or autocommit is off",
                    "use the primary with autocommit on, and apply `fencectl schema mysql --grant USER`",
                ),
            },
            Check {
                condition: "EXISTS (SELECT 1 FROM information_schema.user_privileges \
                    WHERE REPLACE(grantee, '''', '') = CURRENT_USER() \
                    AND privilege_type IN ('SUPER', 'CONNECTION_ADMIN', 'CONNECTION ADMIN'))",
                holds: "this user can evict any holder",
                fails: Finding::ok(
                    "eviction",
                    "this user can evict the holders that log in as the same user",
                ),
            },
        ]
    }

    fn guard(tokens: &[Token]) -> Guard {
        let marks = |token: &Token| {
            let (namespace, name) = (token.namespace(), token.name());
            [grant_mark(namespace, name, Fence::of(token)), name_mark(namespace, name)]
        };
        let xid = format!("'fenced.{:032x}'", lock_core::runtime::tokio().random());
        Guard { xid, marks: tokens.iter().flat_map(marks).collect() }
    }

    async fn enter(
        connection: &mut MySqlConnection,
        guard: &Guard,
        tokens: &[Token],
        isolation: Option<Isolation>,
    ) -> Result<bool> {
        // Whoever is stale already takes no lock, so it never waits for its successor. This read
        // comes before the transaction, where it cannot fix a snapshot too early.
        let row = |token: &Token| row_of::<Self>(token.namespace(), token.name());
        let current = list(tokens, " OR ", |token| {
            format!("{} AND grant_id = {}", row(token), Self::bytes(token.grant().as_bytes()))
        });
        let take_marks = list(&guard.marks, " AND ", |mark| format!("GET_LOCK({mark}, 1)"));
        let count = format!("(SELECT COUNT(*) FROM fenced_fences WHERE {current})");
        if number::<Self>(connection, &format!("IF({count} = {}, {take_marks}, 0)", tokens.len()))
            .await?
            == 0
        {
            return Ok(false);
        }

        let level = isolation.map(|isolation| format!("SET TRANSACTION {}; ", level(isolation)));
        let start = format!("{}XA START {}", level.unwrap_or_default(), guard.xid);
        MySqlTransactionManager::begin(connection, Some(AssertSqlSafe(start).into_sql_str()))
            .await?;

        // A statement per row, or the optimiser might scan, and so lock, other names' rows.
        let lock = |token| {
            format!(
                "SELECT name, number, grant_id FROM fenced_fences WHERE {} FOR UPDATE",
                row(token)
            )
        };
        let (rows, _) = Self::run(connection, list(tokens, "; ", lock)).await?;
        let fences = fences_of(rows, tokens.iter().map(Token::name))?;
        Ok(fences.into_iter().eq(tokens.iter().map(Fence::of)))
    }

    async fn commit(connection: &mut MySqlConnection, guard: &Guard) -> Result<()> {
        // A round trip of its own, so that an evicted holder learns for certain that it wrote nothing.
        Self::run(connection, format!("XA END {}", guard.xid)).await.map_err(
            |error| match reported(&error) {
                Some(WRONG_XA_STATE) => error.recast(ErrorKind::Conflict, ENDED_EARLY),
                _ => error,
            },
        )?;
        let commit = format!("XA COMMIT {} ONE PHASE; {}", guard.xid, guard.release_marks());
        Self::run(connection, commit).await.map(drop).map_err(unknown_outcome)
    }

    async fn leave(connection: &mut MySqlConnection, guard: &Guard) -> Result<()> {
        // Either may be refused, depending on how far the transaction got. If it is still open
        // after both, the server refuses the ROLLBACK too, and the connection is closed.
        for step in ["END", "ROLLBACK"] {
            match Self::run(connection, format!("XA {step} {}", guard.xid)).await {
                Err(error) if reported(&error).is_none() => return Err(error),
                _ => {}
            }
        }
        Self::run(connection, format!("ROLLBACK; {}", guard.release_marks())).await.map(drop)
    }
}

/// The server's number for an error that it reported.
fn reported(error: &Error) -> Option<u16> {
    let error = error.get_ref()?.downcast_ref::<sqlx::Error>()?.as_database_error()?;
    error.try_downcast_ref().map(MySqlDatabaseError::number)
}
