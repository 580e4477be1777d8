//! Accounts and their entries.

use super::Draft;
use crate::model::{
    Account, Entry, EntryKind, Id, MAX_NUMBER, Outcome, Receipt, Refusal, Transfer, account_lock,
};

impl Draft<'_> {
    pub(super) fn open(&mut self, id: &Id, account: &Id, balance: i64) -> Outcome {
        if self.books.accounts.contains_key(account) {
            return Err(Refusal::Exists(account.clone()));
        }
        let empty = Account { id: account.clone(), balance: 0, sequence: 0 };
        self.books.accounts.insert(account.clone(), empty);
        self.post(self.entry(id, account, EntryKind::Opening, balance)?);
        Ok(Receipt::Account(self.account(account)?.clone()))
    }

    pub(super) fn debit(&mut self, id: &Id, account: &Id, amount: i64) -> Outcome {
        Ok(Receipt::Entry(self.post(self.entry(id, account, EntryKind::Debit, -amount)?)))
    }

    pub(super) fn credit(&mut self, id: &Id, account: &Id, amount: i64) -> Outcome {
        Ok(Receipt::Entry(self.post(self.entry(id, account, EntryKind::Credit, amount)?)))
    }

    pub(super) fn transfer(&mut self, id: &Id, from: &Id, to: &Id, amount: i64) -> Outcome {
        // An unknown payee is named first, since more funds would not help that transfer.
        self.account(to)?;
        let paid = self.entry(id, from, EntryKind::Transfer, -amount)?;
        let received = self.entry(id, to, EntryKind::Transfer, amount)?;
        let entries = vec![self.post(paid), self.post(received)];
        let (id, from, to) = (id.clone(), from.clone(), to.clone());
        Ok(Receipt::Transfer(Transfer { id, from, to, amount, entries }))
    }

    /// The account's next entry, if its balance allows it.
    fn entry(&self, id: &Id, account: &Id, kind: EntryKind, amount: i64) -> Result<Entry, Refusal> {
        let token = self.token(&account_lock(account));
        let Account { id: account, balance, sequence } = self.account(account)?.clone();
        match balance + amount {
            ..0 => Err(Refusal::InsufficientFunds { account, wanted: -amount, balance }),
            balance @ 0..=MAX_NUMBER => {
                let (id, sequence) = (id.clone(), sequence + 1);
                Ok(Entry { id, account, sequence, kind, amount, balance, token })
            }
            _ => Err(Refusal::Overflow(account)),
        }
    }

    fn post(&mut self, entry: Entry) -> Entry {
        let Entry { account: id, balance, sequence, .. } = entry.clone();
        self.books.accounts.insert(id.clone(), Account { id, balance, sequence });
        self.entries.push(entry.clone());
        entry
    }

    fn account(&self, id: &Id) -> Result<&Account, Refusal> {
        self.books.accounts.get(id).ok_or_else(|| Refusal::UnknownAccount(id.clone()))
    }
}
