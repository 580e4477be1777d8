//! A database for one case, and one way to run SQL in all three dialects.

use std::{marker::PhantomData, net::SocketAddr};

use anyhow::{Result, ensure};
use fenced_store::{Claim, Store, Transaction, sql, sql::SqlDatabase};
use fenced_tests::{
    eventually,
    proxy::Proxy,
    servers::{self, Kind, Link},
};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use lock_core::Locks;
use sqlx::{AssertSqlSafe, Executor, Pool, Row, pool::PoolOptions};

pub type Connection<DB> = <DB as sqlx::Database>::Connection;

pub trait Sql: SqlDatabase {
    const KIND: Kind;

    /// The SQL lock back end, on the caller's pool.
    async fn locks(pool: Pool<Self>) -> lock_core::Result<Locks>;

    /// Runs statements unprepared, which every pooler allows. Every column must be an integer.
    fn rows<'c>(
        connection: &'c mut Connection<Self>,
        sql: &str,
    ) -> BoxStream<'c, sqlx::Result<Vec<i64>>>;
}

macro_rules! sql {
    ($($db:ident),+) => {$(
        impl Sql for sqlx::$db {
            const KIND: Kind = Kind::$db;

            async fn locks(pool: Pool<Self>) -> lock_core::Result<Locks> {
                Locks::connect(pool).await
            }

            fn rows<'c>(
                connection: &'c mut Connection<Self>,
                sql: &str,
            ) -> BoxStream<'c, sqlx::Result<Vec<i64>>> {
                let rows = connection.fetch(sqlx::raw_sql(AssertSqlSafe(sql.to_owned())));
                rows.map(|row| {
                    let row = row?;
                    (0..row.len()).map(|column| row.try_get_unchecked(column)).collect()
                })
                .boxed()
            }
        }
    )+};
}

sql!(Sqlite, Postgres, MySql);

/// Runs statements, and returns the first value, or 0 if there is none.
pub async fn run<DB: Sql>(connection: &mut Connection<DB>, sql: &str) -> fenced_store::Result<i64> {
    let values: Vec<_> = DB::rows(connection, sql).try_concat().await?;
    Ok(values.first().copied().unwrap_or(0))
}

pub async fn get<DB: Sql>(connection: &mut Connection<DB>, key: &str) -> fenced_store::Result<i64> {
    run::<DB>(connection, &format!("SELECT v FROM cells WHERE k = '{key}'")).await
}

pub async fn set<DB: Sql>(
    connection: &mut Connection<DB>,
    key: &str,
    value: i64,
) -> fenced_store::Result<()> {
    let otherwise = match DB::KIND {
        Kind::MySql => "ON DUPLICATE KEY UPDATE",
        _ => "ON CONFLICT (k) DO UPDATE SET",
    };
    let sql = format!("INSERT INTO cells VALUES ('{key}', {value}) {otherwise} v = {value}");
    run::<DB>(connection, &sql).await.map(drop)
}

/// Begins a guarded transaction, sets `key` to 1 in it, and leaves it open.
pub async fn stage<'c, DB: Sql>(
    claim: &'c mut Claim<DB>,
    key: &str,
) -> Result<Transaction<'c, DB>> {
    let mut tx = claim.begin().await?;
    set::<DB>(&mut tx, key, 1).await?;
    Ok(tx)
}

/// A database with a table `cells` of integers, and none of Fenced's tables until a store opens.
pub struct Place<DB> {
    pub link: Link,
    /// What each new connection runs first.
    session: Option<String>,
    database: PhantomData<fn() -> DB>,
}

impl<DB: Sql> Place<DB> {
    pub async fn new() -> Result<Self> {
        Self::create(servers::shared(DB::KIND).await?.database_link().await?).await
    }

    pub async fn create(link: Link) -> Result<Self> {
        link.execute("CREATE TABLE cells (k VARCHAR(40) PRIMARY KEY, v BIGINT NOT NULL)").await?;
        Ok(Self::at(link))
    }

    pub fn at(link: Link) -> Self {
        Self { link, session: None, database: PhantomData }
    }

    pub fn with_session(&self, sql: &str) -> Self {
        Self { session: Some(sql.into()), ..Self::at(self.link.clone()) }
    }

    pub fn via(&self, address: SocketAddr) -> Self {
        Self::at(self.link.clone().via([address]))
    }

    pub async fn proxied(&self) -> Result<(Proxy, Self)> {
        let proxy = Proxy::start(servers::shared(DB::KIND).await?.address()).await?;
        let place = self.via(proxy.address());
        Ok((proxy, place))
    }

    /// The same database, as a new user who has `privileges` on `cells` and on `tables`.
    pub async fn as_user(&self, label: &str, privileges: &str, tables: &[&str]) -> Result<Self> {
        let user = format!("{}_{label}", self.link.database_name());
        let mut sql = format!("CREATE USER {user};");
        for table in tables.iter().chain(&["cells"]) {
            sql += &format!("GRANT {privileges} ON {table} TO {user};");
        }
        self.link.execute(&sql).await?;
        Ok(Self::at(self.link.clone().login(&user, "")))
    }

    pub async fn pool(&self, size: u32) -> fenced_store::Result<Pool<DB>> {
        let mut options = PoolOptions::<DB>::new().max_connections(size);
        if let Some(sql) = self.session.clone() {
            options = options.after_connect(move |connection, _| {
                Box::pin(DB::rows(connection, &sql).try_for_each(|_| async { Ok(()) }))
            });
        }
        sql::connect(&self.link.to_string().parse()?, options).await
    }

    pub async fn store(&self) -> fenced_store::Result<Store<DB>> {
        Store::new(self.pool(4).await?).await
    }

    /// A committed value, as a new connection sees it.
    pub async fn committed(&self, key: &str) -> Result<i64> {
        let sql = format!("SELECT COALESCE((SELECT v FROM cells WHERE k = '{key}'), 0)");
        Ok(self.link.query_text(&sql).await?.parse()?)
    }

    /// Whether a session in this database is waiting for a fence.
    pub async fn has_waiter(&self) -> Result<bool> {
        let waiters = match DB::KIND {
            Kind::Postgres => {
                "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
            }
            _ => "information_schema.processlist WHERE db = DATABASE() AND state = 'User lock'",
        };
        Ok(self.link.query_text(&format!("SELECT COUNT(*) FROM {waiters}")).await? != "0")
    }

    pub async fn expect(&self, cells: &[(&str, i64)]) -> Result<()> {
        for (key, expected) in cells {
            let found = self.committed(key).await?;
            ensure!(found == *expected, "{key} is {found} and not {expected}");
        }
        Ok(())
    }
}

/// All that a holder needs.
pub const DATA_PRIVILEGES: &str = "SELECT, INSERT, UPDATE, DELETE";

/// Checks that an error's message has `part` in it.
pub fn says(error: &fenced_store::Error, part: &str) -> Result<()> {
    ensure!(error.to_string().contains(part), "{part:?} is missing from: {error}");
    Ok(())
}

/// MariaDB dates a table in whole seconds, and a test can restore one within a second of making it.
pub async fn until_a_later_second() -> Result<()> {
    let began = tokio::time::Instant::now();
    eventually("a second has passed", || async { began.elapsed().as_millis() > 1100 }).await
}
