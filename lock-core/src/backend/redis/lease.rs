//! One client's lease and its entries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use redis::{Cmd, RedisWrite};
use tokio::time::Instant;

use super::error::{code, of_lease, parse};
use super::listener::Listener;
use super::primary::Primary;
use super::runner::Runner;
use super::scripts::{ENTRIES, EXCHANGE, EXCHANGE_IF_FULL, OPEN, RENEW, Script, WANTED};
use crate::backend::{Action, Lease, LeaseResult, Limits, Op, Reply, Terms, poll};
use crate::{Error, GrantId, Holder, Name, Result};

pub(super) struct RedisLease {
    id: String,
    ttl: Duration,
    opened: Instant,
    holder: Holder,
    /// Whether any entry has had a label of its own, so that a release may have one to delete.
    uses_labels: AtomicBool,
    work: Runner,
    /// Apart from `work`, where a `WAIT` holds up everything behind it.
    renewal: Runner,
}

impl RedisLease {
    pub async fn open(primary: &Arc<Primary>, terms: Terms) -> Result<Self> {
        let Terms { id, ttl, holder, notifier, tasks } = terms;
        let id = format!("{id:032x}");
        let opened = Instant::now();
        let listener = Listener::new(primary, &id, notifier);
        let mut subscription = listener.subscribe().await?;
        let runner = || Runner::beside(primary, &subscription);
        let (work, renewal) = tokio::try_join!(runner(), runner())?;

        let may_wait = primary.settings.may_wait();
        let args =
            |command: &mut Cmd| _ = command.arg((&id, may_wait, micros(ttl), holder.encode()));
        let ((), _) = renewal.run_once(&OPEN, args, 0).await?;
        primary.settle(&mut renewal.wire().await?, &mut subscription).await?;
        tasks.spawn(listener.run(subscription));
        let uses_labels = AtomicBool::new(false);
        Ok(Self { id, ttl, opened, holder, uses_labels, work, renewal })
    }

    async fn perform(&self, script: &'static Script, ops: &[Op]) -> Result<Vec<Reply>> {
        // Connecting may find another primary, with other replicas.
        self.work.wire().await?;
        let may_grant = ops.iter().any(|op| op.action != Action::Release);
        let replicas = if may_grant { self.work.primary.acknowledgements() } else { 0 };
        let args = |command: &mut Cmd| self.write_ops(ops, command);
        let (words, replicated) = self.work.run_once::<String>(script, args, replicas).await?;
        words.split(' ').map(|word| self.read_reply(word, &replicated)).collect()
    }

    /// A full server has refused `ops` as a whole. Those that add no entry must still get through,
    /// or a lock could be neither released nor handed on.
    async fn perform_when_full(&self, ops: &[Op], full: Error) -> Result<Vec<Reply>> {
        let rest: Vec<_> = ops.iter().filter(|op| !op.creates()).cloned().collect();
        if rest.is_empty() {
            return Err(full);
        }
        let mut replies = self.perform(&EXCHANGE_IF_FULL, &rest).await?.into_iter();
        let reply = |op: &Op| match op.creates() {
            true => Some(Reply::Failed(full.clone())),
            false => replies.next(),
        };
        Ok(ops.iter().filter_map(reply).collect())
    }

    fn write_ops(&self, ops: &[Op], command: &mut Cmd) {
        let letter = |op: &Op| match op.action {
            Action::Join => 'j',
            Action::Try => 't',
            Action::Check => 'c',
            Action::Release => 'r',
        };
        command.arg(&self.id).arg(ops.iter().map(letter).collect::<String>());
        ops.iter().for_each(|op| command.write_arg(op.name.as_bytes()));
        ops.iter().for_each(|op| command.write_arg_fmt(op.grant));
        if ops.iter().any(|op| op.new_label().is_some()) {
            self.uses_labels.store(true, Ordering::Relaxed);
        }
        if self.uses_labels.load(Ordering::Relaxed) {
            for op in ops {
                let holder = op.new_label().map(|label| self.holder.with_label(Some(label)));
                command.arg(holder.as_ref().map(Holder::encode).unwrap_or_default());
            }
        }
    }

    fn read_reply(&self, word: &str, replicated: &Result<()>) -> Result<Reply> {
        Ok(match (word.strip_prefix('w'), replicated) {
            _ if word == "-" => Reply::Absent,
            (Some(left), _) => {
                let holder_expires = Duration::from_micros(parse(left)?);
                Reply::Waiting { recheck: holder_expires.min(poll::with_news(self.ttl)) }
            }
            (None, Ok(())) => Reply::Granted(parse(word)?),
            (None, Err(error)) => Reply::Failed(error.clone()),
        })
    }
}

#[async_trait]
impl Lease for RedisLease {
    fn ttl(&self) -> Duration {
        self.ttl
    }

    fn limits(&self) -> Limits {
        Limits::new(256, 2)
    }

    async fn renew(&self) -> LeaseResult<()> {
        let Self { renewal, id, ttl, opened, .. } = self;
        renewal.wire().await?;
        let replicas = renewal.primary.renewal_acknowledgements(*opened);
        renewal
            .run_replicated::<()>(&RENEW, (id, micros(*ttl)), replicas)
            .await
            .map_err(of_lease)?;
        Ok(renewal.primary.rule_out_minority(&mut renewal.wire().await?, replicas).await?)
    }

    async fn exchange(&self, ops: &[Op]) -> LeaseResult<Vec<Reply>> {
        let replies = match self.perform(&EXCHANGE, ops).await {
            Err(full) if code(&full) == Some("OOM") => self.perform_when_full(ops, full).await,
            replies => replies,
        };
        replies.map_err(of_lease)
    }

    async fn entries(&self) -> LeaseResult<Vec<(Name, GrantId)>> {
        // A scan may return an entry twice.
        let mut entries = BTreeMap::new();
        let mut cursor = 0;
        loop {
            let (next, page): (u64, String) =
                self.work.run(&ENTRIES, (&self.id, cursor)).await.map_err(of_lease)?;
            for [grant, name] in page.split('\0').collect::<Vec<_>>().as_chunks().0 {
                entries.insert(parse(grant)?, parse(name)?);
            }
            if next == 0 {
                return Ok(entries.into_iter().map(|(grant, name)| (name, grant)).collect());
            }
            cursor = next;
        }
    }

    async fn wanted(&self, held: &[(Name, GrantId)]) -> LeaseResult<Option<Vec<GrantId>>> {
        let names: Vec<_> = held.iter().map(|(name, _)| name.as_str()).collect();
        let places: Vec<usize> =
            self.work.run(&WANTED, (&self.id, &names)).await.map_err(of_lease)?;
        Ok(Some(places.into_iter().filter_map(|place| Some(held.get(place)?.1)).collect()))
    }

    async fn close(&self) -> LeaseResult<()> {
        Ok(self.renewal.sweep(&self.id).await?)
    }
}

fn micros(ttl: Duration) -> String {
    ttl.as_nanos().div_ceil(1000).to_string()
}
