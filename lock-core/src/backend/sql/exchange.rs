//! Sending ops, and clearing away the entries of leases that are over.

use std::collections::BTreeSet;
use std::time::Duration;

use super::database::Database;
use super::driver::{Arg, Driver, Fault};
use super::labels;
use super::pool::Purpose;
use super::row::{Columns, malformed};
use super::view::{LeaseId, View};
use super::wakeups::hand_over;
use crate::backend::{Action, LeaseError, LeaseResult, Op};
use crate::timeouts::LABEL_GRACE;
use crate::{GrantId, Name, Result};

/// The most locks that one transaction deletes when a lease ends.
const BULK: i64 = 4096;

/// The most labels that one statement of a sweep deletes.
const LABEL_PAGE: usize = 256;

impl<D: Driver> Database<D> {
    /// Carries out `ops` for `lease`, or for no lease if that is empty. The statements of
    /// `labels` go first, in the same message.
    pub(super) async fn exchange(
        &self,
        lease: &[u8],
        ops: &[Op],
        labels: &str,
    ) -> LeaseResult<Vec<View>> {
        if ops.iter().all(|op| op.action == Action::Check) {
            let views = self.views(D::SQL.look, lease, ops).await?;
            if !views.iter().zip(ops).any(|(view, op)| view.is_due(op.grant)) {
                return Ok(views);
            }
        }
        let sql = match labels {
            "" => D::SQL.exchange,
            _ => &[labels, D::SQL.exchange].concat(),
        };
        let views = match self.views(sql, lease, ops).await {
            Err(LeaseError::Failed(error)) if Fault::of::<D>(&error) == Some(Fault::Blocked) => {
                vec![View { blocked: true, ..View::default() }; ops.len()]
            }
            views => views?,
        };
        for (view, op) in views.iter().zip(ops) {
            // The database tells other leases itself, if it can.
            let untold = !D::PUSHES || view.lease.is_some_and(|holder| holder == lease);
            if untold && view.holder != Some(op.grant) {
                hand_over(view);
            }
        }
        Ok(views)
    }

    async fn views(&self, sql: &str, lease: &[u8], ops: &[Op]) -> LeaseResult<Vec<View>> {
        let args = [self.namespace(), Arg::Bytes(lease), Arg::Ops(ops)];
        let rows = self.connections.run(Purpose::Work, sql, &args).await?;
        match rows.len() {
            answered if answered == ops.len() => {
                Ok(rows.iter().map(View::read).collect::<Result<_>>()?)
            }
            0 => Err(lease_over()),
            _ => Err(malformed().into()),
        }
    }

    /// Removes entries, whoever owns them. The caller bounds the wait for a blocked name.
    pub(super) async fn release(&self, entries: Vec<(Name, GrantId)>) -> Result<()> {
        let release = |(name, grant)| Op::new(Action::Release, name, grant);
        let mut ops: Vec<_> = entries.into_iter().map(release).collect();
        while !ops.is_empty() {
            // An exchange takes a name once, and one lease may wait for it many times.
            let mut names = BTreeSet::new();
            let fits = |op: &mut Op| names.len() < D::BATCH && names.insert(op.name.clone());
            let batch: Vec<_> = ops.extract_if(.., fits).collect();
            let views = self.exchange(&[], &batch, "").await?;
            if views.iter().all(|view| view.blocked) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            ops.extend(batch.into_iter().zip(views).filter(|(_, v)| v.blocked).map(|(op, _)| op));
        }
        Ok(())
    }

    /// The entries on a lease, and whether it is live.
    pub(super) async fn entries(&self, lease: &LeaseId) -> Result<(Vec<(Name, GrantId)>, bool)> {
        let rows = self.query(include_str!("shared/entries.sql"), &[Arg::Bytes(lease)]).await?;
        let (mut entries, mut live) = (Vec::with_capacity(rows.len()), false);
        for row in &rows {
            match row.id(1)? {
                Some(_) => entries.push(row.entry()?),
                None => live = true,
            }
        }
        Ok((entries, live))
    }

    /// Ends a lease and removes every trace of it. If that is cut short, a sweep does the rest.
    pub(super) async fn retire(&self, lease: &LeaseId) -> Result<()> {
        let args = [self.namespace(), Arg::Bytes(lease), Arg::Integer(BULK)];
        while self.integer(D::SQL.end, &args).await? == BULK {}
        let (contended, _) = self.entries(lease).await?;
        if !contended.is_empty() {
            self.release(contended).await?;
            self.integer(D::SQL.end, &args).await?;
        }
        Ok(())
    }

    /// Retires the leases that dead clients have left, and deletes the labels of no entry.
    pub(super) async fn sweep(&self) -> Result<()> {
        let expired = include_str!("shared/expired.sql");
        let sql = match self.connections.has_labels() {
            true => {
                format!(include_str!("shared/leftovers.sql"), expired = expired, page = LABEL_PAGE)
            }
            false => expired.to_owned(),
        };
        let args = [self.namespace(), Arg::Integer(LABEL_GRACE.as_millis() as i64)];
        loop {
            let mut unused = Vec::new();
            for row in self.query(&sql, &args).await? {
                match row.id(0)? {
                    Some(lease) => self.retire(&lease).await?,
                    None => unused.push(GrantId::from_bytes(row.id(1)?.ok_or_else(malformed)?)),
                }
            }
            if !unused.is_empty() {
                self.query(&labels::delete::<D>(&unused), &[]).await?;
            }
            if unused.len() < LABEL_PAGE {
                return Ok(());
            }
        }
    }
}

pub(super) fn lease_over() -> LeaseError {
    LeaseError::gone("the lease has expired or was removed")
}
