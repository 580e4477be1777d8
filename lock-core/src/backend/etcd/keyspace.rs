//! One namespace, as seen from outside any lease: its issuer and its queues.

use etcd_client::{
    Compare, CompareOp, GetOptions, GetResponse, KeyValue, PutOptions, Txn, TxnOp, TxnOpResponse,
    TxnResponse,
};

use super::connection::Connection;
use super::error::malformed;
use super::layout::{Issuer, Layout, StoredEntry, decode, encode};
use super::window::Window;
use crate::backend::{Scope, note_progress};
use crate::{GrantId, Name, Result};

/// etcd's default `--max-txn-ops`. A nested transaction gets what its parent leaves of it.
pub(super) const MAX_TXN_OPS: usize = 128;

/// How many keys one request reads.
const PAGE: i64 = 50_000;

pub(super) struct Keyspace {
    pub connection: Connection,
    pub layout: Layout,
}

/// The issuer as it was read.
#[derive(Clone)]
pub(super) struct Reading {
    pub offset: i64,
    exists: bool,
    /// Holds for as long as the issuer stays so. It compares values, as revisions can be reused.
    pub unchanged: Compare,
}

impl Keyspace {
    /// Reads the issuer and the current revision. An issuer that is missing has an offset of 0.
    pub async fn issuer(&self) -> Result<(Reading, i64)> {
        let key = self.layout.issuer();
        let reply = self.connection.read(key.as_bytes(), GetOptions::new()).await?;
        let (offset, unchanged) = match reply.kvs().first() {
            Some(stored) => {
                let Issuer { offset, .. } = decode(stored)?;
                (offset, Compare::value(key, CompareOp::Equal, stored.value()))
            }
            None => (0, Compare::version(key, CompareOp::Equal, 0)),
        };
        let revision = reply.header().ok_or_else(malformed)?.revision();
        Ok((Reading { offset, exists: !reply.kvs().is_empty(), unchanged }, revision))
    }

    /// The same, for a client that will take locks. The issuer records the format of its keys.
    pub async fn created_issuer(&self) -> Result<(Reading, i64)> {
        let (issuer, revision) = self.issuer().await?;
        if issuer.exists {
            return Ok((issuer, revision));
        }
        self.replace_issuer(issuer, 0).await?;
        self.issuer().await
    }

    /// Does nothing if the issuer has changed since it was `read`.
    async fn replace_issuer(&self, read: Reading, offset: i64) -> Result<()> {
        let put = TxnOp::put(self.layout.issuer(), encode(&Issuer::new(offset)), None);
        let replace = Txn::new().when([read.unchanged]).and_then([put]);
        self.connection.repeatable(replace).await.map(drop)
    }

    /// The keys in `scope`, all as of one revision.
    pub async fn scan(&self, scope: Scope<'_>, options: GetOptions) -> Result<Vec<KeyValue>> {
        let mut window = Window::over(self.layout.scope(scope).as_bytes());
        let (mut options, mut found) = (options.with_limit(PAGE), Vec::new());
        loop {
            let range = options.clone().with_range(window.until.clone());
            let mut page = self.connection.read(&window.from, range).await?;
            if found.is_empty() {
                options = options.with_revision(page.header().map_or(0, |it| it.revision()));
            }
            note_progress();
            let is_last = match page.kvs() {
                [first, .., last] if page.more() => {
                    window.pass_page(first.key(), last.key());
                    false
                }
                _ if page.more() => return Err(malformed()),
                _ => !window.pass_range(),
            };
            found.append(&mut page.take_kvs());
            if is_last {
                return Ok(found);
            }
        }
    }

    /// The queues in `scope`, each with its holder first.
    pub async fn queues(&self, scope: Scope<'_>) -> Result<Vec<Vec<StoredEntry>>> {
        let mut queues: Vec<Vec<StoredEntry>> = Vec::new();
        for stored in self.scan(scope, GetOptions::new()).await? {
            let entry = self.layout.entry(&stored)?;
            match queues.last_mut() {
                Some(queue) if queue[0].name == entry.name => queue.push(entry),
                _ if scope.covers(&entry.name) => queues.push(vec![entry]),
                _ => {}
            }
        }
        queues.iter_mut().for_each(|queue| queue.sort_by_key(|entry| entry.created));
        Ok(queues)
    }

    pub async fn remove(&self, name: &Name, grant: GrantId) -> Result<bool> {
        let queue = self.queues(Scope::Name(name)).await?.into_iter().flatten();
        let Some(StoredEntry { key, created, .. }) = { queue }.find(|entry| entry.grant == grant)
        else {
            return Ok(false);
        };
        let delete = Txn::new()
            .when([Compare::create_revision(&*key, CompareOp::Equal, created)])
            .and_then([TxnOp::delete(key, None)]);
        Ok(self.connection.txn(delete).await?.succeeded())
    }

    /// Lifts the offset until every entry, present or to come, would be granted above `floor`.
    pub async fn raise(&self, floor: i64) -> Result<()> {
        loop {
            let (issuer, revision) = self.issuer().await?;
            let queues = self.queues(Scope::Prefix("")).await?;
            let before_all =
                queues.iter().map(|queue| queue[0].created - 1).fold(revision, i64::min);
            let needed = floor.saturating_sub(before_all);
            if needed > issuer.offset {
                self.replace_issuer(issuer, needed).await?;
            } else if self.warn_waiters(&queues, issuer.offset).await? {
                return Ok(());
            }
        }
    }

    /// Rewrites, unchanged, the key of each holder whose waiters joined under an older offset.
    /// When a rewritten key goes, those behind it read the issuer before they take the lock.
    ///
    /// Returns `false` if a holder left first, in which case its successor needs the mark.
    async fn warn_waiters(&self, queues: &[Vec<StoredEntry>], offset: i64) -> Result<bool> {
        let holders: Vec<_> = (queues.iter().filter_map(|queue| queue.split_first()))
            .filter(|(_, waiters)| waiters.iter().any(|waiter| waiter.value.offset < offset))
            .map(|(holder, _)| holder)
            .filter(|holder| holder.modified == holder.created)
            .collect();
        let mut warned = true;
        for holders in holders.chunks(MAX_TXN_OPS - 1) {
            let marks = holders.iter().map(|StoredEntry { key, created, .. }| {
                let same = PutOptions::new().with_ignore_value().with_ignore_lease();
                let mark = Txn::new()
                    .when([Compare::create_revision(&**key, CompareOp::Equal, *created)])
                    .and_then([TxnOp::put(&**key, "", Some(same))]);
                TxnOp::txn(mark)
            });
            let marks = Txn::new().and_then(marks.collect::<Vec<_>>());
            let replies = self.connection.repeatable(marks).await?.op_responses();
            warned &= replies.iter().all(|r| matches!(r, TxnOpResponse::Txn(r) if r.succeeded()));
            note_progress();
        }
        Ok(warned)
    }
}

pub(super) fn revision(reply: &TxnResponse) -> Result<i64> {
    reply.header().map(|header| header.revision()).ok_or_else(malformed)
}

pub(super) fn as_read(reply: Option<TxnOpResponse>) -> Result<GetResponse> {
    match reply {
        Some(TxnOpResponse::Get(read)) => Ok(read),
        _ => Err(malformed()),
    }
}
