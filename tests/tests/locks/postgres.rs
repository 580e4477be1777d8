//! The Postgres back end.

use fenced_tests::{runner::Suite, servers::Kind};

use crate::conformance;

pub fn register(suite: &mut Suite) {
    conformance::single_node(suite, Kind::Postgres);
}
