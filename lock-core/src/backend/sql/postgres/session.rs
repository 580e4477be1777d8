//! A connection, and the statements that it has prepared.
//!
//! They are prepared and run in SQL, with `PREPARE` and `EXECUTE`. The protocol's own way takes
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

/// The functions that carry out an exchange. All take the same arguments.
const FUNCTIONS: [&str; 3] = ["fenced_lock_exchange", "fenced_lock_join", "fenced_lock_leave"];

pub(super) struct Session {
    pub connection: PgConnection,
    state: State,
}

enum State {
    /// It has made this many exchanges.
    Young(u32),
    /// For the functions in this schema. The names of its statements end in the suffix.
    Prepared {
        schema: String,
        suffix: u64,
    },
    Plain,
}

/// A call of one of [`FUNCTIONS`].
pub(super) struct Call<'a> {
    pub mark: &'a str,
    pub schema: &'a str,
    pub function: &'a str,
    pub arguments: &'a str,
}

/// The function that `sql` calls, if it is an exchange and nothing else.
pub(super) fn function_of(sql: &str) -> Option<&str> {
    let function = sql.strip_prefix("SELECT * FROM ")?.strip_suffix("($1, $2, $3)")?;
    FUNCTIONS.contains(&function).then_some(function)
}

impl Session {
    pub fn new(connection: PgConnection) -> Self {
        Self { connection, state: State::Young(0) }
    }

    /// Sends plain text.
    pub async fn send(&mut self, sql: &str) -> Result<Vec<PgRow>> {
        Ok(self.message([PREAMBLE, sql].concat()).await?)
    }

    /// Makes `call` through a prepared statement. `None` means that nothing was done, and it has
    /// to go as plain text.
    pub async fn execute(&mut self, call: Call<'_>) -> Result<Option<Vec<PgRow>>> {
        match &mut self.state {
            State::Young(WORTHWHILE) => self.state = self.prepare(call.schema).await?,
            State::Young(exchanges) => *exchanges += 1,
            _ => {}
        }
        let Call { mark, function, arguments, .. } = call;
        let sql = match &self.state {
            State::Prepared { schema, suffix } if schema == call.schema => {
                format!("{mark} EXECUTE {function}_{suffix:x}({arguments})")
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
        let prepare = |function| {
            format!(
                include_str!("prepare.sql"),
                function = function,
                suffix = suffix,
                schema = schema,
                path = path
            )
        };
        self.send(&FUNCTIONS.map(prepare).concat()).await?;
        Ok(State::Prepared { schema: schema.to_owned(), suffix })
    }

    async fn message(&mut self, sql: String) -> sqlx::Result<Vec<PgRow>> {
        self.connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql))).await
    }
}
