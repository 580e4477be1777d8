//! x
use fenced_tests::runner::Suite;
pub fn register(_: &mut Suite) {}
