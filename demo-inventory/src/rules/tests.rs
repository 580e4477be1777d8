use lock_core::Namespace;

use super::*;
use crate::model::{Id, MAX_NUMBER, Receipt, Whole};

fn id(text: &str) -> Id {
    text.parse().unwrap()
}

fn whole<const MIN: i64>(number: i64) -> Whole<MIN> {
    number.try_into().unwrap()
}

fn create(sku: &str, stock: i64) -> Request {
    Request::new(Command::CreateItem { sku: id(sku), stock: whole(stock) })
}

fn order(lines: &[(&str, i64)]) -> Request {
    Request::new(Command::order(lines.iter().map(|&(sku, n)| (id(sku), whole(n)))).unwrap())
}

fn open(account: &str, balance: i64) -> Request {
    Request::new(Command::OpenAccount { id: id(account), balance: whole(balance) })
}

fn keyed(key: &str, request: Request) -> Request {
    Request { key: key.parse().unwrap(), ..request }
}

/// Decides one batch on empty books.
fn batch(requests: &[Request]) -> (Changes, Vec<Outcome>) {
    let token = |name: String| Token::new(Namespace::default(), name.parse()?, 7, 1.into());
    let locks = requests.iter().flat_map(|request| request.command.locks());
    let tokens: Vec<_> = locks.map(|name| token(name).unwrap()).collect();
    decide(&Books::default(), requests, &tokens)
}

fn stocks(changes: &Changes) -> Vec<(i64, i64)> {
    changes.items.iter().map(|item| (item.stock, item.newly_sold)).collect()
}

#[test]
fn an_order_that_lacks_one_item_takes_none_and_spoils_no_other() {
    let (changes, outcomes) =
        batch(&[create("a", 5), create("b", 1), order(&[("a", 2), ("b", 2)]), order(&[("a", 1)])]);
    assert!(matches!(outcomes[2], Err(Refusal::OutOfStock { wanted: 2, stock: 1, .. })));
    assert_eq!(stocks(&changes), [(4, 1), (1, 0)]);
    assert_eq!(changes.orders.len(), 1);
}

#[test]
fn a_key_counts_once_within_a_batch() {
    let buy = |quantity| keyed("k", order(&[("a", quantity)]));
    let (changes, outcomes) = batch(&[create("a", 5), buy(1), buy(1), buy(2)]);
    let [_, Ok(Receipt::Order(first)), Ok(Receipt::Order(again)), Err(Refusal::KeyReused)] =
        &outcomes[..]
    else {
        panic!("{outcomes:?}")
    };
    assert_eq!(first, again);
    assert_eq!(stocks(&changes), [(4, 1)]);
}

#[test]
fn two_cancellations_in_a_batch_return_the_stock_once() {
    let placed = order(&[("a", 3)]);
    let cancel = Command::Cancel { order: placed.id.clone(), skus: vec![id("a")] };
    let (changes, outcomes) =
        batch(&[create("a", 5), placed, Request::new(cancel.clone()), Request::new(cancel)]);
    assert!(outcomes.iter().all(Result::is_ok));
    assert_eq!(stocks(&changes), [(5, 0)]);
}

#[test]
fn a_restock_leaves_room_for_cancellations() {
    let restock = Request::new(Command::Restock { sku: id("a"), quantity: whole(1) });
    let (_, outcomes) = batch(&[create("a", MAX_NUMBER), order(&[("a", 1)]), restock]);
    assert!(matches!(outcomes[2], Err(Refusal::Overflow(_))));
}

#[test]
fn a_transfer_that_overflows_the_payee_takes_nothing_from_the_payer() {
    let transfer = Request::new(Command::transfer(id("a"), id("b"), whole(1)).unwrap());
    let (changes, outcomes) = batch(&[open("a", 5), open("b", MAX_NUMBER), transfer]);
    assert!(matches!(outcomes[2], Err(Refusal::Overflow(_))));
    assert_eq!((changes.accounts[0].balance, changes.entries.len()), (5, 2));
}
