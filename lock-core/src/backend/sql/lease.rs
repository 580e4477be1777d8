//! One client's lease.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::database::Database;
use super::driver::{Arg, Driver};
use super::exchange::lease_over;
use super::labels::{self, Labelled};
use super::pool::Purpose;
use super::row::{Columns, only_integer};
use super::view::{LeaseId, View};
use super::wakeups::{LOCAL, Wakeups};
use crate::backend::{Action, Holder, Lease, LeaseResult, Limits, Op, Reply, Terms, poll};
use crate::timeouts::{PARTING_SWEEP_TIMEOUT, REQUEST_TIMEOUT};
use crate::{GrantId, Name, Result};

const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// Each waiter of an exchange adds this to the shortest time between polls. It is several times
/// what its check costs the database.
const PAUSE_PER_WAITER: Duration = Duration::from_micros(40);

pub(super) struct SqlLease<D: Driver> {
    database: Arc<Database<D>>,
    id: LeaseId,
    ttl: Duration,
    wakeups: Arc<Wakeups>,
    labelled: Mutex<Labelled>,
    /// How many entries have had to wait.
    waits: AtomicUsize,
}

impl<D: Driver> SqlLease<D> {
    pub async fn open(database: Arc<Database<D>>, terms: Terms) -> Result<Self> {
        let Terms { id, ttl, holder, notifier, tasks } = terms;
        let (id, holder) = (id.to_be_bytes(), describe::<D>(&holder));
        let args =
            [database.namespace(), Arg::Bytes(&id), term(ttl), Arg::Bytes(holder.as_bytes())];
        database.connections.run(Purpose::Renewal, include_str!("shared/open.sql"), &args).await?;

        LOCAL.lock().insert(id, notifier.clone());
        let (wanted, listening, arriving) = Default::default();
        let wakeups = Arc::new(Wakeups { lease: id, notifier, wanted, listening, arriving });
        tasks.spawn(listen(database.clone(), wakeups.clone()));
        tasks.spawn(keep_sweeping(database.clone(), ttl));
        Ok(Self { database, id, ttl, wakeups, labelled: Mutex::default(), waits: 0.into() })
    }

    async fn send(&self, ops: &[Op]) -> LeaseResult<Vec<Reply>> {
        let labels = match self.database.connections.has_labels() {
            true => self.labelled.lock().before::<D>(ops),
            false => String::new(),
        };
        // Read first: a listener that starts during the exchange may have missed a grant.
        let has_news = self.wakeups.arriving.load(Ordering::Relaxed);
        let views = self.database.exchange(&self.id, ops, &labels).await?;
        let waiters = views.iter().filter(|view| view.ahead.is_some()).count();
        let reply = |(op, view)| match has_news {
            true => self.reply(op, view, poll::with_news(self.ttl)),
            false => self.reply(op, view, pause(op, view, waiters)),
        };
        let replies: Vec<_> = ops.iter().zip(&views).map(reply).collect();
        let released = self.labelled.lock().after(ops, &replies);
        if !released.is_empty() {
            // The sweep takes what this leaves.
            drop(self.database.query(&labels::delete::<D>(&released), &[]).await);
        }
        Ok(replies)
    }

    fn reply(&self, op: &Op, view: &View, recheck: Duration) -> Reply {
        let holds = view.holder == Some(op.grant);
        match view.number {
            _ if view.blocked => Reply::Again,
            Some(number) if holds => Reply::Granted(number),
            _ if holds || view.ahead.is_some() => {
                // A listener takes a connection, which a client that waits just once does without.
                self.waits.fetch_add(op.creates().into(), Ordering::Relaxed);
                if self.waits.load(Ordering::Relaxed) > 1 {
                    self.wakeups.wanted.notify_one();
                }
                Reply::Waiting { recheck: recheck.min(view.expires_in) }
            }
            _ => Reply::Absent,
        }
    }
}

/// When a waiter that gets no news asks again, if it is one of `waiters` in its exchange.
fn pause(op: &Op, view: &View, waiters: usize) -> Duration {
    let ahead = view.ahead.unwrap_or(1).max(1).try_into().unwrap_or(u32::MAX);
    let alone = match op.action {
        // A client polls for its oldest waiter alone. By the time that a newcomer is the oldest,
        // its place on joining says nothing.
        Action::Join => poll::SHORTEST,
        _ => poll::without_news(view.held_for, ahead),
    };
    if waiters <= 1 {
        return alone;
    }
    // Rounded, so that the checks of a set fall due together and share a statement.
    let pause = alone.max(PAUSE_PER_WAITER * waiters as u32);
    Duration::from_millis((pause.as_millis() as u64).next_power_of_two())
}

#[async_trait]
impl<D: Driver> Lease for SqlLease<D> {
    fn ttl(&self) -> Duration {
        self.ttl
    }

    fn limits(&self) -> Limits {
        Limits::new(D::BATCH, D::PARALLEL).gathering()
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

    async fn wanted(&self, held: &[(Name, GrantId)]) -> LeaseResult<Option<Vec<GrantId>>> {
        let args = [self.database.namespace(), Arg::Bytes(&self.id)];
        let rows = self.database.query(&D::wanted(held), &args).await?;
        let wanted: HashSet<_> = rows.iter().map(|row| row.id(0)).collect::<Result<_>>()?;
        let grants = held.iter().map(|&(_, grant)| grant);
        Ok(Some(grants.filter(|grant| wanted.contains(&Some(*grant.as_bytes()))).collect()))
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

/// The stored form of `holder`. It tells the database that a notification may name many grants.
fn describe<D: Driver>(holder: &Holder) -> String {
    match D::PUSHES {
        true => holder.encode().replacen('{', r#"{"hears_sets":true,"#, 1),
        false => holder.encode(),
    }
}

async fn listen<D: Driver>(database: Arc<Database<D>>, wakeups: Arc<Wakeups>) {
    // Shows at once whether notifications arrive, so that the first waiters need not poll.
    let probe = async {
        loop {
            wakeups.listening.notified().await;
            let args = [database.namespace(), Arg::Bytes(&wakeups.lease)];
            let probed = tokio::time::timeout(REQUEST_TIMEOUT, database.query(D::PROBE, &args));
            if let Ok(Err(error)) = probed.await {
                tracing::debug!(%error, "could not try out notifications");
            }
        }
    };
    tokio::select! {
        biased;
        () = database.connections.driver.listen(&wakeups) => {}
        () = probe => {}
    }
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
