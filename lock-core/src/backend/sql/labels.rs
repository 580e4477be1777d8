//! The labels of single entries.
//!
//! They have a table of their own, which no routine knows of. So clients that know no labels hand
//! entries on and remove them as ever, and a role without the table can do everything else.
//!
//! An entry is never seen without its label, which can be a leader's address. So a label is deleted
//! once its release is answered. It is written in the exchange's own message and *before* its ops.
//! After them, a MySQL procedure would have committed when the label's statement failed:
//!
//! 1. A's `Join` commits, and the insert of its label times out on a row lock.
//! 2. A takes the timeout to mean that nothing was done, and joins again, behind itself.
//!
//! That leaves the labels of entries that were never made, or that others removed, to the sweep.

use std::collections::HashSet;

use super::driver::Driver;
use crate::backend::{Action, Op, Reply};
use crate::{Error, GrantId};

/// The label of the row `entry`, as a SQL expression.
pub(super) const OF_ENTRY: &str =
    "(SELECT label FROM fenced_labels WHERE grant_id = entry.grant_id)";

/// The entries of one lease that have a label.
#[derive(Default)]
pub(super) struct Labelled {
    grants: HashSet<GrantId>,
    /// Whether there has ever been one.
    pub used: bool,
}

impl Labelled {
    /// The statements to send ahead of `ops`, which are none where no label is involved.
    pub fn before<D: Driver>(&mut self, ops: &[Op]) -> String {
        let (mut created, mut rows) = (Vec::new(), Vec::new());
        for (op, label) in ops.iter().filter_map(|op| Some((op, op.new_label()?))) {
            created.push(op.grant);
            self.grants.insert(op.grant);
            self.used = true;
            let [grant, name, label] =
                [&op.grant.as_bytes()[..], op.name.as_bytes(), label.as_bytes()].map(literal::<D>);
            rows.push(format!("({grant}, {name}, $1, $2, $now, {label})"));
        }
        if rows.is_empty() {
            return String::new();
        }
        // An op that was blocked comes again, and replaces the label of its first try.
        format!("{}INSERT INTO fenced_labels VALUES {};\n", delete::<D>(&created), rows.join(", "))
    }

    /// Forgets the entries that do not exist after `ops`, and returns those that were released.
    pub fn after(&mut self, ops: &[Op], replies: &[Reply]) -> Vec<GrantId> {
        let mut released = Vec::new();
        for (op, reply) in ops.iter().zip(replies).filter(|_| self.used) {
            let is_gone =
                matches!(reply, Reply::Absent) || matches!(reply, Reply::Again) && op.creates();
            if is_gone && self.grants.remove(&op.grant) && op.action == Action::Release {
                released.push(op.grant);
            }
        }
        released
    }
}

pub(super) fn delete<D: Driver>(grants: &[GrantId]) -> String {
    let grants: Vec<_> = grants.iter().map(|grant| literal::<D>(grant.as_bytes())).collect();
    format!("DELETE FROM fenced_labels WHERE grant_id IN ({});\n", grants.join(", "))
}

fn literal<D: Driver>(bytes: &[u8]) -> String {
    [D::BYTES.0, &hex::encode(bytes), D::BYTES.1].concat()
}

pub(super) fn no_table() -> Error {
    Error::invalid(
        "a call's own label, or a leader's value, needs the table fenced_labels, which is missing \
         or closed to this role: apply `fencectl schema --grant ROLE`",
    )
}
