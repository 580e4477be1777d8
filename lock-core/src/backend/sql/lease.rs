//! One client's lease.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::connections::Purpose;
use super::database::Database;
use super::driver::{Arg, BATCH, Driver};
use super::exchange::lease_over;
use super::labels::{self, Labelled};
use super::row::only_integer;
use super::view::{LeaseId, View};
use super::wakeups::{LOCAL, Wakeups};
use crate::backend::{Action, Lease, LeaseResult, Limits, Op, Reply, Terms, poll};
use crate::timeouts::{PARTING_SWEEP_TIMEOUT, REQUEST_TIMEOUT};
use crate::{GrantId, Name, Result};

const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(30);

pub(super) struct SqlLease<D: Driver> {
    database: Arc<Database<D>>,
    id: LeaseId,
    ttl: Duration,
    wakeups: Arc<Wakeups>,
    labelled: Mutex<Labelled>,
}

impl<D: Driver> SqlLease<D> {
    pub async fn open(database: Arc<Database<D>>, terms: Terms) -> Result<Self> {
        let Terms { id, ttl, holder, notifier, tasks } = terms;
        let (id, holder) = (id.to_be_bytes(), holder.encode());
        let args =
            [database.namespace(), Arg::Bytes(&id), term(ttl), Arg::Bytes(holder.as_bytes())];
        database.connections.run(Purpose::Renewal, include_str!("shared/open.sql"), &args).await?;

        LOCAL.lock().insert(id, notifier.clone());
        let (wanted, arriving) = Default::default();
        let wakeups = Arc::new(Wakeups { lease: id, notifier, wanted, arriving });
        tasks.spawn(listen(database.clone(), wakeups.clone()));
        tasks.spawn(keep_sweeping(database.clone(), ttl));
        Ok(Self { database, id, ttl, wakeups, labelled: Mutex::default() })
    }

    async fn send(&self, ops: &[Op]) -> LeaseResult<Vec<Reply>> {
        let labels = match self.database.connections.has_labels() {
            true => self.labelled.lock().before::<D>(ops),
            false => String::new(),
        };
        let views = self.database.exchange(&self.id, ops, &labels).await?;
        let replies: Vec<_> =
            ops.iter().zip(&views).map(|(op, view)| self.reply(op, view)).collect();
        self.labelled.lock().after(ops, &replies);
        Ok(replies)
    }

    fn reply(&self, op: &Op, view: &View) -> Reply {
        let holds = view.holder == Some(op.grant);
        match view.number {
            _ if view.blocked => Reply::Again,
            Some(number) if holds => Reply::Granted(number),
            _ if holds || view.ahead.is_some() => {
                self.wakeups.wanted.notify_one();
                Reply::Waiting { recheck: self.recheck(op, view).min(view.expires_in) }
            }
            _ => Reply::Absent,
        }
    }

    fn recheck(&self, op: &Op, view: &View) -> Duration {
        if self.wakeups.arriving.load(Ordering::Relaxed) {
            return poll::with_news(self.ttl);
        }
        // A client polls for its oldest waiter alone. By the time that a newcomer is the oldest,
        // its place on joining says nothing.
        if op.action == Action::Join {
            return poll::SHORTEST;
        }
        let ahead = view.ahead.unwrap_or(1).max(1).try_into().unwrap_or(u32::MAX);
        poll::without_news(view.held_for, ahead)
    }
}

#[async_trait]
impl<D: Driver> Lease for SqlLease<D> {
    fn ttl(&self) -> Duration {
        self.ttl
    }

    fn limits(&self) -> Limits {
        Limits::new(BATCH, D::PARALLEL).gathering()
    }

    async fn renew(&self) -> LeaseResult<()> {
        let args = [self.database.namespace(), Arg::Bytes(&self.id), term(self.ttl)];
        let connections = &self.database.connections;
        let rows = connections.run_repeatable(Purpose::Renewal, D::SQL.renew, &args).await?;
        if only_integer(&rows)? == 1 { Ok(()) } else { Err(lease_over()) }
    }

    async fn exchange(&self, ops: &[Op]) -> LeaseResult<Vec<Reply>> {
        let connections = &self.database.connections;
        let needs_table = |op: &Op| op.new_label().is_some();
        if !connections.has_labels() && ops.iter().any(needs_table) {
            connections.look_for_labels().await?;
        }
        if connections.has_labels() || !ops.iter().any(needs_table) {
            return self.send(ops).await;
        }
        // The ops of other callers go ahead.
        let others: Vec<_> = ops.iter().filter(|op| !needs_table(op)).cloned().collect();
        let replies = if others.is_empty() { Vec::new() } else { self.send(&others).await? };
        let mut replies = replies.into_iter();
        let reply = |op| match needs_table(op) {
            true => Some(Reply::Failed(labels::no_table())),
            false => replies.next(),
        };
        Ok(ops.iter().filter_map(reply).collect())
    }

    async fn entries(&self) -> LeaseResult<Vec<(Name, GrantId)>> {
        let (entries, live) = self.database.entries(&self.id).await?;
        if live { Ok(entries) } else { Err(lease_over()) }
    }

    async fn close(&self) -> LeaseResult<()> {
        self.database.retire(&self.id).await?;
        if self.labelled.lock().used {
            return Ok(self.database.sweep().await?);
        }
        // Where every client is short-lived, none gets as far as a periodic sweep.
        sweep(&self.database, PARTING_SWEEP_TIMEOUT).await;
        Ok(())
    }
}

impl<D: Driver> Drop for SqlLease<D> {
    fn drop(&mut self) {
        LOCAL.lock().remove(&self.id);
    }
}

/// A TTL in milliseconds, with one to spare for its own rounding and one for the clock's.
fn term(ttl: Duration) -> Arg<'static> {
    Arg::Integer(i64::from(u32::try_from(ttl.as_millis()).unwrap_or(u32::MAX)) + 2)
}

async fn listen<D: Driver>(database: Arc<Database<D>>, wakeups: Arc<Wakeups>) {
    database.connections.driver.listen(&wakeups).await;
}

async fn keep_sweeping<D: Driver>(database: Arc<Database<D>>, ttl: Duration) {
    loop {
        tokio::time::sleep(ttl.min(MAX_SWEEP_INTERVAL)).await;
        sweep(&database, REQUEST_TIMEOUT).await;
    }
}

async fn sweep<D: Driver>(database: &Database<D>, limit: Duration) {
    if let Ok(Err(error)) = tokio::time::timeout(limit, database.sweep()).await {
        tracing::debug!(%error, "could not clear away expired leases");
    }
}
