use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::backend::{Action, Entry, LeaseError, LeaseResult, Op, Reply, Scope, Terms};
use crate::{GrantId, Name};

/// The state of one namespace. The head of each queue holds its lock.
#[derive(Default)]
pub(super) struct Queues {
    pub issued: i64,
    /// Told of each change of holder.
    pub changes: watch::Sender<()>,
    leases: BTreeMap<u128, LeaseState>,
    queues: BTreeMap<Name, VecDeque<Queued>>,
}

struct LeaseState {
    terms: Terms,
    expires: Instant,
}

struct Queued {
    grant: GrantId,
    lease: u128,
    number: Option<i64>,
    since: Instant,
    label: Option<Arc<str>>,
}

impl Queues {
    pub fn open(&mut self, terms: Terms) {
        self.leases.insert(terms.id, LeaseState { expires: Instant::now() + terms.ttl, terms });
    }

    pub fn renew(&mut self, id: u128) -> LeaseResult<()> {
        let lease = self.lease(id)?;
        lease.expires = Instant::now() + lease.terms.ttl;
        Ok(())
    }

    pub fn close(&mut self, id: u128) {
        self.end_leases(|lease| lease.terms.id == id);
    }

    pub fn sweep(&mut self) {
        let now = Instant::now();
        self.end_leases(|lease| lease.expires <= now);
    }

    pub fn entries(&mut self, id: u128) -> LeaseResult<Vec<(Name, GrantId)>> {
        self.lease(id)?;
        let mine = self.all().filter(|(_, entry)| entry.lease == id);
        Ok(mine.map(|(name, entry)| (name.clone(), entry.grant)).collect())
    }

    pub fn has_waiter(&self, name: &Name) -> bool {
        self.queues.get(name).is_some_and(|queue| queue.len() > 1)
    }

    pub fn inspect(&self, scope: Scope<'_>) -> Vec<Entry> {
        let describe = |(name, entry): (&Name, &Queued)| {
            Some(Entry {
                name: name.clone(),
                grant: entry.grant,
                holds: entry.number.is_some(),
                number: entry.number,
                holder: self
                    .leases
                    .get(&entry.lease)?
                    .terms
                    .holder
                    .with_label(entry.label.as_deref()),
                age: entry.since.elapsed(),
            })
        };
        self.all().filter(|(name, _)| scope.covers(name)).filter_map(describe).collect()
    }

    pub fn apply(
        &mut self,
        lease: u128,
        Op { action, name, grant, label }: &Op,
    ) -> LeaseResult<Reply> {
        self.lease(lease)?;
        match action {
            Action::Try if self.queues.contains_key(name) => {}
            Action::Try | Action::Join => {
                let (since, label) = (Instant::now(), label.clone());
                let entry = Queued { grant: *grant, lease, number: None, since, label };
                self.queues.entry(name.clone()).or_default().push_back(entry);
                self.promote(name);
            }
            Action::Check => {}
            Action::Release => drop(self.remove(name, *grant)),
        }
        Ok(self.look(name, *grant))
    }

    pub fn expire(&mut self, name: &Name) {
        if let Some(head) = self.queues.get(name).and_then(VecDeque::front) {
            self.evict(name, head.grant);
        }
    }

    /// Removes an entry from under its owner, and tells the owner.
    pub fn evict(&mut self, name: &Name, grant: GrantId) -> bool {
        let Some(entry) = self.remove(name, grant) else { return false };
        if let Some(lease) = self.leases.get(&entry.lease) {
            lease.terms.notifier.wake(grant);
        }
        true
    }

    fn remove(&mut self, name: &Name, grant: GrantId) -> Option<Queued> {
        let queue = self.queues.get_mut(name)?;
        let entry = queue.remove(queue.iter().position(|entry| entry.grant == grant)?);
        self.hand_over(name);
        entry
    }

    fn look(&self, name: &Name, grant: GrantId) -> Reply {
        let Some(queue) = self.queues.get(name) else { return Reply::Absent };
        match queue.iter().rfind(|entry| entry.grant == grant) {
            None => Reply::Absent,
            Some(Queued { number: Some(number), .. }) => Reply::Granted(*number),
            // Leases are swept on demand, so come back when one could have run out. The holder's
            // is not enough: it may release to a dead waiter.
            Some(_) => {
                let first = self.leases.values().map(|lease| lease.expires).min();
                Reply::Waiting { recheck: first.map_or(Duration::ZERO, |at| at - Instant::now()) }
            }
        }
    }

    /// Grants the lock to the head of its queue, if that still waits.
    fn promote(&mut self, name: &Name) -> Option<(u128, GrantId, i64)> {
        let Some(head) = self.queues.get_mut(name)?.front_mut() else {
            self.queues.remove(name);
            self.changes.send_replace(());
            return None;
        };
        if head.number.is_some() {
            return None;
        }
        self.issued += 1;
        self.changes.send_replace(());
        (head.number, head.since) = (Some(self.issued), Instant::now());
        Some((head.lease, head.grant, self.issued))
    }

    fn hand_over(&mut self, name: &Name) {
        if let Some((lease, grant, number)) = self.promote(name)
            && let Some(lease) = self.leases.get(&lease)
        {
            lease.terms.notifier.granted(grant, number);
        }
    }

    fn end_leases(&mut self, ended: impl Fn(&LeaseState) -> bool) {
        let before = self.leases.len();
        self.leases.retain(|_, lease| !ended(lease));
        if self.leases.len() < before {
            for queue in self.queues.values_mut() {
                queue.retain(|entry| self.leases.contains_key(&entry.lease));
            }
            let names: Vec<_> = self.queues.keys().cloned().collect();
            names.iter().for_each(|name| self.hand_over(name));
        }
    }

    fn lease(&mut self, id: u128) -> LeaseResult<&mut LeaseState> {
        self.leases.get_mut(&id).ok_or_else(|| LeaseError::gone("the lease has ended"))
    }

    fn all(&self) -> impl Iterator<Item = (&Name, &Queued)> {
        self.queues.iter().flat_map(|(name, queue)| queue.iter().map(move |entry| (name, entry)))
    }
}
