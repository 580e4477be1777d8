//! What a failover lost and what it ended, from the two servers' own data.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use anyhow::Result;
use serde_json::Value;

use super::{
    audit,
    request::{account, item},
};
use crate::servers::{Kind, Link, Pair};

/// Tells one commit of an operation from another: their receipts have different tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Receipt(u64),
    Refusal,
}

impl Answer {
    pub fn of(receipt: &Value) -> Self {
        let mut hasher = DefaultHasher::new();
        receipt.hash(&mut hasher);
        Self::Receipt(hasher.finish())
    }
}

/// The two servers, compared before any process has reached the new primary.
pub(super) struct Promotion {
    /// The answers that only the old primary has, by key. None, if it was synchronous: then no
    /// client may have been given one.
    lost: BTreeMap<String, Answer>,
    /// Each name's latest sequence number on the new primary.
    sequences: BTreeMap<String, i64>,
    /// The names and tokens of claims that the old primary took.
    ended: BTreeSet<(String, i64)>,
}

impl Promotion {
    pub async fn read(pair: &Pair, first_key: &str, lagging: bool, fenced: bool) -> Result<Self> {
        let (old, new) = (pair.standby().link(), pair.primary().link());
        let (before, after) = tokio::try_join!(answers(&old, first_key), answers(&new, first_key))?;
        let (mut lost, mut ended) = (BTreeMap::new(), BTreeSet::new());
        for (key, outcome) in before.into_iter().filter(|(key, _)| !after.contains_key(key)) {
            let outcome: Value = serde_json::from_str(&outcome)?;
            let receipt = outcome["Ok"].as_object().and_then(|kinds| kinds.values().next());
            ended.extend(receipt.into_iter().flat_map(tokens));
            if lagging {
                lost.insert(key, receipt.map_or(Answer::Refusal, Answer::of));
            }
        }
        if fenced {
            let name = match pair.primary().kind() {
                Kind::Postgres => "convert_from(name, 'UTF8')",
                _ => "name",
            };
            let fences = format!("SELECT {name}, number FROM fenced_fences");
            for [name, number] in new.query_rows(&fences).await? {
                ended.insert((name, number.parse()?));
            }
        }
        let rows = audit::quantities(&new).await?.into_iter();
        Ok(Self { lost, ended, sequences: rows.map(|row| (row.name, row.sequence)).collect() })
    }

    pub fn lost_commits(&self) -> usize {
        self.lost.len()
    }

    /// Whether the very commit that gave this answer was lost.
    pub fn excuses(&self, key: &str, answer: Answer) -> bool {
        self.lost.get(key) == Some(&answer)
    }

    /// Whether this change was made after the promotion, under a claim from before it.
    pub fn forbids(&self, name: &str, sequence: i64, token: i64) -> bool {
        self.sequences.get(name).is_none_or(|latest| sequence > *latest)
            && self.ended.contains(&(name.to_owned(), token))
    }
}

async fn answers(server: &Link, first_key: &str) -> Result<BTreeMap<String, String>> {
    let query = format!("{} WHERE idempotency_key >= '{first_key}'", audit::ANSWERS);
    Ok(server.query_rows(&query).await?.into_iter().map(|[key, outcome]| (key, outcome)).collect())
}

/// The names that a receipt changed, each with the token that it did so under.
fn tokens(receipt: &Value) -> impl Iterator<Item = (String, i64)> {
    let parts = ["items", "entries"].into_iter().filter_map(|list| receipt[list].as_array());
    parts.flatten().chain([receipt]).filter_map(|change| {
        let name = change["sku"].as_str().map(item).or(change["account"].as_str().map(account))?;
        Some((name, change["token"].as_str()?.parse().ok()?))
    })
}
