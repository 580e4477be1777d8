//! What the database answers to an op.

use std::time::Duration;

use super::row::Columns;
use crate::{GrantId, Result};

pub(super) type LeaseId = [u8; 16];

/// How an op's name stands after the op.
#[derive(Clone, Default)]
pub(super) struct View {
    /// Someone else was at work on the name, so the op was not carried out.
    pub blocked: bool,
    pub holder: Option<GrantId>,
    pub lease: Option<LeaseId>,
    /// The holder's number, once that is certain to survive a crash.
    pub number: Option<i64>,
    pub held_for: Duration,
    /// What is left of the holder's lease.
    pub expires_in: Duration,
    /// If the op's entry waits: at most how many are before it, the holder included.
    pub ahead: Option<i64>,
}

impl View {
    pub fn read(row: &impl Columns) -> Result<Self> {
        Ok(Self {
            blocked: row.integer(0)? == Some(1),
            holder: row.id(1)?.map(GrantId::from_bytes),
            lease: row.id(2)?,
            number: row.integer(3)?,
            held_for: row.duration(4)?,
            expires_in: row.duration(5)?,
            ahead: row.integer(6)?,
        })
    }

    /// Whether the entry's turn may have come, which takes a write to settle.
    pub fn is_due(&self, grant: GrantId) -> bool {
        match self.ahead {
            Some(_) => self.expires_in.is_zero(),
            None => self.holder == Some(grant) && self.number.is_none(),
        }
    }
}
