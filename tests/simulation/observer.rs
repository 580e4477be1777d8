//! Watches a run from outside: gathers its history, and checks what a history cannot show.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fenced_store::MemoryDb;
use fenced_tests::history::{Entry, History, Ledger, Operation, Violation};
use lock_core::backend;
use lock_core::{Error, ErrorKind, GrantId, GuardSet, Name, Token};
use tokio::time::Instant;

use crate::recipes::Judge;
use crate::schedule::{Fault, Kind, OPENING, Step};

/// A state that the schedules must reach, or passing them would prove little.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Seen {
    /// A holder read, decided, and was then refused the transaction in which to write.
    StaleWriteRejected,
    StaleCommitRejected,
    TransactionEvicted,
    UnknownOutcome,
    /// A retry found that the commit of an earlier attempt had landed.
    UnknownSettled,
    Regression,
    Recovery,
    /// Two grants of one name had the same number.
    NumberRepeated,
    AbandonedEntryListed,
    FencePruned,
    LockBroken,
    JobCancelled,
    SoldOut,
    SharedBatch,
    /// A batch had orders for different names.
    MixedBatch,
    /// One name of a batch was stale, and an order in it had only good ones.
    OneStaleAmongGood,
    /// A grant served a second batch.
    GrantKept,
    /// Such a grant was found to be wanted.
    KeptGrantWanted,
    /// A holder let go because `wanted` had completed.
    HolderToldOfWaiter,
    /// A read reached a server that lacked its claim, and a commit that it depends on.
    StandbyLackedClaim,
    /// A read reached a server that had its claim, and lacked a commit made since.
    StandbyHadClaimOnly,
    /// A holder that had read was refused its write, under a claim that a failover had ended.
    ClaimEndedByFailover,
    /// A permit's holder, a reader, a writer or a leader was refused its write.
    RecipeHolderRejected,
    PermitsSideBySide,
    ReadersSideBySide,
    Fault(Kind),
    PauseBefore(Step),
    PauseAfter(Step),
}

impl Seen {
    pub const OF_RECIPES: [Self; 7] = [
        Self::RecipeHolderRejected,
        Self::PermitsSideBySide,
        Self::ReadersSideBySide,
        Self::TransactionEvicted,
        Self::NumberRepeated,
        Self::FencePruned,
        Self::LockBroken,
    ];

    pub fn of_orders() -> impl Iterator<Item = Self> {
        let pauses = |(step, _)| [Self::PauseBefore(step), Self::PauseAfter(step)];
        [
            Self::StaleWriteRejected,
            Self::StaleCommitRejected,
            Self::TransactionEvicted,
            Self::UnknownOutcome,
            Self::UnknownSettled,
            Self::Regression,
            Self::Recovery,
            Self::NumberRepeated,
            Self::AbandonedEntryListed,
            Self::FencePruned,
            Self::LockBroken,
            Self::JobCancelled,
            Self::SoldOut,
            Self::SharedBatch,
            Self::MixedBatch,
            Self::OneStaleAmongGood,
            Self::GrantKept,
            Self::KeptGrantWanted,
            Self::HolderToldOfWaiter,
            Self::StandbyLackedClaim,
            Self::StandbyHadClaimOnly,
            Self::ClaimEndedByFailover,
        ]
        .into_iter()
        .chain(Kind::ALL.map(|(kind, _)| Self::Fault(kind)))
        .chain(Step::ALL.into_iter().flat_map(pauses))
    }
}

/// One step of one client.
#[derive(Debug)]
pub struct Event {
    time: Duration,
    client: usize,
    step: Step,
    fault: Option<Fault>,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>8.3} s  client {}  {:?}", self.time.as_secs_f64(), self.client, self.step)?;
        let Some(Fault { kind, after, span, .. }) = self.fault else { return Ok(()) };
        write!(f, "  <- {kind:?} {} it, {span:?}", if after { "after" } else { "before" })
    }
}

/// How a run went.
#[derive(Debug, Default)]
pub struct Report {
    pub history: History,
    pub trace: Vec<Event>,
    pub seen: BTreeSet<Seen>,
    /// What went wrong that the history does not show.
    pub breaches: BTreeSet<String>,
}

impl Report {
    pub fn problems(&self) -> Vec<String> {
        let violations = self.history.check();
        violations.iter().map(Violation::to_string).chain(self.breaches.clone()).collect()
    }
}

pub struct Observer {
    pub judge: Judge,
    db: MemoryDb,
    origin: Instant,
    report: Report,
    /// Writes that were made in a transaction and are not in the store so far, by key.
    pending: Vec<(String, Name, Entry)>,
    writes: usize,
    /// Whether the issuer and every clock have behaved so far.
    honest: bool,
    guards: Vec<Weak<GuardSet>>,
    latest_held: BTreeMap<Name, i64>,
    claimed: BTreeMap<(Name, i64), GrantId>,
    /// The holders of these grants lose them with no warning.
    broken: BTreeSet<GrantId>,
    revoked: Vec<Token>,
    /// How many batches each grant has served.
    batches: BTreeMap<GrantId, u32>,
    /// The grants of commits whose outcome their holder could not learn.
    unsettled: BTreeSet<GrantId>,
    /// The claims that a failover of the store ended.
    ended: BTreeSet<(Name, i64)>,
}

impl Observer {
    pub fn new(db: MemoryDb) -> Self {
        let mut report = Report::default();
        for (name, opening) in OPENING {
            report.history.ledgers.insert(name.into(), Ledger { opening, ..Ledger::default() });
        }
        Self {
            judge: Judge::default(),
            db,
            origin: Instant::now(),
            report,
            pending: Vec::new(),
            writes: 0,
            honest: true,
            guards: Vec::new(),
            latest_held: BTreeMap::new(),
            claimed: BTreeMap::new(),
            broken: BTreeSet::new(),
            revoked: Vec::new(),
            batches: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            ended: BTreeSet::new(),
        }
    }

    pub fn saw(&mut self, seen: Seen) {
        self.report.seen.insert(seen);
    }

    pub fn breach(&mut self, what: String) {
        self.report.breaches.insert(what);
    }

    pub fn is_honest(&self) -> bool {
        self.honest
    }

    pub fn step(&mut self, client: usize, step: Step, fault: Option<Fault>) {
        self.report.trace.push(Event { time: self.origin.elapsed(), client, step, fault });
        let Some(Fault { kind, after, .. }) = fault else { return };
        self.honest &= kind.is_honest();
        self.saw(Seen::Fault(kind));
        if kind == Kind::Pause {
            self.saw(if after { Seen::PauseAfter(step) } else { Seen::PauseBefore(step) });
        }
    }

    pub fn failed(&mut self, error: &Error) {
        match error.kind() {
            ErrorKind::OutcomeUnknown => self.saw(Seen::UnknownOutcome),
            ErrorKind::Regressed if !self.honest => self.saw(Seen::Regression),
            kind if kind.is_transient() => {}
            _ => self.breach(format!("no fault accounts for this error: {error:?}")),
        }
    }

    /// Checks a new holder against the earlier ones, as far as the locks alone promise anything.
    pub fn granted(&mut self, guards: &Arc<GuardSet>) {
        let taken = self.all_held();
        for token in self.held(guards) {
            let (name, number) = (token.name(), token.number());
            if taken.iter().any(|rival| rival.name() == name) {
                self.breach(format!("{name} has two holders at once"));
            }
            if let Some(latest) = self.latest_held.insert(name.clone(), number)
                && latest >= number
            {
                self.breach(format!("{name} was granted with token {number} after {latest}"));
            }
        }
        self.guards.push(Arc::downgrade(guards));
    }

    /// A guard must report its loss before the server can give the lock to anyone else.
    pub fn compare_with_server(&mut self, entries: &[backend::Entry]) {
        for token in self.all_held() {
            if !entries.iter().any(|entry| entry.holds && entry.grant == token.grant()) {
                self.breach(format!("a guard holds {}, but not on the server", token.name()));
            }
        }
    }

    fn all_held(&self) -> Vec<Token> {
        self.guards.iter().filter_map(Weak::upgrade).flat_map(|guards| self.held(&guards)).collect()
    }

    fn held(&self, guards: &GuardSet) -> Vec<Token> {
        let counts = self.honest && guards.is_held();
        let tokens = guards.tokens().iter();
        tokens.filter(|token| counts && !self.broken.contains(&token.grant())).cloned().collect()
    }

    pub fn claiming(&mut self, name: &Name, number: i64, grant: GrantId) {
        if *self.claimed.entry((name.clone(), number)).or_insert(grant) == grant {
            return;
        }
        self.saw(Seen::NumberRepeated);
        if self.honest {
            self.breach(format!("{name} was granted twice with token {number}"));
        }
    }

    pub fn handling(&mut self, tokens: &[Token]) {
        for token in tokens {
            if self.unsettled.contains(&token.grant()) {
                self.breach(format!("{} was kept after a commit of unknown outcome", token.name()));
            }
            let batches = self.batches.entry(token.grant()).or_default();
            *batches += 1;
            if *batches > 1 {
                self.saw(Seen::GrantKept);
            }
        }
    }

    pub fn unsettled(&mut self, tokens: &[Token]) {
        self.unsettled.extend(tokens.iter().map(Token::grant));
    }

    pub fn wanted<'a>(&mut self, mut grants: impl Iterator<Item = &'a GrantId>) {
        if grants.any(|grant| self.batches.get(grant) > Some(&1)) {
            self.saw(Seen::KeptGrantWanted);
        }
    }

    pub fn broken(&mut self, grant: GrantId) {
        self.broken.insert(grant);
    }

    pub fn revoked(&mut self, token: &Token) {
        self.saw(Seen::LockBroken);
        self.revoked.push(token.clone());
    }

    pub fn failed_over(&mut self, claims: Vec<(Name, i64)>) {
        self.ended.extend(claims);
    }

    pub fn write_rejected(&mut self, tokens: &[Token]) {
        self.saw(Seen::StaleWriteRejected);
        if tokens.iter().any(|token| self.ended.contains(&(token.name().clone(), token.number()))) {
            self.saw(Seen::ClaimEndedByFailover);
        }
    }

    /// Returns the key to write beside a change. The change enters the ledger if the key is stored.
    pub fn writing(&mut self, name: &Name, entry: Entry) -> String {
        self.writes += 1;
        let key = format!("write/{}", self.writes);
        self.pending.push((key.clone(), name.clone(), entry));
        key
    }

    /// Called after each commit, so that the ledgers are in commit order.
    pub fn collect_writes(&mut self) {
        let Report { history, breaches, .. } = &mut self.report;
        for (_, name, entry) in self.pending.extract_if(.., |(key, ..)| self.db.get(key).is_some())
        {
            if self.revoked.iter().any(|t| *t.name() == name && t.number() >= entry.token) {
                breaches.insert(format!("{name} was written under revoked token {}", entry.token));
            }
            if self.ended.contains(&(name.clone(), entry.token)) {
                let (name, token) = (name.to_string(), entry.token);
                breaches.insert(Violation::CarriedOn { name, token }.to_string());
            }
            history.ledgers.entry(name.to_string()).or_default().entries.push(entry);
        }
    }

    pub fn finished(&mut self, operation: Operation) {
        self.report.history.operations.push(operation);
    }

    pub fn report(&mut self) -> Report {
        self.collect_writes();
        let (breaches, seen) = self.judge.verdict();
        self.report.breaches.extend(breaches.iter().map(ToString::to_string));
        self.report.seen.extend(seen);
        for (name, ledger) in &mut self.report.history.ledgers {
            ledger.closing = self.db.get(name).unwrap_or_default();
        }
        std::mem::take(&mut self.report)
    }
}
