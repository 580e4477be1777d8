//! `fencectl` as its users meet it: real processes, real signals and real servers.

mod admin;
mod once;
mod protect;
mod recovery;
mod rig;
mod run;
mod schema;
mod terminal;
mod usage;

use fenced_tests::runner::Suite;

fn main() -> std::process::ExitCode {
    let mut suite = Suite::new();
    usage::register(&mut suite);
    run::register(&mut suite);
    terminal::register(&mut suite);
    once::register(&mut suite);
    admin::register(&mut suite);
    schema::register(&mut suite);
    protect::register(&mut suite);
    recovery::register(&mut suite);
    suite.run()
}
