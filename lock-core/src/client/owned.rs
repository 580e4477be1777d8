//! A caller's ownership of an entry, which is what makes every call cancel-safe.

use std::sync::Arc;

use super::entry::Entry;
use super::session::Session;
use super::state::State;
use crate::Name;
use crate::backend::Action;

/// It exists from before the entry is sent. Dropping it gives the entry up.
pub(super) struct OwnedEntry {
    pub session: Arc<Session>,
    pub entry: Arc<Entry>,
}

impl OwnedEntry {
    pub fn new(
        session: &Arc<Session>,
        name: &Name,
        action: Action,
        label: Option<Arc<str>>,
    ) -> Self {
        let entry = Entry::new(name.clone(), session.runtime.random().into(), label, State::Unsent);
        session.update(|table| table.add(entry.clone(), action));
        Self { session: session.clone(), entry }
    }

    pub fn is_held(&self) -> bool {
        self.entry.state().holds() && self.session.is_live()
    }

    pub fn abandon(&self) {
        self.session.update(|table| table.abandon(self.entry.grant));
    }
}

impl Drop for OwnedEntry {
    fn drop(&mut self) {
        if self.entry.state() != State::Gone {
            self.abandon();
        }
    }
}

/// One call's entries, by the place of their names. Dropping it gives them up together.
pub(super) struct OwnedSet<'a> {
    pub session: &'a Session,
    pub entries: Vec<Option<OwnedEntry>>,
}

impl Drop for OwnedSet<'_> {
    fn drop(&mut self) {
        self.session.together(self.entries.len(), || self.entries.clear());
    }
}
