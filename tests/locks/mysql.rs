//! The MySQL back end.

use fenced_tests::{runner::Suite, servers::Kind};

use crate::{conformance, sql};

pub fn register(suite: &mut Suite) {
    conformance::single_node(suite, Kind::MySql);
    sql::register::<sqlx::MySql>(suite, Kind::MySql);
    sql::server::register(suite, Kind::MySql);
}
