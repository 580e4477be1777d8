//! The atomic steps.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use lock_core::{Finding, Name, Namespace, Url};
use parking_lot::Mutex;
use redis::Value;

use super::scripts::{ADVANCE, COMMIT, COMMIT_REMOVALS, HIGHEST, PRUNE};
use super::shard::{Shard, convert, job_field, records};
use super::writes::Writes;
use super::{RedisDb, check};
use crate::buffered::{Atomic, Commit, Found, Record, Verdict, text};
use crate::storage::Move;
use crate::{ErrorKind, Fence, Job, Result};

pub(crate) struct Steps {
    pub(super) url: Url,
    /// On a Cluster, each namespace may have a primary of its own.
    shards: Mutex<HashMap<Namespace, Arc<Shard>>>,
}

impl Steps {
    pub(super) fn new(url: &Url) -> Self {
        Self { url: url.clone(), shards: Mutex::default() }
    }

    pub(super) fn shard(&self, namespace: &Namespace) -> Result<Arc<Shard>> {
        let mut shards = self.shards.lock();
        if let Some(shard) = shards.get(namespace) {
            return Ok(shard.clone());
        }
        let shard = Arc::new(Shard::new(&self.url, namespace)?);
        shards.insert(namespace.clone(), shard.clone());
        Ok(shard)
    }

    /// That of the URL's namespace.
    pub(super) fn home(&self) -> Result<Arc<Shard>> {
        self.shard(&self.url.namespace().cloned().unwrap_or_default())
    }
}

#[async_trait]
impl Atomic for Steps {
    type Database = RedisDb;
    type Buffer = Writes;

    async fn commit(&self, commit: Commit<'_>, writes: &mut Writes) -> Result<Verdict> {
        let (shard, writes) = (self.shard(commit.namespace())?, &*writes);
        let jobs = Some(&shard.jobs).filter(|_| !commit.jobs.is_empty());
        let script = if writes.grows() || jobs.is_some() { &COMMIT } else { &COMMIT_REMOVALS };
        let command = |cached| {
            let mut command = script.command(cached);
            let keys = 1 + usize::from(jobs.is_some()) + writes.keys().len();
            command.arg(keys).arg(&shard.fences).arg(jobs);
            writes.keys().for_each(|key| _ = command.arg(key));
            command.arg(text::commit_id(commit.id)).arg(commit.tokens.len());
            commit.tokens.iter().for_each(|token| _ = command.arg(token.name().as_str()));
            for (token, commits) in commit.each() {
                let head = |commits| text::head(Fence::of(token), commits);
                command.arg(head(commits)).arg(head(commits + 1));
            }
            writes.append_to(&mut command);
            for (job, number) in commit.jobs {
                command.arg((4, "HSET", &shard.jobs, job_field(job), number));
            }
            command
        };
        match shard.send(command, true).await? {
            Value::Int(1) => Ok(Verdict::Applied),
            stored @ Value::Array(_) => Ok(Verdict::Refused(records(&convert(stored)?)?)),
            _ => Err(text::damaged().recast(ErrorKind::OutcomeUnknown, "an unexpected reply")),
        }
    }

    async fn records(&self, namespace: &Namespace, names: &[Name]) -> Result<Vec<Record>> {
        Ok(self.shard(namespace)?.read(names, &[]).await?.0)
    }

    async fn has_job(&self, job: &Job, names: &[Name]) -> Result<Found<bool>> {
        let (shard, field) = (self.shard(job.namespace())?, job_field(job));
        let command = ["HEXISTS", &shard.jobs, &field].map(str::as_bytes);
        let (records, exists) = shard.read(names, &command).await?;
        Ok((records, convert(exists)?))
    }

    async fn advance(&self, namespace: &Namespace, moves: &[Move]) -> Result<Vec<Fence>> {
        let names: Vec<_> = moves.iter().map(|step| step.name.as_str()).collect();
        let heads: Vec<_> = moves.iter().map(|step| text::head(step.to, 0)).collect();
        let stored = self.shard(namespace)?.run(&ADVANCE, (names, heads)).await?;
        Ok(records(&stored)?.into_iter().map(|record| record.fence).collect())
    }

    async fn highest(&self, namespace: &Namespace) -> Result<(Option<Name>, i64)> {
        type Page = (u64, Option<Vec<u8>>, Option<Vec<u8>>, Option<Vec<u8>>);
        let (shard, mut cursor, mut highest) = (self.shard(namespace)?, 0, (None, 0));
        loop {
            // Each page has the floor, which takes the place of what is pruned during the scan.
            let (next, floor, name, record): Page = shard.run(&HIGHEST, cursor).await?;
            for (name, stored) in [(None, floor), (name, record)] {
                let number = stored.map_or(Ok(0), |stored| text::number(&stored))?;
                if number > highest.1 {
                    highest = (name.as_deref().map(text::name).transpose()?, number);
                }
            }
            match next {
                0 => return Ok(highest),
                next => cursor = next,
            }
        }
    }

    async fn is_used(&self, namespace: &Namespace) -> Result<bool> {
        let shard = self.shard(namespace)?;
        let (_, count) = shard.read(&[], &[b"HLEN", shard.fences.as_bytes()]).await?;
        Ok(convert::<u64>(count)? > 0)
    }

    async fn prune(&self, namespace: &Namespace, horizon: i64) -> Result<u64> {
        let (shard, horizon) = (self.shard(namespace)?, text::numbered(horizon.max(0)));
        // A floor of a newer format is refused here.
        shard.read(&[], &[]).await?;
        let (mut cursor, mut pruned) = (0, 0);
        loop {
            let (next, count): (u64, u64) = shard.run(&PRUNE, (cursor, &horizon)).await?;
            (cursor, pruned) = (next, pruned + count);
            if cursor == 0 {
                return Ok(pruned);
            }
        }
    }

    async fn erase(&self, namespace: &Namespace) -> Result<()> {
        let shard = self.shard(namespace)?;
        shard.query(redis::cmd("UNLINK").arg(&shard.fences).arg(&shard.jobs)).await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        check::findings(&*self.home()?).await
    }
}
