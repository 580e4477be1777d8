//! The calls that need no lease.

use std::sync::Arc;

use async_trait::async_trait;

use super::connections::Connections;
use super::database::Database;
use super::driver::{Arg, Driver};
use super::labels;
use super::lease::SqlLease;
use super::row::Columns;
use crate::backend::{Backend, Entry, Holder, Lease, Scope, Terms, note_progress};
use crate::recipes::part::MARK;
use crate::{Finding, GrantId, Name, Namespace, Result};

impl<D: Driver> Database<D> {
    pub fn backend(driver: D, namespace: Namespace, create: bool) -> Arc<dyn Backend> {
        let connections = Connections::new(driver, create);
        Arc::new(Arc::new(Self { namespace, connections }))
    }

    /// The name that follows the page at `start`, unless that reaches `until`.
    async fn next_page(&self, start: &[u8], until: &[u8]) -> Result<Option<Vec<u8>>> {
        let sql = format!(
            "SELECT name FROM fenced_locks WHERE namespace = $1 AND name >= $2 AND name < $3 \
             ORDER BY name LIMIT 1 OFFSET {}",
            D::PAGE
        );
        let args = [self.namespace(), Arg::Bytes(start), Arg::Bytes(until)];
        self.query(&sql, &args).await?.first().map_or(Ok(None), |row| row.bytes(0))
    }
}

#[async_trait]
impl<D: Driver> Backend for Arc<Database<D>> {
    async fn open(&self, terms: Terms) -> Result<Box<dyn Lease>> {
        Ok(Box::new(SqlLease::open(self.clone(), terms).await?))
    }

    async fn inspect(&self, scope: Scope<'_>) -> Result<Vec<Entry>> {
        // No name contains either byte.
        let (from, past) = match scope {
            Scope::Name(name) => (name.to_string(), 0x00),
            Scope::Prefix(prefix) => (prefix.to_owned(), 0xff),
            Scope::Parts(base) => (format!("{base}{MARK}"), 0xff),
        };
        let until = [from.as_bytes(), &[past]].concat();
        self.connections.ready().await?;
        let label = if self.connections.has_labels() { labels::OF_ENTRY } else { "NULL" };
        let inspect = format!(include_str!("shared/inspect.sql"), label = label);
        // One name, and the parts of one recipe, are read at one instant.
        let is_paged = matches!(scope, Scope::Prefix(_));
        let (mut placed, mut from) = (Vec::new(), Some(from.into_bytes()));
        while let Some(start) = from {
            from = if is_paged { self.next_page(&start, &until).await? } else { None };
            let end = from.as_ref().unwrap_or(&until);
            let args = [self.namespace(), Arg::Bytes(&start), Arg::Bytes(end)];
            for row in self.query(&inspect, &args).await? {
                placed.push((entry(&row)?, row.integer(6)?));
            }
            note_progress();
        }
        placed.sort_by(|(a, a_place), (b, b_place)| (&a.name, a_place).cmp(&(&b.name, b_place)));
        Ok(placed.into_iter().map(|(entry, _)| entry).collect())
    }

    async fn remove(&self, name: &Name, grant: GrantId) -> Result<bool> {
        let entries = self.inspect(Scope::Name(name)).await?;
        let present = entries.iter().any(|entry| entry.grant == grant);
        if present {
            self.release(vec![(name.clone(), grant)]).await?;
        }
        Ok(present)
    }

    async fn watermark(&self) -> Result<i64> {
        self.lift(0).await
    }

    async fn position(&self) -> Result<i64> {
        self.integer(D::SQL.position, &[self.namespace()]).await
    }

    async fn raise(&self, floor: i64) -> Result<()> {
        self.lift(floor).await.map(drop)
    }

    async fn erase(&self) -> Result<()> {
        self.connections.ready().await?;
        if self.connections.has_labels() {
            self.query("DELETE FROM fenced_labels WHERE namespace = $1", &[self.namespace()])
                .await?;
        }
        self.query(include_str!("shared/erase.sql"), &[self.namespace()]).await.map(drop)
    }

    async fn require_labels(&self) -> Result<()> {
        self.connections.ready().await?;
        if !self.connections.has_labels() {
            self.connections.look_for_labels().await?;
        }
        if self.connections.has_labels() { Ok(()) } else { Err(labels::no_table()) }
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.connections.ready().await?;
        let mut findings = Vec::from_iter(self.connections.driver.whereabouts());
        for check in D::CHECKS {
            let sql = format!("SELECT CASE WHEN {} THEN 1 ELSE 0 END", check.passes_if);
            findings.push(check.finding(self.integer(&sql, &[]).await? == 1));
        }
        Ok(findings)
    }
}

fn entry(row: &impl Columns) -> Result<Entry> {
    let (name, grant) = row.entry()?;
    let number = row.integer(2)?;
    let mut holder = Holder::decode(&row.bytes(3)?.unwrap_or_default());
    if let Some(label) = row.bytes(5)? {
        holder.label = String::from_utf8_lossy(&label).into_owned();
    }
    let age = row.duration(4)?;
    Ok(Entry { name, grant, holds: number.is_some(), number, holder, age })
}
