//! The record of what the clients were told.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use tokio::time::Instant;

use super::{
    promotion::{Answer, Promotion},
    report::{Decided, Tally},
    request::{Kind, Request},
};
use crate::{
    history::{Operation, Outcome},
    service::Reply,
};

/// The failures that promise that nothing was written.
const HARMLESS: [&str; 5] =
    ["busy", "no-connection", "overloaded", "tokens-regressed", "unavailable"];

#[derive(Default)]
pub(super) struct Log {
    pub openings: BTreeMap<String, i64>,
    pub operations: Vec<Operation>,
    /// Beside each operation, what decided it.
    answers: Vec<Option<Answer>>,
    /// The operations that a client is still at.
    pub open: BTreeSet<usize>,
    pub baskets: Decided,
    pub transfers: Decided,
    /// GETs that were answered.
    pub reads: usize,
    /// Tries that got no decision, by problem code.
    pub errors: BTreeMap<String, usize>,
    /// The longest time between two decisions on one of the hot names.
    pub longest_stall: Duration,
    pub last_decided: BTreeMap<String, Instant>,
}

impl Log {
    /// Returns the operation's index.
    pub fn begin(&mut self, request: &Request, probe: bool) -> usize {
        let (index, effects) = (self.operations.len(), request.effects.clone());
        let outcome = Outcome::Unknown;
        self.operations.push(Operation { id: key(index), effects, outcome, probe });
        self.answers.push(None);
        self.open.insert(index);
        index
    }

    /// Notes one try, and says whether the service decided: that stands for every other try.
    pub fn tried(
        &mut self,
        index: usize,
        kind: Kind,
        reply: &Result<Reply>,
        may_have_landed: &mut bool,
    ) -> bool {
        let (outcome, answer) = match reply {
            Ok(reply) if reply.status == 201 => (Outcome::Acknowledged, Answer::of(&reply.json)),
            Ok(reply) if reply.status == 409 => (Outcome::Refused, Answer::Refusal),
            _ => {
                *may_have_landed |= !HARMLESS.contains(&self.failed(reply));
                self.operations[index].outcome =
                    if *may_have_landed { Outcome::Unknown } else { Outcome::Refused };
                return false;
            }
        };
        (self.operations[index].outcome, self.answers[index]) = (outcome, Some(answer));
        match kind {
            Kind::Basket => self.baskets.count(outcome),
            Kind::Transfer => self.transfers.count(outcome),
            Kind::Deposit => {}
        }
        for name in self.operations[index].effects.keys() {
            if let Some(last) = self.last_decided.get_mut(name) {
                self.longest_stall = self.longest_stall.max(last.elapsed());
                *last = Instant::now();
            }
        }
        true
    }

    /// Notes a GET, and says whether it was answered.
    pub fn read(&mut self, reply: &Result<Reply>) -> bool {
        let answered = reply.as_ref().is_ok_and(|reply| reply.status == 200);
        if answered {
            self.reads += 1;
        } else {
            self.failed(reply);
        }
        answered
    }

    fn failed<'a>(&mut self, reply: &'a Result<Reply>) -> &'a str {
        let code = match reply {
            Ok(reply) => reply.json["code"].as_str().unwrap_or("no-problem-code"),
            Err(error) if error.downcast_ref().is_some_and(reqwest::Error::is_connect) => {
                "no-connection"
            }
            Err(_) => "no-answer",
        };
        *self.errors.entry(code.into()).or_default() += 1;
        code
    }

    /// How many baskets and transfers the service has decided.
    pub fn decided(&self) -> usize {
        self.baskets.all() + self.transfers.all()
    }

    pub fn tally(&self) -> Tally {
        let count = |outcome| self.operations.iter().filter(|it| it.outcome == outcome).count();
        Tally {
            acknowledged: count(Outcome::Acknowledged),
            refused: count(Outcome::Refused),
            unknown: count(Outcome::Unknown),
        }
    }

    /// Withdraws each answer whose commit a failover lost, and returns how many. Such an operation
    /// may yet be stored, by an earlier try that was still on its way.
    pub fn excuse(&mut self, promotions: &[Promotion]) -> usize {
        let mut excused = 0;
        for (operation, answer) in self.operations.iter_mut().zip(&self.answers) {
            let lost = |answer| promotions.iter().any(|it| it.excuses(&operation.id, answer));
            if answer.is_some_and(lost) {
                operation.outcome = Outcome::Unknown;
                excused += 1;
            }
        }
        excused
    }
}

/// An operation's idempotency key, which is also its id in the history. Keys sort as indices do.
pub(super) fn key(index: usize) -> String {
    format!("operation-{index:09}")
}
