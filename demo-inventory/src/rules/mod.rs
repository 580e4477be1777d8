//! The business rules: plain functions from what was read to what is to be written.

mod books;
mod ledger;
mod stock;
#[cfg(test)]
mod tests;

use fenced_store::Token;

pub use self::books::{Books, Changes, ItemChange, Wanted};
use crate::model::{Answer, Command, Entry, Outcome, Refusal, Request};

/// Decides `requests` in order, each seeing the effects of those before it. Returns what to write,
/// and one outcome per request.
///
/// `read` must hold whatever exists of [`Wanted::by`] them.
///
/// # Panics
///
/// If `tokens`, which are in order of name, lack one of their [locks](Command::locks).
pub fn decide(read: &Books, requests: &[Request], tokens: &[Token]) -> (Changes, Vec<Outcome>) {
    let mut draft = Draft { books: read.clone(), entries: Vec::new(), tokens };
    let outcomes = requests.iter().map(|request| draft.once(request)).collect();
    (Changes::between(read, draft.books, draft.entries), outcomes)
}

/// The books as they stand partway through a batch. A rule checks all before it changes anything.
struct Draft<'a> {
    books: Books,
    entries: Vec<Entry>,
    tokens: &'a [Token],
}

impl Draft<'_> {
    /// Applies a request, unless its key has an answer already.
    fn once(&mut self, request: &Request) -> Outcome {
        let fingerprint = request.command.fingerprint();
        match self.books.answers.get(&request.key) {
            Some(first) if first.fingerprint == fingerprint => first.outcome.clone(),
            Some(_) => Err(Refusal::KeyReused),
            None => {
                let outcome = self.apply(request);
                let answer = Answer { fingerprint, outcome: outcome.clone() };
                self.books.answers.insert(request.key.clone(), answer);
                outcome
            }
        }
    }

    fn apply(&mut self, Request { command, id, .. }: &Request) -> Outcome {
        match command {
            Command::CreateItem { sku, stock } => self.create_item(sku, stock.get()),
            Command::Restock { sku, quantity } => self.restock(sku, quantity.get()),
            Command::Order { lines } => self.order(id, lines),
            // It did not exist when its locks were chosen, so they do not cover its items.
            Command::Cancel { order, skus } if skus.is_empty() => {
                Err(Refusal::UnknownOrder(order.clone()))
            }
            Command::Cancel { order, .. } => self.cancel(order),
            Command::OpenAccount { id: account, balance } => self.open(id, account, balance.get()),
            Command::Debit { account, amount } => self.debit(id, account, amount.get()),
            Command::Credit { account, amount } => self.credit(id, account, amount.get()),
            Command::Transfer { from, to, amount } => self.transfer(id, from, to, amount.get()),
        }
    }

    fn token(&self, lock: &str) -> i64 {
        let found = self.tokens.binary_search_by(|token| token.name().as_str().cmp(lock));
        self.tokens[found.expect("a batch holds the locks of its requests")].number()
    }
}
