//! Permits, readers, writers and leaders: their jobs, and what must hold of their commits.
//!
//! The judge knows nothing of fences. It has, for each holder, when the store first let it in and
//! when it last committed, and asks who else was let in between the two.

use std::collections::BTreeMap;
use std::fmt;

use fenced_store::{Fenced, Held, MemoryDb, Result, Token};
use lock_core::{GrantId, Role};

use crate::link::Link;
use crate::observer::Seen;
use crate::schedule::{Job, Step};

const PERMITS: &str = "exports";
const READ_WRITE: &str = "ledger";
const ELECTION: &str = "relay";
pub const NAMES: [&str; 3] = [PERMITS, READ_WRITE, ELECTION];

/// Clients have this many permits, or one fewer.
pub const MOST_PERMITS: usize = 2;

#[derive(Clone, Copy, Debug)]
pub enum Recipe {
    Permit { of: usize },
    Read,
    Write,
    Lead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    TooManyCommitters,
    CommitAcrossWriter,
    CommitAcrossReader,
    DeposedLeaderCommitted,
    TwoLeadersInOneTerm,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

pub async fn perform(
    link: &Link,
    fenced: &Fenced<MemoryDb>,
    recipe: Recipe,
    job: Job,
) -> Result<()> {
    let think = link.world.schedule.time(job.think);
    let own_link = link.clone();
    let work = async move |held: &mut Held<MemoryDb>| {
        drop(held.read().await?);
        own_link.pass(Step::Decide).await;
        tokio::time::sleep(think).await;
        let tx =
            held.begin().await.inspect_err(|_| own_link.world.saw(Seen::RecipeHolderRejected))?;
        own_link.pass(Step::Write).await;
        tx.commit().await
    };
    let mut held = match recipe {
        Recipe::Permit { of } => fenced.semaphore(PERMITS, of).acquire().await?,
        Recipe::Read => fenced.rw_lock(READ_WRITE).read().await?,
        Recipe::Write => fenced.rw_lock(READ_WRITE).write().await?,
        // `lead` drops a deposed leader's work, so most of its late writes are never tried.
        Recipe::Lead if job.client == 0 => return fenced.election(ELECTION).lead("", work).await,
        Recipe::Lead => fenced.election(ELECTION).campaign("").await?,
    };
    work(&mut held).await
}

/// What the store saw, in the order in which it saw it.
#[derive(Default)]
pub struct Judge {
    clock: u32,
    holders: BTreeMap<GrantId, Holder>,
}

struct Holder {
    token: Token,
    entered: u32,
    committed: Option<u32>,
}

impl Judge {
    pub fn entered(&mut self, tokens: &[Token]) {
        self.clock += 1;
        let (token, entered) = (tokens[0].clone(), self.clock);
        if NAMES.contains(&token.name().base()) {
            self.holders.entry(token.grant()).or_insert(Holder { token, entered, committed: None });
        }
    }

    pub fn committed(&mut self, tokens: &[Token]) {
        self.clock += 1;
        if let Some(holder) = self.holders.get_mut(&tokens[0].grant()) {
            holder.committed = Some(self.clock);
        }
    }

    pub fn verdict(&self) -> (Vec<Breach>, Vec<Seen>) {
        let (mut breaches, mut seen) = (Vec::new(), Vec::new());
        for newcomer in self.holders.values() {
            let Holder { token, entered, committed } = newcomer;
            let is_rival = |other: &&Holder| {
                other.token.name().base() == token.name().base() && other.token != *token
            };
            let rivals = self.holders.values().filter(is_rival);
            let is_at_work =
                |other: &&Holder| other.entered < *entered && other.committed > Some(*entered);
            let at_work: Vec<_> =
                rivals.clone().filter(is_at_work).map(|it| it.token.name().role()).collect();
            match token.name().role() {
                Role::Permit(_) if at_work.len() >= MOST_PERMITS => {
                    breaches.push(Breach::TooManyCommitters)
                }
                Role::Permit(_) if !at_work.is_empty() => seen.push(Seen::PermitsSideBySide),
                Role::Writer if !at_work.is_empty() => breaches.push(Breach::CommitAcrossWriter),
                Role::Reader if at_work.contains(&Role::Writer) => {
                    breaches.push(Breach::CommitAcrossReader)
                }
                Role::Reader if !at_work.is_empty() => seen.push(Seen::ReadersSideBySide),
                Role::Sole if !at_work.is_empty() => breaches.push(Breach::DeposedLeaderCommitted),
                _ => {}
            }
            let shares_term = |other: &Holder| {
                other.token.number() == token.number() && other.committed.is_some()
            };
            if token.name().role() == Role::Sole
                && committed.is_some()
                && rivals.clone().any(shares_term)
            {
                breaches.push(Breach::TwoLeadersInOneTerm);
            }
        }
        (breaches, seen)
    }
}
