//! What is kept on the server, and the limits of its requests and replies.

use std::time::Duration;

use anyhow::{Context, Result};
use fenced_tests::{
    runner::Suite,
    servers::{self, Kind, Server},
};
use futures_util::future::try_join_all;
use lock_core::{ErrorKind, Guard, Locks, Name};
use tokio::time::timeout;

use super::{NAME, PATIENCE, add, enqueue, hand_over};

pub fn register(suite: &mut Suite) {
    add!(suite:
        ten_thousand_names_leave_only_the_issuer,
        a_lease_with_more_keys_than_one_reply_holds_is_still_reconciled,
        status_shows_the_number_that_a_holder_was_given_across_raises,
        one_clients_turns_at_a_name_leave_one_key_in_the_index,
        a_newer_format_is_refused,
    );
}

async fn on_shared_server(namespace: &str) -> Result<(&'static Server, Locks)> {
    let server = servers::shared(Kind::Etcd).await?;
    Ok((server, Locks::builder().namespace(namespace).connect(server.url()).await?))
}

async fn keys(server: &Server, locks: &Locks) -> Result<Vec<String>> {
    let root = format!("/fenced/{}/", locks.namespace());
    let listing = server.etcdctl(&["get", "--prefix", "--keys-only", &root]).await?;
    Ok(listing.lines().filter_map(|key| key.strip_prefix(&root)).map(Into::into).collect())
}

async fn ten_thousand_names_leave_only_the_issuer() -> Result<()> {
    let (server, locks) = on_shared_server("leftovers").await?;
    for thousand in 0..10 {
        let names = (0..1000).map(|index| format!("{thousand}/{index}"));
        locks.lock_all(names).await?.release().await?;
    }
    assert_eq!(keys(server, &locks).await?, ["issuer"]);
    locks.clone().erase_namespace().await?;
    assert!(keys(server, &locks).await?.is_empty());
    Ok(())
}

/// These keys take as many bytes as 100,000 short ones: well over gRPC's usual 4 MiB.
async fn a_lease_with_more_keys_than_one_reply_holds_is_still_reconciled() -> Result<()> {
    const LOCKS: usize = 16_000;
    let server = Server::start(Kind::Etcd).await?;
    let locks = Locks::builder().ttl(Duration::from_secs(15)).connect(server.url()).await?;
    let names = (0..LOCKS).map(|index| format!("{index:0width$}", width = Name::MAX_LEN));
    let guards = try_join_all(names.map(|name| locks.lock(name))).await?;
    assert_eq!(locks.list("").await?.len(), LOCKS);

    locks.break_lock(guards[0].token().name()).await?;
    timeout(PATIENCE, guards[0].lost()).await.context("the loss was not signalled")?;
    assert!(guards[1..].iter().all(Guard::is_held));

    locks.close().await;
    assert_eq!(keys(&server, &locks).await?, ["issuer"]);
    Ok(())
}

async fn status_shows_the_number_that_a_holder_was_given_across_raises() -> Result<()> {
    let (_, locks) = on_shared_server("raises").await?;
    let mut held = locks.lock(NAME).await?;
    let waiters = [enqueue(&locks).await?, enqueue(&locks).await?];
    for (floor, waiter) in [1 << 30, 1 << 40].into_iter().zip(waiters) {
        locks.raise_above(floor).await?;
        let shown = locks.status(NAME).await?.holding.context("nobody holds it")?.number;
        assert_eq!(shown, held.token().number());
        assert!(locks.horizon().await? < shown);
        held = hand_over(held, waiter).await?;
        assert!(held.token().number() > floor);
    }
    Ok(())
}

/// Every range read steps over deleted keys until they are compacted.
async fn one_clients_turns_at_a_name_leave_one_key_in_the_index() -> Result<()> {
    let (server, locks) = on_shared_server("index").await?;
    let mut rounds = Vec::new();
    for _ in 0..3 {
        let held = locks.lock(NAME).await?;
        rounds.push(keys(server, &locks).await?);
        held.release().await?;
    }
    rounds.dedup();
    assert!(matches!(&rounds[..], [keys] if keys.len() == 2), "{rounds:?}");
    Ok(())
}

async fn a_newer_format_is_refused() -> Result<()> {
    let (server, running) = on_shared_server("future").await?;
    server.etcdctl(&["put", "/fenced/future/issuer", r#"{"format":2}"#]).await?;
    let starting = Locks::builder().namespace("future").connect(server.url()).await;
    for error in [starting.err(), running.lock(NAME).await.err()] {
        let error = error.context("it was accepted")?;
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains("format 2"), "{error}");
    }
    Ok(())
}
