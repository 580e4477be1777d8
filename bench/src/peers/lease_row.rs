//! A row per name with an owner and an expiry, taken by a conditional `UPDATE`.
//!
//! The row is made once and stays, so a failed attempt writes nothing. Each task has a connection
//! of its own, which saves it the waits and pings of a pool. On SQLite a client's tasks share one,
//! since its writers would otherwise sleep in the busy handler. [`connect_pooled`] is the everyday form.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use fenced_tests::servers::Kind;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{Connection as _, MySqlConnection, PgConnection, PgPool, SqliteConnection};
use tokio::sync::Mutex;

use super::{Client, Lock, TTL};
use crate::rig::Place;

const POLL: Duration = Duration::from_millis(1);

/// One statement, with numbered parameters and, for MySQL, with question marks.
struct Statement(&'static str, &'static str);

const ADD: Statement = Statement(
    "INSERT INTO leases VALUES ($1, 0, 0) ON CONFLICT DO NOTHING",
    "INSERT IGNORE INTO leases VALUES (?, 0, 0)",
);
const TAKE: Statement = Statement(
    "UPDATE leases SET owner = $1, expires = $2 WHERE expires < $3 AND name = $4",
    "UPDATE leases SET owner = ?, expires = ? WHERE expires < ? AND name = ?",
);
const FREE: Statement = Statement(
    "UPDATE leases SET expires = 0 WHERE owner = $1 AND name = $2",
    "UPDATE leases SET expires = 0 WHERE owner = ? AND name = ?",
);

pub struct Table {
    place: Place,
    shared: Option<Arc<Mutex<Connection>>>,
    pool: Option<PgPool>,
}

pub async fn connect(place: &Place) -> Result<Table> {
    let create = include_str!("lease_row.sql");
    let mut connection = Connection::open(place).await?;
    connection.run(&Statement(create, create), &[], None).await?;
    let shared = (place.kind == Kind::Sqlite).then(|| Arc::new(Mutex::new(connection)));
    Ok(Table { place: place.clone(), shared, pool: None })
}

/// On Postgres, through one sqlx pool with its default settings.
pub async fn connect_pooled(place: &Place) -> Result<Table> {
    let pool = Some(PgPool::connect(&place.link.for_sqlx()).await?);
    Ok(Table { pool, ..connect(place).await? })
}

#[async_trait]
impl Client for Table {
    async fn prepare(&self, name: &str) -> Result<Box<dyn Lock>> {
        let connection = match (&self.shared, &self.pool) {
            (Some(shared), _) => shared.clone(),
            (_, Some(pool)) => Arc::new(Mutex::new(Connection::Pool(pool.clone()))),
            _ => Arc::new(Mutex::new(Connection::open(&self.place).await?)),
        };
        let lease = Lease { connection, name: name.into(), owner: fastrand::i64(1..) };
        lease.run(&ADD, &[]).await?;
        Ok(Box::new(lease))
    }
}

struct Lease {
    connection: Arc<Mutex<Connection>>,
    name: String,
    owner: i64,
}

impl Lease {
    async fn run(&self, statement: &Statement, numbers: &[i64]) -> Result<bool> {
        self.connection.lock().await.run(statement, numbers, Some(&self.name)).await
    }
}

#[async_trait]
impl Lock for Lease {
    async fn acquire(&mut self) -> Result<Option<i64>> {
        loop {
            let now = UNIX_EPOCH.elapsed()?;
            let (expires, now) = ((now + TTL).as_millis().try_into()?, now.as_millis().try_into()?);
            if self.run(&TAKE, &[self.owner, expires, now]).await? {
                return Ok(None);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn release(&mut self) -> Result<()> {
        ensure!(self.run(&FREE, &[self.owner]).await?, "the lease was lost");
        Ok(())
    }
}

enum Connection {
    Postgres(PgConnection),
    Pool(PgPool),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Connection {
    async fn open(place: &Place) -> Result<Self> {
        let url = place.link.for_sqlx();
        Ok(match place.kind {
            Kind::Postgres => Self::Postgres(PgConnection::connect(&url).await?),
            Kind::MySql => Self::MySql(MySqlConnection::connect(&url).await?),
            _ => {
                // As durable as Fenced makes its own file.
                let options = (url.parse::<SqliteConnectOptions>()?.create_if_missing(true))
                    .journal_mode(SqliteJournalMode::Wal)
                    .synchronous(SqliteSynchronous::Full)
                    .busy_timeout(TTL);
                Self::Sqlite(SqliteConnection::connect_with(&options).await?)
            }
        })
    }

    /// Binds the numbers and then the name, and says whether a row changed.
    async fn run(&mut self, sql: &Statement, numbers: &[i64], name: Option<&str>) -> Result<bool> {
        macro_rules! changed {
            ($connection:expr, $sql:expr) => {{
                let query = numbers.iter().fold(sqlx::query($sql), |query, n| query.bind(n));
                let query = name.into_iter().fold(query, |query, name| query.bind(name));
                query.execute($connection).await?.rows_affected() > 0
            }};
        }
        Ok(match self {
            Self::Postgres(connection) => changed!(connection, sql.0),
            Self::Pool(pool) => changed!(&*pool, sql.0),
            Self::Sqlite(connection) => changed!(connection, sql.0),
            Self::MySql(connection) => changed!(connection, sql.1),
        })
    }
}
