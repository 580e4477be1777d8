//! Inspection of a namespace with many names.

use anyhow::{Result, ensure};
use fenced_conformance::proxy::Proxy;
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, Server};
use lock_core::{Locks, Name};

pub fn register(suite: &mut Suite) {
    for kind in [Kind::Etcd, Kind::Postgres, Kind::Sqlite] {
        let name = format!("{kind}::a_listing_has_each_name_of_every_page_once");
        suite.case(name, &[kind.into()], move || every_page(kind));
    }
    for kind in [Kind::Etcd, Kind::ZooKeeper, Kind::Redis, Kind::Postgres, Kind::MySql] {
        let name = format!("{kind}::a_look_at_one_name_does_not_go_through_the_others");
        suite.case(name, &[kind.into()], move || one_among_many(kind));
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

async fn one_among_many(kind: Kind) -> Result<()> {
    let server = Server::start(kind).await?;
    let (link, proxy) = (server.database_link().await?, Proxy::start(server.address()).await?);
    let locks = Locks::connect(link.to_string()).await?;
    let _uses = (locks.semaphore("a", 2).acquire().await?, locks.rw_lock("a").write().await?);
    let mut held = vec![locks.lock_all(["a\u{1f}plain"]).await?];
    for thousand in 0..8 {
        held.push(locks.lock_all((0..1000).map(|id| format!("a/{thousand}/{id}"))).await?);
    }
    let inspector =
        Locks::builder().lazy(true).connect(link.via([proxy.address()]).to_string()).await?;
    let too_long_for_a_recipe = "a".repeat(Name::MAX_LEN);
    ensure!(inspector.admin().uses(too_long_for_a_recipe).await?.is_empty());

    let before = proxy.traffic();
    let uses = inspector.admin().uses("a").await?;
    let after = proxy.traffic();
    let kinds: Vec<_> = uses.iter().map(|status| status.kind).collect();
    ensure!(kinds == [lock_core::Kind::Semaphore, lock_core::Kind::RwLock], "{uses:?}");
    let (requests, bytes) =
        (after.requests - before.requests, after.reply_bytes - before.reply_bytes);
    // Redis would go through them on the server, a page to a request.
    ensure!(
        bytes < 50_000 && (kind != Kind::Redis || requests < 8),
        "{requests} requests got {bytes} bytes"
    );
    Ok(())
}
