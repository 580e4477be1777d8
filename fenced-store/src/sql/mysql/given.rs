//! Any number of names in one statement.

use lock_core::{Name, Namespace};

use super::site::Site;
use crate::Fence;
use crate::sql::dialect::list;
use crate::sql::rows::ending;

/// Some names, each with a fence and a count of commits, as rows that are read in order.
pub(super) struct Given {
    /// A lone name needs no table, which would double what its statements cost.
    table: Option<String>,
    /// An expression for a row's position, which counts from 1. The rest are expressions too.
    pub place: &'static str,
    pub name: String,
    pub number: String,
    /// The [`ending`] of the grant id, which is empty if there is no grant.
    pub ending: String,
    pub commits: String,
}

impl Given {
    pub fn new<'a>(rows: impl Iterator<Item = (&'a Name, Fence, u64)>) -> Self {
        let in_hex = |(name, fence, commits): (&Name, Fence, u64)| {
            let ending = fence.grant.map(ending).unwrap_or_default();
            (hex::encode(name.as_bytes()), fence.number, hex::encode(ending), commits)
        };
        let rows: Vec<_> = rows.map(in_hex).collect();
        if let [(name, number, ending, commits)] = &rows[..] {
            return Self {
                table: None,
                place: "1",
                name: format!("x'{name}'"),
                number: number.to_string(),
                ending: format!("x'{ending}'"),
                commits: commits.to_string(),
            };
        }
        let rows = list(rows, ",", |(name, number, ending, commits)| {
            format!(r#"["{name}",{number},"{ending}",{commits}]"#)
        });
        let table = format!(
            "JSON_TABLE('[{rows}]', '$[*]' COLUMNS (place FOR ORDINALITY, \
             hex_name VARCHAR(512) CHARACTER SET ascii PATH '$[0]', its_number BIGINT PATH '$[1]', \
             hex_ending VARCHAR(16) CHARACTER SET ascii PATH '$[2]', its_commits BIGINT PATH '$[3]' \
             )) AS given"
        );
        Self {
            table: Some(table),
            place: "place",
            name: "UNHEX(hex_name)".into(),
            number: "its_number".into(),
            ending: "UNHEX(hex_ending)".into(),
            commits: "its_commits".into(),
        }
    }

    /// What follows `FROM` to read the rows alone.
    pub fn rows(&self) -> &str {
        self.table.as_deref().unwrap_or("DUAL")
    }

    /// What follows `FROM` to read each row, and then `other`.
    pub fn joined_to(&self, other: &str) -> String {
        match &self.table {
            Some(table) => format!("{table} STRAIGHT_JOIN {other}"),
            None => other.to_owned(),
        }
    }

    /// The tables and the condition that pair each row with its fence. With the order and the index
    /// fixed, the optimiser has to find each by its whole key. A scan would lock other names' rows.
    pub fn fences(&self, site: &Site, namespace: &Namespace) -> (String, String) {
        let tables = self.joined_to(&format!("{site}.fenced_fences FORCE INDEX (PRIMARY)"));
        (tables, format!("namespace = '{namespace}' AND name = {}", self.name))
    }
}
