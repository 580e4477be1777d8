//! Many names at once: large transactions, and the watch over the namespace.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fenced_conformance::{eventually, proxy::Proxy};
use fenced_tests::{
    runner::Suite,
    servers::{self, Kind},
};
use futures_util::future::{join_all, try_join_all};
use lock_core::{Guard, Locks, Name};
use tokio::{task::JoinHandle, time::timeout};

use super::{PATIENCE, add};

pub fn register(suite: &mut Suite) {
    add!(suite:
        hundreds_of_ops_share_a_revision,
        the_longest_names_and_labels_fit_into_requests,
        a_set_is_handed_over_without_a_request,
        a_raise_reaches_a_set_that_waits,
        a_holder_of_many_hears_of_a_waiter_without_a_request,
        a_waiter_that_came_while_the_watch_was_down_is_noticed,
    );
}

/// One client that goes straight to the server, and one that goes through the proxy.
async fn pair(namespace: &str) -> Result<(Locks, Locks, Proxy)> {
    let server = servers::shared(Kind::Etcd).await?;
    let proxy = Proxy::start(server.address()).await?;
    let builder = Locks::builder().namespace(namespace).ttl(Duration::from_secs(600));
    let direct = builder.clone().connect(server.url()).await?;
    Ok((direct, builder.connect(server.url_via(proxy.address())).await?, proxy))
}

async fn lock_each(locks: Locks, count: usize) -> Result<Vec<Guard>> {
    Ok(try_join_all((0..count).map(|index| locks.lock(index.to_string()))).await?)
}

/// Starts to wait for `count` held names, and returns once the server has every waiter.
async fn enqueue_each(locks: &Locks, count: usize) -> Result<JoinHandle<Result<Vec<Guard>>>> {
    let waiters = tokio::spawn(lock_each(locks.clone(), count));
    eventually("all are queued", || async {
        let queues = locks.list("").await?;
        anyhow::Ok(queues.iter().filter(|queue| !queue.waiters.is_empty()).count() == count)
    })
    .await?;
    Ok(waiters)
}

async fn hundreds_of_ops_share_a_revision() -> Result<()> {
    let (locks, ..) = pair("revisions").await?;
    let held = lock_each(locks.clone(), 3000).await?;
    let numbers: HashSet<_> = held.iter().map(|guard| guard.token().number()).collect();
    assert!(numbers.len() < 3000 / 128, "{numbers:?}");
    // A try is one level deeper than a join.
    let tried = (0..4000).map(|index| locks.try_lock(index.to_string()));
    let taken: Vec<_> = join_all(tried).await.iter().map(Result::is_ok).collect();
    assert_eq!(taken, (0..4000).map(|index| index >= 3000).collect::<Vec<_>>());
    Ok(())
}

async fn the_longest_names_and_labels_fit_into_requests() -> Result<()> {
    let (locks, ..) = pair(&"n".repeat(64)).await?;
    // JSON takes six bytes for each of these.
    let locks = locks.label("\u{1}".repeat(256));
    let names = (0..3000).map(|index| format!("{index:0width$}", width = Name::MAX_LEN));
    let held = try_join_all(names.map(|name| locks.lock_timeout(name, PATIENCE))).await?;
    assert_eq!(locks.list("").await?.len(), held.len());
    Ok(())
}

/// A round may come before the watch is set up, or while a poll is in flight.
async fn a_set_is_handed_over_without_a_request() -> Result<()> {
    let (holder, waiting, proxy) = pair("hand-over").await?;
    eventually("every grant is pushed", || async {
        let held = lock_each(holder.clone(), 100).await?;
        let mut waiters = enqueue_each(&waiting, 100).await?;
        assert!(!waiters.is_finished());
        proxy.hold_requests();
        drop(held);
        let pushed = timeout(Duration::from_secs(2), &mut waiters).await;
        proxy.heal();
        waiters.abort();
        anyhow::Ok(matches!(pushed, Ok(Ok(Ok(_)))))
    })
    .await
}

async fn a_raise_reaches_a_set_that_waits() -> Result<()> {
    let (holder, waiting, _proxy) = pair("set-raise").await?;
    let mut held = lock_each(holder.clone(), 20).await?;
    for (floor, next) in [(1 << 30, &waiting), (1 << 40, &holder), (1 << 50, &waiting)] {
        let waiters = enqueue_each(next, 20).await?;
        holder.raise_above(floor).await?;
        held.clear();
        held = timeout(PATIENCE, waiters).await.context("the set was not granted")???;
        assert!(held.iter().all(|guard| guard.token().number() > floor));
    }
    Ok(())
}

/// A round may come before the grants have been counted once.
async fn a_holder_of_many_hears_of_a_waiter_without_a_request() -> Result<()> {
    let (rival, holder, proxy) = pair("many-wanted").await?;
    let held = lock_each(holder, 300).await?;
    let asking: Vec<_> = held.iter().map(|guard| tokio::spawn(guard.wanted())).collect();
    for (index, asked) in asking.into_iter().enumerate().take(30) {
        proxy.hold_requests();
        let rival = rival.clone();
        tokio::spawn(async move { rival.lock(index.to_string()).await });
        let heard = timeout(Duration::from_secs(1), asked).await;
        proxy.heal();
        if heard.is_ok() {
            return Ok(());
        }
        // Gives the held requests, and those that follow them, their turn.
        timeout(PATIENCE, held[index].wanted()).await?;
    }
    bail!("the holder heard of no waiter")
}

async fn a_waiter_that_came_while_the_watch_was_down_is_noticed() -> Result<()> {
    let (rival, holder, proxy) = pair("watch-down").await?;
    let held = lock_each(holder, 300).await?;
    let mut asking: Vec<_> = held.iter().map(|guard| tokio::spawn(guard.wanted())).collect();
    let _first = enqueue_each(&rival, 1).await?;
    timeout(PATIENCE, asking.remove(0)).await.context("the first waiter went unnoticed")??;

    proxy.refuse();
    let _second = enqueue_each(&rival, 2).await?;
    proxy.heal();
    timeout(PATIENCE, asking.remove(0)).await.context("the second waiter went unnoticed")??;
    assert!(!asking.iter().any(JoinHandle::is_finished));
    Ok(())
}
