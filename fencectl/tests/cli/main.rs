//! `fencectl` as its users meet it: real processes, real signals and real servers.

mod absent;
mod admin;
mod data;
mod full;
mod once;
mod outages;
mod protect;
mod recipes;
mod recovery;
mod rig;
mod run;
mod schema;
mod schemas;
mod settings;
mod terminal;
mod tls;
mod upgrade;
mod uploads;
mod usage;

use std::sync::Arc;

use fenced_tests::runner::Suite;
use signal_hook::consts::{SIGHUP, SIGINT};

fn main() -> anyhow::Result<std::process::ExitCode> {
    // A background job or `nohup` starts with these ignored, and the commands would inherit that.
    // A handler is not inherited. Ctrl-C still ends the tests.
    signal_hook::flag::register_conditional_default(SIGINT, Arc::new(true.into()))?;
    signal_hook::flag::register(SIGHUP, Arc::default())?;

    let mut suite = Suite::new();
    usage::register(&mut suite);
    run::register(&mut suite);
    recipes::register(&mut suite);
    terminal::register(&mut suite);
    once::register(&mut suite);
    data::register(&mut suite);
    uploads::register(&mut suite);
    outages::register(&mut suite);
    full::register(&mut suite);
    admin::register(&mut suite);
    absent::register(&mut suite);
    settings::register(&mut suite);
    schema::register(&mut suite);
    schemas::register(&mut suite);
    tls::register(&mut suite);
    protect::register(&mut suite);
    recovery::register(&mut suite);
    upgrade::register(&mut suite);
    Ok(suite.run())
}
