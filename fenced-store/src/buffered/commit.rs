//! Sending a commit until its fate is known.

use super::{Atomic, Commit, Record, Session, Verdict};
use crate::{Error, ErrorKind, Fence, Result};

/// Each refusal means that another transaction of the same token has committed.
const MAX_TRIES: usize = 64;

impl<S: Atomic> Session<S> {
    pub(super) async fn commit(&mut self, id: u64) -> Result<()> {
        if let Some(refusal) = self.refusal.take() {
            return Err(refusal);
        }
        let mut unanswered = None;
        for _ in 0..MAX_TRIES {
            let commit =
                Commit { tokens: &self.tokens, commits: &self.commits, id, jobs: &self.jobs };
            let records = match self.store.commit(commit, &mut self.buffer).await {
                Ok(Verdict::Refused(records)) if records.iter().all(|it| it.last_commit != id) => {
                    records
                }
                Ok(_) => {
                    self.commits.iter_mut().for_each(|commits| *commits += 1);
                    self.journal.counted(&self.commits);
                    return Ok(());
                }
                // Both copies follow the same count, so one of them is applied at most.
                Err(error) if error.kind() == ErrorKind::OutcomeUnknown && unanswered.is_none() => {
                    unanswered = Some(error);
                    continue;
                }
                Err(error) => return Err(unanswered.unwrap_or(error)),
            };
            if let Some(unknown) = unanswered.take().filter(|_| !was_forestalled(commit, &records))
            {
                return Err(unknown);
            }
            // A transaction that has read nothing can follow any other, and goes round again.
            self.judge(&records, "commit").await?;
        }
        Err(unanswered.unwrap_or_else(|| {
            Error::new(ErrorKind::Conflict, "other transactions of the same token keep committing")
        }))
    }

    /// Makes sure that no commit of this claim's is still on its way. Otherwise: a commit times
    /// out, the claim reads and finds nothing, the commit arrives, and the work is done again.
    pub(super) async fn settle(mut self, id: u64) -> Result<()> {
        self.commit(id).await.map_err(|error| match error.kind() {
            ErrorKind::OutcomeUnknown => {
                error.recast(ErrorKind::Unavailable, "cannot settle the claim's last commit")
            }
            _ => error,
        })
    }
}

/// Whether another commit has the very place that this one asked for. A record that has moved
/// further, or to a successor, no longer says who had that place.
fn was_forestalled(commit: Commit<'_>, records: &[Record]) -> bool {
    commit.each().zip(records).any(|((token, commits), record)| {
        record.fence == Fence::of(token) && record.commits == commits + 1
    })
}
