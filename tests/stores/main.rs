//! Every store: the conformance suite, and what only a real database can show.

/// Adds cases as `kind::case`. Each is an `async fn(Place<DB>) -> Result<()>`.
macro_rules! cases {
    ($suite:expr, $db:ty, [$($case:ident),+ $(,)?]) => {{
        let kind = <$db as $crate::place::Sql>::KIND;
        $($suite.case(format!("{kind}::{}", stringify!($case)), &[kind.into()], || async {
            $case($crate::place::Place::<$db>::new().await?).await
        });)+
    }};
}

mod binary_log;
mod commits;
mod conformance;
mod copying;
mod defaults;
mod drivers;
mod dumps;
mod early_endings;
mod entering;
mod eviction;
mod failover;
mod hangs;
mod interleavings;
mod kv;
mod logs;
mod moving;
mod objects;
mod pages;
mod place;
mod pools;
mod processes;
mod protection;
mod reads;
mod refusals;
mod restores;
mod retrying;
mod schemas;
mod sets;
mod settings;
mod setup;

use std::process::ExitCode;

use fenced_tests::runner::Suite;
use sqlx::{MySql, Postgres, Sqlite};

use self::place::Sql;

fn main() -> ExitCode {
    if let Some(status) = processes::work_if_child() {
        return status;
    }
    let mut suite = Suite::new();
    processes::register(&mut suite);
    binary_log::register(&mut suite);
    copying::register(&mut suite);
    register::<Sqlite>(&mut suite);
    register::<Postgres>(&mut suite);
    register::<MySql>(&mut suite);
    drivers::register(&mut suite);
    early_endings::register(&mut suite);
    entering::register(&mut suite);
    kv::register(&mut suite);
    objects::register(&mut suite);
    protection::register(&mut suite);
    schemas::register(&mut suite);
    conformance::register_pgbouncer(&mut suite);
    conformance::register_memory(&mut suite);
    suite.run()
}

fn register<DB: Sql>(suite: &mut Suite) {
    interleavings::register_sql::<DB>(suite);
    eviction::register::<DB>(suite);
    failover::register::<DB>(suite);
    hangs::register::<DB>(suite);
    moving::register::<DB>(suite);
    commits::register::<DB>(suite);
    reads::register::<DB>(suite);
    retrying::register::<DB>(suite);
    restores::register::<DB>(suite);
    pages::register::<DB>(suite);
    sets::register::<DB>(suite);
    settings::register::<DB>(suite);
    defaults::register::<DB>(suite);
    dumps::register::<DB>(suite);
    refusals::register::<DB>(suite);
    logs::register::<DB>(suite);
    pools::register::<DB>(suite);
    setup::register::<DB>(suite);
    conformance::register::<DB>(suite);
}
