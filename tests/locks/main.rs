//! Every lock back end: the conformance suite, and the cases particular to each.

mod conformance;
mod etcd;
mod lazy;
mod memory;
mod mysql;
mod pages;
mod postgres;
mod redis;
mod sql;
mod sqlite;
mod urls;
mod zookeeper;

use fenced_tests::runner::Suite;

fn main() -> std::process::ExitCode {
    let mut suite = Suite::new();
    memory::register(&mut suite);
    sqlite::register(&mut suite);
    postgres::register(&mut suite);
    mysql::register(&mut suite);
    redis::register(&mut suite);
    etcd::register(&mut suite);
    zookeeper::register(&mut suite);
    urls::register(&mut suite);
    lazy::register(&mut suite);
    pages::register(&mut suite);
    suite.run()
}
