//! The stored form of a lock name's fences and objects.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use lock_core::{GrantId, Name};
use serde::{Deserialize, Serialize};

use super::data::Upload;
use super::random_id;
use crate::buffered::Record;
use crate::storage::Move;
use crate::{Error, ErrorKind, Fence, Result};

/// The version of the whole layout.
pub(super) const FORMAT: u32 = 1;

/// How many commits a manifest remembers.
const HISTORY: usize = 64;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    format: u32,
    /// New with each swap. An ETag may follow the content alone, and must never come back.
    write: String,
    /// Of the name itself, and of the recipes' locks on it.
    pub fences: BTreeMap<Name, Entry>,
    pub objects: BTreeMap<String, Upload>,
    /// What the latest commit has let go of. It stays until the next, for readers that have begun.
    pub replaced: Vec<Upload>,
    /// The latest job records. Each gets an object of its own before it leaves here.
    pub jobs: Vec<JobRecord>,
    /// How many commits there have been, under any token.
    pub commits: u64,
    /// The ids of the latest commits, newest first.
    history: VecDeque<u64>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Entry {
    pub number: i64,
    pub grant: Option<Grant>,
    pub commits: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Grant(GrantId);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct JobRecord {
    pub name: Name,
    pub key: String,
    pub number: i64,
}

impl Manifest {
    pub fn decode(body: &[u8]) -> Result<Self> {
        check_format(body)?;
        let manifest: Self = serde_json::from_slice(body).map_err(damaged)?;
        // Paths to delete are made from them.
        match manifest.objects.values().chain(&manifest.replaced).all(Upload::is_well_formed) {
            true => Ok(manifest),
            false => Err(damaged("an upload has a malformed id or size")),
        }
    }

    pub fn encode(&mut self) -> Result<Bytes> {
        (self.format, self.write) = (FORMAT, random_id());
        encode(self)
    }

    /// `last_commit` stays 0: [`has_commit`](Self::has_commit) knows more.
    pub fn record(&self, name: &Name) -> Record {
        let Entry { number, grant, commits } = self.fences.get(name).copied().unwrap_or_default();
        Record {
            fence: Fence { number, grant: grant.map(|it| it.0) },
            commits,
            ..Record::default()
        }
    }

    pub fn records<'a>(&self, names: impl IntoIterator<Item = &'a Name>) -> Vec<Record> {
        names.into_iter().map(|name| self.record(name)).collect()
    }

    /// Makes the move if its fence admits it, and returns whether anything has changed.
    pub fn advance(&mut self, Move { name, to }: &Move) -> bool {
        let fence = self.record(name).fence;
        let moves = fence != *to && fence.admits(*to);
        if moves {
            let entry = Entry { number: to.number, grant: to.grant.map(Grant), commits: 0 };
            self.fences.insert(name.clone(), entry);
        }
        moves
    }

    pub fn add_commit(&mut self, id: u64) {
        self.commits = self.commits.saturating_add(1);
        self.history.push_front(id);
        self.history.truncate(HISTORY);
    }

    /// Whether the commit `id` has followed the first `after`. `None` if that is forgotten.
    pub fn has_commit(&self, id: u64, after: u64) -> Option<bool> {
        let since = self.commits.checked_sub(after);
        let is_known = since.is_some_and(|since| since <= self.history.len() as u64);
        if self.history.contains(&id) { Some(true) } else { is_known.then_some(false) }
    }
}

pub(super) fn encode(value: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(value).map(Bytes::from).map_err(|error| Error::wrap(ErrorKind::Other, error))
}

pub(super) fn check_format(body: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }

    match serde_json::from_slice::<Versioned>(body).map_err(damaged)?.format {
        FORMAT => Ok(()),
        other => Err(Error::invalid(format!(
            "it has format {other}, and this build knows {FORMAT}: upgrade Fenced"
        ))),
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("it is damaged, or is not Fenced's ({cause}): restore it"))
}

impl TryFrom<String> for Grant {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse().map(Self)
    }
}

impl From<Grant> for String {
    fn from(grant: Grant) -> Self {
        grant.0.to_string()
    }
}
