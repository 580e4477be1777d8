//! MySQL and MariaDB: a namespace's counter row serialises its writes, and waiters poll.

mod cluster;
mod dialer;
mod procedures;

use std::sync::Arc;

use async_trait::async_trait;
use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlDatabaseError, MySqlRow};
use sqlx::{AssertSqlSafe, Executor, MySqlConnection, MySqlPool, Row};

use self::dialer::{Dialer, Server};
use self::procedures::Procedures;
use super::database::Database;
use super::driver::{Arg, Check, Driver, Fault, Installed, Statements};
use super::literal::Syntax;
use super::row::only_integer;
use super::{routines, schema, setup};
use crate::backend::Backend;
use crate::{Error, Namespace, Result, Severity, Source, Url};

const SYNTAX: Syntax = Syntax {
    now: "FLOOR(UNIX_TIMESTAMP(NOW(3)) * 1000)",
    bytes: MySql::BYTES,
    ops: |ops| format!("'{}'", super::driver::ops_json(ops)),
};

/// Fails if the server is read-only, which by itself stops neither a read nor a `SUPER` account.
/// MySQL has no `IF` outside a routine, so it fails by giving a variable an impossible value.
const WRITABLE: &str = include_str!("writable.sql");

/// Whether the procedures would read their ops in two or four bytes a letter, and know none of them.
const WIDE_CHARACTERS: &str =
    "SELECT 0 /*M! OR @@character_set_database IN ('ucs2', 'utf16', 'utf16le', 'utf32') */";

pub(crate) async fn connect(
    url: &Url,
    namespace: Namespace,
    create: bool,
) -> Result<Arc<dyn Backend>> {
    let server = Server::At(crate::sql::mysql_options(url)?.into());
    MySql::backend(server, namespace, create)
}

/// The locks open up to three connections of their own, so a full pool never delays them. Each takes
/// the connect options that the pool has at that moment. Its `after_connect` hook does not run.
impl Source for MySqlPool {
    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        MySql::backend(Server::OfPool(self), namespace, true)
    }

    async fn into_existing_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        MySql::backend(Server::OfPool(self), namespace, false)
    }
}

struct MySql {
    dialer: Dialer,
    procedures: Procedures,
}

impl MySql {
    fn backend(server: Server, namespace: Namespace, create: bool) -> Result<Arc<dyn Backend>> {
        let dialer = Dialer::new(server);
        if dialer.options().get_database().is_none() {
            return Err(Error::invalid("the connect options name no database"));
        }
        Ok(Database::backend(
            Self { dialer, procedures: Procedures::new(create) },
            namespace,
            create,
        ))
    }
}

async fn send(connection: &mut MySqlConnection, sql: String) -> Result<Vec<MySqlRow>> {
    Ok(connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql))).await?)
}

async fn send_if_writable(connection: &mut MySqlConnection, sql: &str) -> Result<Vec<MySqlRow>> {
    // An empty statement is an error here.
    let sql = sql.trim_end_matches([';', '\n']);
    // Also afterwards: a commit that followed the switch may never reach the new primary.
    send(connection, format!("{WRITABLE};{sql};{WRITABLE}")).await
}

#[async_trait]
impl Driver for MySql {
    type Connection = MySqlConnection;
    type Row = MySqlRow;

    const SQL: Statements = Statements {
        renew: "CALL fenced_lock_renew($2, $3)",
        look: "CALL fenced_lock_look($1, $2, $3, '', 0)",
        exchange: "CALL fenced_lock_exchange_2($1, $2, $3)",
        wanted: include_str!("wanted.sql"),
        end: "CALL fenced_lock_end($1, $2, $3)",
        raise: "CALL fenced_lock_raise($1, $2)",
        position: include_str!("../shared/position.sql"),
        create_labels: include_str!("labels.sql"),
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
        Check::connections(include_str!("connections.sql")),
    ];
    // The procedure takes some one by one, while the namespace's other writes wait.
    const BATCH: usize = 128;
    const PARALLEL: usize = 1;

    async fn connect(&self) -> Result<MySqlConnection> {
        let mut connection = self.dialer.connect().await?;
        let rows = send(&mut connection, include_str!("session.sql").into()).await?;
        let variable = |row: &MySqlRow| Ok((row.try_get_unchecked(0)?, row.try_get_unchecked(1)?));
        cluster::refuse_multi_primary(&rows.iter().map(variable).collect::<Result<_>>()?)?;
        Ok(connection)
    }

    async fn run(
        &self,
        connection: &mut MySqlConnection,
        sql: &str,
        args: &[Arg<'_>],
    ) -> Result<Vec<MySqlRow>> {
        let rendered = SYNTAX.render(sql, args);
        match sql.ends_with(Self::SQL.exchange) {
            true => self.procedures.exchange(connection, rendered).await,
            false => send_if_writable(connection, &rendered).await,
        }
    }

    async fn survey(&self, connection: &mut MySqlConnection) -> Result<Installed> {
        let format = setup::format::<Self>(self.run(connection, setup::READ_FORMAT, &[]).await)?;
        let routines = match self.procedures.survey(connection).await {
            // MariaDB writes the list to disk to read it. One that is missing shows when it is called.
            Err(error) if format.is_some() && crate::sql::is_full(&error) => true,
            found => found?,
        };
        Ok(Installed { format, routines })
    }

    async fn install(&self, connection: &mut MySqlConnection, found: Installed) -> Result<()> {
        self.procedures.accept_older();
        if only_integer(&send(connection, WIDE_CHARACTERS.into()).await?)? == 1 {
            return Err(Error::invalid(
                "MariaDB runs procedures in the database's character set, which has to include \
                 ASCII: run ALTER DATABASE CHARACTER SET utf8mb4, which changes no table",
            ));
        }
        let script = if found.format.is_some() { routines::PROCEDURES } else { schema::MYSQL };
        // DELIMITER is a command of the `mysql` program. The server needs no such help.
        let lines = script.lines().filter(|line| !line.starts_with("DELIMITER"));
        let script = lines.collect::<Vec<_>>().join("\n").replace("END //", "END;");
        send(connection, script).await.map(drop)
    }

    fn fault(error: &dyn DatabaseError) -> Option<Fault> {
        match error.try_downcast_ref::<MySqlDatabaseError>()?.number() {
            // No such table or procedure.
            1146 | 1305 => Some(Fault::Missing),
            // A lock timeout or a deadlock.
            1205 | 1213 => Some(Fault::Blocked),
            // On a table, or on a procedure.
            1142 | 1370 => Some(Fault::Denied),
            // What `WRITABLE` fails with, and the server's own refusals.
            1231 | 1792 | 1836 => Some(Fault::ReadOnly),
            _ => None,
        }
    }
}
