//! MySQL and MariaDB: a namespace's counter row serialises its writes, and waiters poll.

use std::sync::Arc;

use async_trait::async_trait;
use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, MySqlPool};

use super::driver::{Arg, Check, Driver, Fault, Statements};
use super::literal::Spelling;
use super::{Database, schema};
use crate::backend::Backend;
use crate::{Error, Namespace, Result, Severity, Source, Url};

const SPELLING: Spelling = Spelling {
    now: "FLOOR(UNIX_TIMESTAMP(NOW(3)) * 1000)",
    bytes: ("X'", "'"),
    ops: |ops| format!("'{}'", super::driver::ops_json(ops)),
};

pub(crate) async fn connect(url: &Url, namespace: Namespace) -> Result<Arc<dyn Backend>> {
    Database::backend(MySql::new(crate::sql::mysql_options(url)?)?, namespace).await
}

/// The locks open up to three connections of their own with the pool's connect options, so a full
/// pool never delays them. The pool's `after_connect` hook does not run on those.
impl Source for MySqlPool {
    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        Database::backend(MySql::new((*self.connect_options()).clone())?, namespace).await
    }
}

struct MySql(MySqlConnectOptions);

impl MySql {
    fn new(options: MySqlConnectOptions) -> Result<Self> {
        if options.get_database().is_none() {
            return Err(Error::invalid("the connect options name no database"));
        }
        // Statements carry grant ids.
        Ok(Self(options.disable_statement_logging()))
    }
}

#[async_trait]
impl Driver for MySql {
    type Connection = MySqlConnection;
    type Row = MySqlRow;

    const SQL: Statements = Statements {
        renew: "CALL fenced_lock_renew($2, $3)",
        look: "CALL fenced_lock_look($1, $2, $3, '', 0)",
        exchange: "CALL fenced_lock_exchange($1, $2, $3)",
        end: "CALL fenced_lock_end($1, $2, $3)",
        raise: "CALL fenced_lock_raise($1, $2)",
    };
    const CHECKS: &[Check] = &[
        Check {
            topic: "durability",
            passes_if: "@@innodb_flush_log_at_trx_commit IN (1, 3)",
            passed: "every grant is flushed to disk",
            severity: Severity::Problem,
            failed: "commits are not flushed to disk, so a crash can make tokens repeat",
            remedy: "set innodb_flush_log_at_trx_commit = 1",
        },
        Check {
            topic: "replicas",
            passes_if: "NOT @@log_bin OR @@sync_binlog = 1",
            passed: "the binary log is off, or is flushed at every commit",
            severity: Severity::Warning,
            failed: "the binary log can lose grants in a crash, so a replica can reissue them",
            remedy: "set sync_binlog = 1, and run `fencectl recover` after each failover",
        },
        Check {
            topic: "primary",
            passes_if: "CAST(@@read_only AS CHAR) IN ('0', 'OFF')",
            passed: "the server takes writes",
            severity: Severity::Problem,
            failed: "the server is read-only",
            remedy: "point the URL at the primary",
        },
        Check {
            topic: "privileges",
            // The catalogue shows only the procedures that this account has rights to.
            passes_if: "(SELECT COUNT(*) FROM information_schema.routines \
                WHERE routine_schema = DATABASE() AND routine_name LIKE 'fenced|_lock|_%' \
                ESCAPE '|') >= 6",
            passed: "this account has the lock procedures",
            severity: Severity::Problem,
            failed: "a lock procedure is missing, or closed to this account",
            remedy: "run the output of `fencectl schema mysql --grant USER`",
        },
    ];
    const PARALLEL: usize = 1;

    async fn connect(&self) -> Result<MySqlConnection> {
        let mut connection = self.0.connect().await?;
        Self::run(&mut connection, include_str!("session.sql"), &[]).await?;
        Ok(connection)
    }

    async fn run(
        connection: &mut MySqlConnection,
        sql: &str,
        args: &[Arg<'_>],
    ) -> Result<Vec<MySqlRow>> {
        Ok(connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(SPELLING.render(sql, args)))).await?)
    }

    async fn install(connection: &mut MySqlConnection) -> Result<()> {
        // DELIMITER is a command of the `mysql` program. The server needs no such help.
        let lines = schema::MYSQL.lines().filter(|line| !line.starts_with("DELIMITER"));
        let script = lines.collect::<Vec<_>>().join("\n").replace("END //", "END;");
        Self::run(connection, &script, &[]).await.map(drop)
    }

    fn fault(error: &dyn DatabaseError) -> Option<Fault> {
        match error.try_downcast_ref::<MySqlDatabaseError>()?.number() {
            // No such table or procedure.
            1146 | 1305 => Some(Fault::Missing),
            // A lock timeout or a deadlock.
            1205 | 1213 => Some(Fault::Blocked),
            _ => None,
        }
    }
}
