//! Noticing that the cluster was restored from a snapshot.
//!
//! etcd has no id that is sure to change then. So the store keeps an incarnation of its own, and
//! beside it some marks that only rise in a cluster's life. Each new connection compares them before
//! its first request, and the first to find one lower draws a new incarnation.
//!
//! | After a restore | Unless |
//! |---|---|
//! | The cluster id differs | The members and the cluster token are the same |
//! | The raft term is lower | There had been no election since the cluster's first |
//! | The raft index less the revision is lower, as the log starts again and the revision does not | etcd hides the index from this user |
//! | The revision is below one that this client has seen | It saw none after the snapshot |

use std::sync::atomic::Ordering::Relaxed;

use etcd_client::{Compare, CompareOp, ResponseHeader, StatusResponse, Txn, TxnOp};

use super::keys::{self, INCARNATION, MARKS};
use super::wire::{Wire, malformed};
use crate::buffered::text;
use crate::{Error, ErrorKind, Result};

/// Each try but the last has lost to another client, which has done the work.
const TRIES: usize = 5;

#[derive(Clone, Copy, PartialEq)]
struct Marks {
    cluster: u64,
    term: u64,
    /// The raft index less the revision, if it is known. An entry adds one revision at most.
    slack: Option<i64>,
}

impl Marks {
    fn parse(stored: &[u8]) -> Result<Self> {
        let mut fields = text::fields(stored)?;
        let mut number = || fields.next().and_then(|it| it.parse().ok()).ok_or_else(text::damaged);
        let (cluster, term) = (number()?, number()?);
        Ok(Self { cluster, term, slack: fields.next().and_then(|it| it.parse().ok()) })
    }

    fn put(self) -> TxnOp {
        let slack = self.slack.map_or("-".into(), |slack| slack.to_string());
        TxnOp::put(MARKS, format!("1 {} {} {slack}", self.cluster, self.term), None)
    }

    fn can_follow(self, earlier: Self) -> bool {
        let fell = self.slack.zip(earlier.slack).is_some_and(|(now, then)| now < then);
        self.cluster == earlier.cluster && self.term >= earlier.term && !fell
    }
}

/// Gives `wire` the cluster's incarnation. A store that has none gets one if `create` is set.
pub(super) async fn inspect(wire: &Wire, previous: Option<&Wire>, create: bool) -> Result<()> {
    let seen = previous.map(|it| (it.incarnation.lock().clone(), it.revision.load(Relaxed)));
    for _ in 0..TRIES {
        let marks = wire.get(MARKS.as_bytes(), None).await?;
        let status = status(wire).await?;
        let incarnation = wire.get(INCARNATION.as_bytes(), None).await?;
        let here = wire.adopt(keys::value(&incarnation))?;

        // Writes go on between the three requests. So what is stored errs low, and what it is
        // compared with errs high, and load never looks like a restore.
        let (before, after) = marks.header().zip(incarnation.header()).ok_or_else(malformed)?;
        let measure = |header: &ResponseHeader, index: fn(&StatusResponse) -> u64| Marks {
            cluster: header.cluster_id(),
            term: header.raft_term(),
            slack: status.as_ref().map(|it| (index(it) as i64).saturating_sub(header.revision())),
        };
        let high = measure(before, StatusResponse::raft_index);
        let low = measure(after, StatusResponse::raft_applied_index);

        let stored = keys::value(&marks).map(Marks::parse).transpose()?;
        let went_back =
            seen.as_ref().is_some_and(|(id, at)| *id == here && before.revision() < *at);
        let restored = went_back || stored.is_some_and(|stored| !high.can_follow(stored));
        let revision = marks.kvs().first().map_or(0, |it| it.mod_revision());
        let unchanged = Txn::new().when([Compare::mod_revision(MARKS, CompareOp::Equal, revision)]);

        if here.is_empty() && !create {
            return Ok(());
        }
        if !here.is_empty() && !restored {
            let best = Marks { slack: low.slack.max(stored.and_then(|it| it.slack)), ..low };
            let says_more =
                |it: Marks| it.term < best.term || it.slack.is_none() != best.slack.is_none();
            if stored.is_none_or(says_more) {
                // A full cluster, or a user who only reads, does without.
                drop(wire.txn(unchanged.and_then([best.put()])).await);
            }
            return Ok(());
        }
        let next = format!("1 {}", text::commit_id(lock_core::runtime::tokio().random() as u64));
        let renew = unchanged.and_then([TxnOp::put(INCARNATION, &*next, None), low.put()]);
        if wire.txn(renew).await?.succeeded() {
            if !here.is_empty() {
                tracing::warn!("etcd was restored, so every earlier claim is stale");
            }
            return wire.adopt(Some(next.as_bytes())).map(drop);
        }
    }
    Err(Error::unavailable("other clients keep changing the store's incarnation"))
}

/// `None` if the user may not see it, as on recent releases without the root role.
pub(super) async fn status(wire: &Wire) -> Result<Option<StatusResponse>> {
    match wire.member.call(wire.member.client().status()).await {
        Err(error) if error.kind() == ErrorKind::Invalid => Ok(None),
        status => status.map(Some),
    }
}
