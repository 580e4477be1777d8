//! Locks in a SQL database.
//!
//! A client is a row of `fenced_leases` with an expiry time on the database's clock. A held name is
//! a row of `fenced_locks`, and its queue is rows of `fenced_waiters`. Whoever finds that a holder
//! has left or expired moves the first live waiter into its row, and draws that grant's number
//! while no one else can touch the name.
//!
//! Each write is one message that the database carries through to its commit or its rollback, so a
//! client that freezes keeps no row locked. A [`Driver`] supplies the connection and the SQL text.

mod connections;
mod driver;
mod exchange;
mod labels;
mod lease;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod literal;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod routines;
pub(crate) mod schema;
mod setup;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::sync::Arc;

use async_trait::async_trait;

use self::connections::{Connections, Lane};
use self::driver::{Arg, Cells, Driver};
use self::lease::SqlLease;
#[cfg(feature = "mysql")]
pub(crate) use self::mysql::connect as mysql;
#[cfg(feature = "postgres")]
pub(crate) use self::postgres::connect as postgres;
#[cfg(feature = "sqlite")]
pub(crate) use self::sqlite::connect as sqlite;
use super::{Backend, Holder, Lease, Record, Scope, Terms};
use crate::{Finding, GrantId, Name, Namespace, Result};

/// One namespace in one database.
struct Database<D: Driver> {
    namespace: Namespace,
    connections: Connections<D>,
}

impl<D: Driver> Database<D> {
    async fn backend(driver: D, namespace: Namespace, create: bool) -> Result<Arc<dyn Backend>> {
        let connections = Connections::open(driver, create).await?;
        Ok(Arc::new(Arc::new(Self { namespace, connections })))
    }

    fn namespace(&self) -> Arg<'_> {
        Arg::Namespace(&self.namespace)
    }

    /// Runs a statement that is safe to repeat.
    async fn query(&self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<D::Row>> {
        self.connections.run_repeatable(Lane::Work, sql, args).await
    }

    /// Runs a statement that is safe to repeat and answers with one integer.
    async fn integer(&self, sql: &str, args: &[Arg<'_>]) -> Result<i64> {
        driver::only_integer(&self.query(sql, args).await?)
    }

    /// Lifts the issuer to `floor`, and returns where it stands once every number drawn so far is
    /// committed or void.
    async fn lift(&self, floor: i64) -> Result<i64> {
        self.integer(D::SQL.raise, &[self.namespace(), Arg::Integer(floor)]).await
    }
}

#[async_trait]
impl<D: Driver> Backend for Arc<Database<D>> {
    async fn open(&self, terms: Terms) -> Result<Box<dyn Lease>> {
        Ok(Box::new(SqlLease::open(self.clone(), terms).await?))
    }

    async fn inspect(&self, scope: Scope<'_>) -> Result<Vec<Record>> {
        // No name contains either byte.
        let (from, past) = match scope {
            Scope::Name(name) => (name.as_bytes(), 0x00),
            Scope::Prefix(prefix) => (prefix.as_bytes(), 0xff),
        };
        let until = [from, &[past]].concat();
        let args = [self.namespace(), Arg::Bytes(from), Arg::Bytes(&until)];
        let label = if self.connections.has_labels() { labels::OF_ENTRY } else { "NULL" };
        let rows =
            self.query(&format!(include_str!("shared/inspect.sql"), label = label), &args).await?;
        rows.iter().map(record).collect()
    }

    async fn remove(&self, name: &Name, grant: GrantId) -> Result<bool> {
        let records = self.inspect(Scope::Name(name)).await?;
        let present = records.iter().any(|record| record.grant == grant);
        if present {
            self.release(vec![(name.clone(), grant)]).await?;
        }
        Ok(present)
    }

    async fn watermark(&self) -> Result<i64> {
        self.lift(0).await
    }

    async fn raise(&self, floor: i64) -> Result<()> {
        self.lift(floor).await.map(drop)
    }

    async fn erase(&self) -> Result<()> {
        if self.connections.has_labels() {
            self.query("DELETE FROM fenced_labels WHERE namespace = $1", &[self.namespace()])
                .await?;
        }
        self.query(include_str!("shared/erase.sql"), &[self.namespace()]).await.map(drop)
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        let mut findings = Vec::from_iter(self.connections.driver.whereabouts());
        for check in D::CHECKS {
            let sql = format!("SELECT CASE WHEN {} THEN 1 ELSE 0 END", check.passes_if);
            findings.push(check.finding(self.integer(&sql, &[]).await? == 1));
        }
        Ok(findings)
    }
}

fn record(row: &impl Cells) -> Result<Record> {
    let (name, grant) = row.entry()?;
    let number = row.integer(2)?;
    let mut holder = Holder::decode(&row.bytes(3)?.unwrap_or_default());
    if let Some(label) = row.bytes(5)? {
        holder.label = String::from_utf8_lossy(&label).into_owned();
    }
    let age = row.duration(4)?;
    Ok(Record { name, grant, holds: number.is_some(), number, holder, age })
}
