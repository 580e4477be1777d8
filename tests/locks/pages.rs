//! Listings that take more than one request.

use anyhow::{Result, ensure};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, Server};
use lock_core::{Locks, Name};

pub fn register(suite: &mut Suite) {
    for kind in [Kind::Etcd, Kind::Postgres, Kind::Sqlite] {
        let name = format!("{kind}::a_listing_has_each_name_of_every_page_once");
        suite.case(name, &[kind.into()], move || every_page(kind));
    }
}

async fn every_page(kind: Kind) -> Result<()> {
    let server = Server::start(kind).await?;
    let locks = Locks::connect(server.database_link().await?.to_string()).await?;
    let page = if kind == Kind::Etcd { 50_000 } else { 20_000 };
    let names: Vec<_> = (0..page + 10).map(|id| format!("é/{id:05}")).collect();
    let mut held = vec![locks.lock_all(["before", "ü-after"]).await?];
    for some in names.chunks(Name::MAX_PER_CALL) {
        held.push(locks.lock_all(some).await?);
    }
    let listed = locks.admin().list("é/").await?;
    ensure!(listed.iter().map(|status| status.name.as_str()).eq(names.iter().map(String::as_str)));
    Ok(())
}
