use super::Outcome::{Acknowledged, Refused, Unknown};
use super::Violation::*;
use super::*;

fn operation(id: &str, effects: &[(&str, i64)], outcome: Outcome) -> Operation {
    let effects = effects.iter().map(|&(name, amount)| (name.to_owned(), amount)).collect();
    Operation { id: id.to_owned(), effects, outcome, probe: false }
}

/// Accounts `a` and `b` open with 10 each. A transfer of 4 is followed by a probe that debits 1.
fn sound() -> History {
    let transfer = operation("transfer", &[("a", -4), ("b", 4)], Acknowledged);
    let probe = Operation { probe: true, ..operation("probe", &[("a", -1)], Acknowledged) };
    let mut history = History { operations: vec![transfer, probe], ..History::default() };
    for name in ["a", "b"] {
        history
            .ledgers
            .insert(name.to_owned(), Ledger { opening: 10, closing: 10, entries: vec![] });
    }
    history.commit("transfer", "a", -4, 1);
    history.commit("transfer", "b", 4, 1);
    history.commit("probe", "a", -1, 2);
    history
}

impl History {
    fn ledger(&mut self, name: &str) -> &mut Ledger {
        self.ledgers.get_mut(name).unwrap()
    }

    fn commit(&mut self, id: &str, name: &str, amount: i64, token: i64) {
        self.ledger(name).closing += amount;
        self.ledger(name).entries.push(Entry { operation: id.to_owned(), amount, token });
    }

    fn with(mut self, outcome: Outcome, effects: &[(&str, i64)], stored: &[(&str, i64)]) -> Self {
        self.operations.push(operation("x", effects, outcome));
        stored.iter().for_each(|&(name, amount)| self.commit("x", name, amount, 2));
        self
    }
}

#[test]
fn a_sound_run_passes() {
    assert_eq!(sound().check(), []);
}

#[test]
fn an_unknown_outcome_may_go_either_way() {
    assert_eq!(sound().with(Unknown, &[("a", -2)], &[]).check(), []);
    assert_eq!(sound().with(Unknown, &[("a", -2)], &[("a", -2)]).check(), []);
}

#[test]
fn an_acknowledged_write_must_be_present() {
    let violations = sound().with(Acknowledged, &[("a", -2)], &[]).check();
    assert_eq!(violations, [Missing { operation: "x".into() }]);
}

#[test]
fn a_refused_write_must_be_absent() {
    assert_eq!(sound().with(Refused, &[("a", -2)], &[]).check(), []);
    let violations = sound().with(Refused, &[("a", -2)], &[("a", -2)]).check();
    assert_eq!(violations, [RefusedButStored { operation: "x".into() }]);
}

#[test]
fn no_write_may_be_present_twice() {
    for outcome in [Acknowledged, Unknown] {
        let violations = sound().with(outcome, &[("a", -2)], &[("a", -2), ("a", -2)]).check();
        assert_eq!(violations, [Repeated { operation: "x".into() }]);
    }
}

#[test]
fn a_transfer_that_makes_or_destroys_money_is_torn() {
    for stored in [&[("a", -2)][..], &[("a", -2), ("b", 3)]] {
        let violations = sound().with(Unknown, &[("a", -2), ("b", 2)], stored).check();
        assert_eq!(violations, [Torn { operation: "x".into() }]);
    }
}

#[test]
fn a_write_from_nowhere_is_found() {
    let mut history = sound();
    history.commit("x", "b", 1, 2);
    assert_eq!(history.check(), [Unrequested { operation: "x".into() }]);
}

#[test]
fn a_lost_update_is_found() {
    let mut history = sound();
    history.ledger("a").closing += 4;
    assert_eq!(history.check(), [NotConserved { name: "a".into(), entries: 5, stored: 9 }]);
}

#[test]
fn a_later_credit_does_not_excuse_an_overdraft() {
    let mut history = sound().with(Acknowledged, &[("a", -7)], &[("a", -7)]);
    history.operations.push(operation("credit", &[("a", 9)], Acknowledged));
    history.commit("credit", "a", 9, 3);
    assert_eq!(history.check(), [Overdrawn { name: "a".into(), by: 2 }]);
}

#[test]
fn commits_must_follow_token_order() {
    let mut history = sound();
    history.ledger("a").entries[0].token = 3;
    assert_eq!(history.check(), [OutOfOrder { name: "a".into(), earlier: 3, later: 2 }]);
}

#[test]
fn every_probe_must_succeed_and_there_must_be_one() {
    let mut history = sound();
    history.operations[1].outcome = Unknown;
    assert_eq!(history.check(), [NoProgress { probes: 1, failed: 1 }]);
    history.operations[1].probe = false;
    assert_eq!(history.check(), [NoProgress { probes: 0, failed: 0 }]);
}
