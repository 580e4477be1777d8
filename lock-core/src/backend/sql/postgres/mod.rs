//! Postgres: names are serialised one by one, and hand-offs are pushed with `NOTIFY`.

mod checks;
mod listener;

use std::sync::Arc;

use async_trait::async_trait;
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, PgConnection, PgPool};

use super::driver::{Arg, Check, Driver, Fault, Statements, word};
use super::lease::Wakeups;
use super::literal::Spelling;
use super::{Database, schema};
use crate::backend::{Backend, Op, Step};
use crate::{Namespace, Result, Source, Url};

const SPELLING: Spelling =
    Spelling { now: "fenced_lock_clock()", bytes: (r"E'\\x", "'::bytea"), ops: arrays };

/// Three arguments: the steps, the names and the grants.
fn arrays(ops: &[Op]) -> String {
    let bytes = |bytes: &[u8]| [r"\\\\x", &hex::encode(bytes)].concat();
    let array =
        |element: &dyn Fn(&Op) -> String| ops.iter().map(element).collect::<Vec<_>>().join(",");
    format!(
        "'{{{}}}'::text[], E'{{{}}}'::bytea[], E'{{{}}}'::bytea[]",
        array(&|op| word(op.step).into()),
        array(&|op| bytes(op.name.as_bytes())),
        array(&|op| bytes(op.grant.as_bytes())),
    )
}

/// Starts every message, all of which is one transaction. Nothing is set for the session, which a
/// pooler would pass on to other clients. The timeout ends a wait that its client has given up on.
const PREAMBLE: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET LOCAL bytea_output = hex; SET LOCAL lock_timeout = '5s';\n";

pub(crate) async fn connect(url: &Url, namespace: Namespace) -> Result<Arc<dyn Backend>> {
    Database::backend(Postgres::new(crate::sql::postgres_options(url)?), namespace).await
}

/// The locks open up to four connections of their own with the pool's connect options, so a full
/// pool never delays them. The pool's `after_connect` hook does not run on those.
impl Source for PgPool {
    async fn into_backend(self, namespace: Namespace) -> Result<Arc<dyn Backend>> {
        Database::backend(Postgres::new((*self.connect_options()).clone()), namespace).await
    }
}

struct Postgres(PgConnectOptions);

impl Postgres {
    fn new(options: PgConnectOptions) -> Self {
        // Statements carry grant ids.
        Self(options.disable_statement_logging())
    }
}

#[async_trait]
impl Driver for Postgres {
    type Connection = PgConnection;
    type Row = PgRow;

    const SQL: Statements = Statements {
        renew: "SELECT fenced_lock_renew($2, $3)",
        look: include_str!("look.sql"),
        exchange: "SELECT * FROM fenced_lock_exchange($1, $2, $3)",
        end: "SELECT fenced_lock_end($2, $3)",
        raise: "SELECT fenced_lock_raise($1, $2)",
    };
    const CHECKS: &[Check] = checks::ALL;
    const PARALLEL: usize = 2;
    const PUSHES: bool = true;

    async fn connect(&self) -> Result<PgConnection> {
        Ok(self.0.connect().await?)
    }

    async fn run(connection: &mut PgConnection, sql: &str, args: &[Arg<'_>]) -> Result<Vec<PgRow>> {
        let message = [PREAMBLE, &SPELLING.render(sql, args)].concat();
        Ok(connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(message))).await?)
    }

    fn exchange(ops: &[Op]) -> &'static str {
        match ops {
            [Op { step: Step::Join, .. }] => "SELECT * FROM fenced_lock_join($1, $2, $3)",
            [Op { step: Step::Release, .. }] => "SELECT * FROM fenced_lock_leave($1, $2, $3)",
            _ => Self::SQL.exchange,
        }
    }

    async fn install(connection: &mut PgConnection) -> Result<()> {
        let script = include_str!("install.sql").replace("$schema", schema::POSTGRES);
        Self::run(connection, &script, &[]).await.map(drop)
    }

    fn fault(error: &dyn DatabaseError) -> Option<Fault> {
        match &*error.code()? {
            // An undefined table or function.
            "42P01" | "42883" => Some(Fault::Missing),
            // A lock timeout or a deadlock.
            "55P03" | "40P01" => Some(Fault::Blocked),
            _ => None,
        }
    }

    async fn listen(&self, wakeups: &Wakeups) {
        listener::run(&self.0, wakeups).await;
    }
}
