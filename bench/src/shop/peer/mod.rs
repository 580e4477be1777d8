//! Orders and transfers without Fenced: one call to the database, which commits by itself.
//!
//! It stores the same rows as the service. No run has a refusal, so there it only rolls back.

use anyhow::{Result, bail};
use async_trait::async_trait;
use demo_inventory::Executor;
use demo_inventory::model::{Command, Outcome, Request};
use fenced_store::{Error, ErrorKind};
use fenced_tests::servers::Kind;
use futures_util::future::try_join_all;
use lock_core::url::Scheme;
use lock_core::{Namespace, Url};
use parking_lot::Mutex;
use sqlx::pool::PoolOptions;
use sqlx::{MySqlConnection, PgConnection, Row, SqliteConnection, query, raw_sql};
use tokio::sync::Semaphore;

/// What the peer is called on a store, and the statements that install it there.
pub fn routines(store: Kind) -> (&'static str, &'static str) {
    match store {
        Kind::Postgres => ("one stored function", include_str!("postgres.sql")),
        Kind::MySql => ("one stored procedure", include_str!("mysql.sql")),
        _ => ("one trigger", include_str!("sqlite.sql")),
    }
}

/// It keeps its own connections, because sqlx's pool spends a round trip on each that comes back.
pub struct Peer {
    store: Url,
    namespace: Namespace,
    turns: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

impl Peer {
    pub async fn open(store: Url, namespace: Namespace, connections: usize) -> Result<Self> {
        let idle = try_join_all((0..connections).map(|_| Connection::open(&store))).await?;
        Ok(Self { store, namespace, turns: Semaphore::new(connections), idle: idle.into() })
    }

    async fn carry_out(&self, request: &Request) -> Result<Outcome> {
        let _turn = self.turns.acquire().await?;
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => Connection::open(&self.store).await?,
        };
        let outcome = connection.call(&self.namespace, request).await?;
        self.idle.lock().push(connection);
        Ok(outcome)
    }
}

#[async_trait]
impl Executor for Peer {
    async fn execute(&self, request: Request) -> fenced_store::Result<Outcome> {
        self.carry_out(&request).await.map_err(|error| {
            eprintln!("The peer failed: {error:#}");
            Error::wrap(ErrorKind::Other, error)
        })
    }
}

enum Connection {
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Connection {
    /// With the options that the service's own connections have.
    async fn open(store: &Url) -> Result<Self> {
        macro_rules! open {
            ($db:ty) => {{
                let pool = fenced_store::sql::connect(store, PoolOptions::<$db>::new()).await?;
                pool.acquire().await?.detach()
            }};
        }
        Ok(match store.scheme() {
            Scheme::Postgres => {
                let mut connection = open!(sqlx::Postgres);
                // Each statement is planned once, and by index however small its table is then.
                // A join can only be a nested loop, which takes the rows in name order.
                let settings = "SET plan_cache_mode = force_generic_plan; \
                    SET enable_seqscan = off; SET enable_bitmapscan = off; \
                    SET enable_hashjoin = off; SET enable_mergejoin = off";
                raw_sql(settings).execute(&mut connection).await?;
                Self::Postgres(connection)
            }
            Scheme::MySql => Self::MySql(open!(sqlx::MySql)),
            _ => Self::Sqlite(open!(sqlx::Sqlite)),
        })
    }

    async fn call(&mut self, namespace: &str, request: &Request) -> Result<Outcome> {
        let Request { command, id, key, .. } = request;
        macro_rules! call {
            ($connection:expr, $sql:expr, $($argument:expr),*) => {{
                let call = query($sql).bind(namespace).bind(key.as_str());
                let call = call.bind(command.fingerprint()).bind(id.as_str())$(.bind($argument))*;
                let rows = call.fetch_all($connection).await?;
                let Some(row) = rows.first() else { bail!("it gave no answer") };
                Ok(serde_json::from_str(row.try_get_unchecked(0)?)?)
            }};
        }
        macro_rules! then_answer {
            ($insert:literal) => {
                concat!(
                    $insert,
                    "; SELECT iif(fingerprint = $3, outcome, '{\"Err\":\"key_reused\"}') \
                     FROM inventory_answers WHERE namespace = $1 AND idempotency_key = $2"
                )
            };
        }
        match command {
            Command::Order { lines, .. } => {
                let mut lines: Vec<_> = lines.iter().map(|(a, b)| (a.as_str(), b.get())).collect();
                lines.sort_unstable();
                let json = || serde_json::to_string(&lines);
                match self {
                    Self::Postgres(db) => {
                        let (skus, quantities): (Vec<_>, Vec<_>) = lines.into_iter().unzip();
                        call!(db, "SELECT peer_order($1, $2, $3, $4, $5, $6)", skus, quantities)
                    }
                    Self::MySql(db) => call!(db, "CALL peer_order(?, ?, ?, ?, ?)", json()?),
                    Self::Sqlite(db) => {
                        let sql =
                            then_answer!("INSERT INTO peer_order VALUES ($1, $2, $3, $4, $5)");
                        call!(db, sql, json()?)
                    }
                }
            }
            Command::Transfer { from, to, amount, .. } => {
                let (from, to, amount) = (from.as_str(), to.as_str(), amount.get());
                match self {
                    Self::Postgres(db) => {
                        call!(db, "SELECT peer_pay($1, $2, $3, $4, $5, $6, $7)", from, to, amount)
                    }
                    Self::MySql(db) => {
                        call!(db, "CALL peer_pay(?, ?, ?, ?, ?, ?, ?)", from, to, amount)
                    }
                    Self::Sqlite(db) => {
                        let sql = then_answer!(
                            "INSERT INTO peer_pay VALUES ($1, $2, $3, $4, $5, $6, $7)"
                        );
                        call!(db, sql, from, to, amount)
                    }
                }
            }
            _ => bail!("it takes only orders and transfers"),
        }
    }
}
