//! One read or transaction: what it has gathered, and what it has seen of its fences.

use std::sync::Arc;

use lock_core::{Name, Namespace};

use super::{Atomic, Found, Record};
use crate::journal::Journal;
use crate::storage::{Access, Move};
use crate::store::{Rejection, lost_commits};
use crate::{Error, ErrorKind, Job, Result, Token};

pub(crate) struct Session<S: Atomic> {
    pub store: Arc<S>,
    /// For looking at. Writes go through [`writing`](Self::writing).
    pub buffer: S::Buffer,
    pub(super) jobs: Vec<(Job, i64)>,
    pub(super) tokens: Vec<Token>,
    names: Vec<Name>,
    /// The count of commits that each token's record is known to have reached.
    pub(super) commits: Vec<u64>,
    /// Whether the caller has read anything, and so depends on `commits` staying as they are.
    has_read: bool,
    read_only: bool,
    /// Why the first write that was refused was.
    pub(super) refusal: Option<Error>,
    pub(super) journal: Journal,
}

impl<S: Atomic> Session<S> {
    pub(super) fn new(store: Arc<S>, access: Access<'_>) -> Self {
        let journal = access.journal.cloned().unwrap_or_default();
        let commits = journal.counts().unwrap_or_else(|| access.each().map(|it| it.1).collect());
        Self {
            store,
            buffer: S::Buffer::default(),
            jobs: Vec::new(),
            tokens: access.tokens.to_vec(),
            names: access.tokens.iter().map(|token| token.name().clone()).collect(),
            commits,
            has_read: false,
            read_only: access.read_only,
            refusal: None,
            journal,
        }
    }

    /// Not empty, and sorted by name.
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    pub fn namespace(&self) -> &Namespace {
        self.tokens[0].namespace()
    }

    pub fn names(&self) -> &[Name] {
        &self.names
    }

    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// The buffer, unless this is a read.
    pub fn writing(&mut self) -> Result<&mut S::Buffer> {
        match self.read_only {
            true => Err(Error::invalid("a guarded read cannot write: begin a transaction")),
            false => Ok(&mut self.buffer),
        }
    }

    /// Gathers a write. If it is refused so is the commit, or a caller who overlooked the error would
    /// commit half of what was meant.
    pub fn write(&mut self, write: impl FnOnce(&mut S::Buffer) -> Result<()>) -> Result<()> {
        write(self.writing()?).inspect_err(|error| _ = self.refusal.get_or_insert(error.clone()))
    }

    /// Asks the store whether the claim is current.
    pub async fn check(&mut self) -> Result<()> {
        let records = self.store.records(self.namespace(), &self.names).await?;
        self.admit(&records).await
    }

    /// Fails unless `records` show that the claim is current.
    pub async fn admit(&mut self, records: &[Record]) -> Result<()> {
        self.judge(records, if self.read_only { "read" } else { "begin" }).await
    }

    /// Lets through what the caller has read, if the claim was current at that moment. From now on,
    /// another transaction of the same token makes this one conflict.
    pub async fn guarded<T>(&mut self, found: Result<Found<T>>) -> Result<T> {
        let judged = match found {
            Ok((records, value)) => self.judge(&records, "read").await.map(|()| value),
            Err(error) => Err(error),
        };
        self.has_read |= judged.is_ok();
        self.noting(judged)
    }

    /// Passes an outcome on. A retry looks up here why the caller's work failed.
    pub fn noting<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| self.journal.failed(error))
    }

    pub(super) async fn has_job(&mut self, job: &Job) -> Result<bool> {
        let is_it = |(it, _): &(Job, i64)| it.name() == job.name() && it.key() == job.key();
        if self.jobs.iter().any(is_it) {
            return Ok(true);
        }
        let found = self.store.has_job(job, &self.names).await;
        self.guarded(found).await
    }

    /// Fails unless the session can go on from `records`, and takes up their counts.
    pub(super) async fn judge(&mut self, records: &[Record], at: &'static str) -> Result<()> {
        if records.len() != self.tokens.len() {
            return Err(Error::unavailable("the store left a fence unanswered"));
        }
        let fences: Vec<_> = records.iter().map(|record| record.fence).collect();
        if let Some(rejection) = Rejection::among(&self.tokens, &fences, at) {
            return Err(rejection.into());
        }
        self.rule_out_loss(records).await?;

        let commits: Vec<_> = records.iter().map(|record| record.commits).collect();
        self.journal.counted(&commits);
        if self.has_read && commits != self.commits {
            let message = "another transaction of the same token has committed since this one read";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        self.commits = commits;
        Ok(())
    }

    async fn rule_out_loss(&self, records: &[Record]) -> Result<()> {
        let counts = self.tokens.iter().zip(&self.commits).zip(records);
        let behind = counts.filter(|((_, known), record)| record.commits < **known);
        let revoking: Vec<_> =
            behind.map(|((token, _), _)| Move::revoking(token.name(), token.number())).collect();
        if revoking.is_empty() {
            return Ok(());
        }
        // Whoever else has these tokens cannot know of the loss.
        drop(self.store.advance(self.namespace(), &revoking).await);
        Err(lost_commits(revoking.into_iter().map(|step| step.name).collect()))
    }
}
