//! One judge for every tier of testing: simulation, SQL properties and chaos.
//!
//! A run is reduced to named quantities (an item's stock, an account's balance), the operations
//! that clients asked for with what they were told, and what the store holds at the end. The
//! checker knows nothing of locks or fences, so it cannot share their mistakes.

#[cfg(test)]
mod tests;
mod violation;

use std::collections::BTreeMap;

pub use self::violation::Violation;

/// All that a run asked for and left behind.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// What the clients did.
    pub operations: Vec<Operation>,
    /// What the store holds once they have stopped, by lock name.
    pub ledgers: BTreeMap<String, Ledger>,
}

/// One request, counted once however often it was retried.
#[derive(Clone, Debug)]
pub struct Operation {
    /// Unique in the run.
    pub id: String,
    /// What it adds to each name: negative for a sale or a debit.
    pub effects: BTreeMap<String, i64>,
    /// What its client was told.
    pub outcome: Outcome,
    /// Whether it began after the last fault had healed, and can be afforded. If so it must succeed.
    pub probe: bool,
}

/// What a client knows of its operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It was told that the write is committed.
    Acknowledged,
    /// It was told that nothing was written.
    Refused,
    /// It was told nothing certain, so the write may be there or not.
    Unknown,
}

/// One name in the store.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// Its quantity before the run.
    pub opening: i64,
    /// Its stored quantity after the run.
    pub closing: i64,
    /// Its append-only records, in commit order.
    pub entries: Vec<Entry>,
}

/// The record that an operation left under one name.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The operation's id.
    pub operation: String,
    /// What it added.
    pub amount: i64,
    /// The number of the token that it was written under.
    pub token: i64,
}

impl History {
    /// Everything that is wrong with the run. Empty means that it is correct.
    pub fn check(&self) -> Vec<Violation> {
        let mut violations = Vec::new();
        let mut stored: BTreeMap<&str, Vec<(&String, &i64)>> = BTreeMap::new();
        for (name, ledger) in &self.ledgers {
            violations.extend(ledger.check(name));
            for entry in &ledger.entries {
                stored.entry(&entry.operation).or_default().push((name, &entry.amount));
            }
        }
        for operation in &self.operations {
            violations.extend(operation.check(&stored.remove(&*operation.id).unwrap_or_default()));
        }
        violations
            .extend(stored.into_keys().map(|id| Violation::Unrequested { operation: id.into() }));
        violations.extend(self.check_progress());
        violations
    }

    /// A run with no probe has not shown that it recovered.
    fn check_progress(&self) -> Option<Violation> {
        let probes = self.operations.iter().filter(|operation| operation.probe);
        let failed = probes.clone().filter(|probe| probe.outcome != Outcome::Acknowledged).count();
        let probes = probes.count();
        (probes == 0 || failed > 0).then_some(Violation::NoProgress { probes, failed })
    }
}

impl Ledger {
    fn check(&self, name: &str) -> Vec<Violation> {
        let name = || name.to_owned();
        let mut violations = Vec::new();

        // Every prefix counts: a later credit does not excuse an overdraft.
        let mut balance = i128::from(self.opening);
        let mut lowest = i128::from(self.closing);
        for entry in &self.entries {
            balance += i128::from(entry.amount);
            lowest = lowest.min(balance);
        }
        if lowest < 0 {
            violations.push(Violation::Overdrawn { name: name(), by: -lowest });
        }
        if balance != i128::from(self.closing) {
            violations.push(Violation::NotConserved {
                name: name(),
                entries: balance,
                stored: self.closing,
            });
        }
        for [earlier, later] in self.entries.array_windows() {
            if later.token < earlier.token {
                violations.push(Violation::OutOfOrder {
                    name: name(),
                    earlier: earlier.token,
                    later: later.token,
                });
            }
        }
        violations
    }
}

impl Operation {
    /// `stored` holds its entries, in order of name.
    fn check(&self, stored: &[(&String, &i64)]) -> Option<Violation> {
        let operation = self.id.clone();
        match self.outcome {
            Outcome::Acknowledged if stored.is_empty() => Some(Violation::Missing { operation }),
            _ if stored.is_empty() => None,
            Outcome::Refused => Some(Violation::RefusedButStored { operation }),
            _ if stored.array_windows().any(|[a, b]| a.0 == b.0) => {
                Some(Violation::Repeated { operation })
            }
            _ if !stored.iter().copied().eq(&self.effects) => Some(Violation::Torn { operation }),
            _ => None,
        }
    }
}
