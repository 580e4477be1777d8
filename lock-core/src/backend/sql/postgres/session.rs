//! A connection, and the statement that it has prepared for exchanges.
//!
//! That is prepared and run in SQL, with `PREPARE` and `EXECUTE`. The protocol's own way takes
//! several messages and commits at the last, so a client that froze before it would keep names locked.
//!
//! Nothing is set for the session. So if a pooler is taken for a direct connection, all that its
//! other clients inherit is a statement that they never call.

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, PgConnection};

use crate::Result;
use crate::backend::sql::row::only_integer;

/// Starts every plain message, all of which is one transaction. The timeout ends a wait that its
/// client has given up on.
const PREAMBLE: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET LOCAL bytea_output = hex; SET LOCAL lock_timeout = '5s';\n";

/// Preparing costs about as much as it saves in this many exchanges. Most commands make fewer.
const WORTHWHILE: u32 = 32;

pub(super) struct Session {
    pub connection: PgConnection,
    state: State,
}

enum State {
    /// It has made this many exchanges.
    Young(u32),
    /// For the function in this schema. The statement's name ends in the suffix.
    Prepared {
        schema: String,
        suffix: u64,
    },
    Plain,
}

impl Session {
    pub fn new(connection: PgConnection) -> Self {
        Self { connection, state: State::Young(0) }
    }

    /// Sends plain text.
    pub async fn send(&mut self, sql: &str) -> Result<Vec<PgRow>> {
        Ok(self.message([PREAMBLE, sql].concat()).await?)
    }

    /// Makes an exchange through the prepared statement. `None` means that nothing was done, and
    /// it has to go as plain text.
    pub async fn exchange(
        &mut self,
        mark: &str,
        home: &str,
        arguments: &str,
    ) -> Result<Option<Vec<PgRow>>> {
        match &mut self.state {
            State::Young(WORTHWHILE) => self.state = self.prepare(home).await?,
            State::Young(exchanges) => *exchanges += 1,
            _ => {}
        }
        let sql = match &self.state {
            State::Prepared { schema, suffix } if schema == home => {
                format!("{mark} EXECUTE fenced_lock_exchange_{suffix:x}({arguments})")
            }
            _ => return Ok(None),
        };
        match self.message(sql).await {
            // The statement is gone, or the default isolation level has changed.
            Err(sqlx::Error::Database(error))
                if matches!(error.code().as_deref(), Some("26000" | "25001")) =>
            {
                self.state = State::Plain;
                Ok(None)
            }
            rows => Ok(Some(rows?)),
        }
    }

    async fn prepare(&mut self, schema: &str) -> Result<State> {
        if only_integer(&self.send(include_str!("direct.sql")).await?)? == 0 {
            return Ok(State::Plain);
        }
        let suffix = rand::random();
        let path = format!("{schema}, pg_temp").replace('\\', r"\\").replace('\'', "''");
        let sql =
            format!(include_str!("prepare.sql"), suffix = suffix, schema = schema, path = path);
        self.send(&sql).await?;
        Ok(State::Prepared { schema: schema.to_owned(), suffix })
    }

    async fn message(&mut self, sql: String) -> sqlx::Result<Vec<PgRow>> {
        self.connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql))).await
    }
}
