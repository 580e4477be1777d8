//! The ZooKeeper back end.

mod acls;
mod handoffs;
mod inspection;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_conformance::locks::Needs;
use fenced_conformance::proxy::Proxy;
use fenced_conformance::{eventually, eventually_within};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{self, Group, Kind, Link, PASSWORD, Server, Tls, USER, certificates};
use lock_core::{ErrorKind, GuardSet, Locks, Source};
use tokio::sync::OnceCell;
use zookeeper_client as zk;

use crate::conformance::{self, Service};

const KIND: Kind = Kind::ZooKeeper;
const ROOT: &str = "/fenced-default";
const HEALING: Duration = Duration::from_secs(60);

pub fn register(suite: &mut Suite) {
    conformance::single_node(suite, KIND);
    let offered = [Needs::Nothing, Needs::Proxy];
    conformance::topology(suite, "zookeeper::ensemble", &[KIND.into()], &offered, || async {
        static ENSEMBLE: OnceCell<Group> = OnceCell::const_new();
        Service::proxied(ENSEMBLE.get_or_try_init(warm_ensemble).await?.link())
    });

    macro_rules! cases {
        ($($case:path),* $(,)?) => {$(
            suite.case(concat!("zookeeper::", stringify!($case)), &[KIND.into()], $case);
        )*};
    }
    cases![
        a_login_closes_its_nodes_to_others,
        tls_accepts_only_trusted_certificates,
        no_node_outlives_its_lock,
        a_newer_format_is_refused,
        a_raise_lifts_waiters_and_keeps_the_holders_number,
        a_borrowed_session_is_shared_bounded_and_left_open,
        a_borrowed_session_is_swept_after_an_outage_and_never_replaced,
        a_client_outlives_a_wiped_server,
        locks_outlive_the_leader_but_not_the_majority,
        a_holder_cut_off_with_the_leader_loses_within_its_ttl,
        a_server_restarts_after_the_death_of_a_client_with_many_locks,
        acls::a_first_client_that_cannot_see_the_acl_is_refused_and_leaves_nothing,
        acls::a_hidden_acl_is_no_obstacle_where_anyone_may_lock,
        acls::a_read_only_user_can_inspect_and_is_told_what_it_lacks,
        acls::running_clients_admit_a_login_that_is_added_later,
        handoffs::a_waiter_whose_entry_was_removed_is_not_granted,
        handoffs::storing_a_new_offset_is_not_taken_for_leaving,
        handoffs::a_waiter_that_was_cut_off_during_a_raise_keeps_its_place,
        inspection::inspection_changes_no_node,
        inspection::the_watermark_covers_a_grant_that_was_handed_on,
        inspection::a_hard_quota_is_named_and_lets_holders_leave,
    ];
}

/// A new JVM takes seconds over its first requests, which is longer than the cases' leases.
async fn warm_ensemble() -> Result<Group> {
    let group = Group::start(KIND).await?;
    for member in group.members() {
        let locks = connect_patiently(&member.link()).await?;
        drop(hold(&locks, 1, &member.address().to_string()).await?);
        locks.close().await;
    }
    Ok(group)
}

async fn connect_patiently(link: &Link) -> Result<Locks> {
    eventually_within(HEALING, "it connects", || async { connect(link).await.map(Some) }).await
}

/// A new chroot on the shared server, and a plain client inside it.
async fn chroot() -> Result<(Link, zk::Client)> {
    let server = servers::shared(KIND).await?;
    let path = format!("tests/{:x}", fastrand::u64(..));
    let client = connector().connect(&format!("{}/{path}", server.address())).await?;
    // The first to come decides who may use `/tests`.
    let root = client.clone().chroot("/").ok().context("no root")?;
    root.mkdir("/tests", &zk::CreateMode::Persistent.with_acls(zk::Acls::anyone_all())).await?;
    Ok((server.link().path(&path), client))
}

fn connector() -> zk::Connector {
    zk::Client::connector().with_session_timeout(Duration::from_secs(30))
}

async fn connect(link: &Link) -> Result<Locks> {
    Ok(Locks::connect(link.to_string()).await?)
}

async fn refused(source: impl Source, cause: &str) -> Result<()> {
    let error = Locks::connect(source).await.err().context("it connected")?;
    ensure!(error.kind() == ErrorKind::Invalid && error.to_string().contains(cause), "{error:?}");
    ensure!(!error.to_string().contains(PASSWORD), "{error:?}");
    Ok(())
}

async fn hold(locks: &Locks, thousands: usize, prefix: &str) -> lock_core::Result<Vec<GuardSet>> {
    let mut held = Vec::new();
    for thousand in 0..thousands {
        let names = (0..1000).map(|n| format!("{prefix}{thousand}/{n}"));
        held.push(locks.lock_all_timeout(names, HEALING).await?);
    }
    Ok(held)
}

async fn queued(locks: &Locks, waiters: usize) -> Result<()> {
    let count = || async { locks.status("a").await.map(|status| status.waiters.len() == waiters) };
    eventually("the queue has its length", count).await
}

fn wait_for_a(locks: &Locks) -> tokio::task::JoinHandle<lock_core::Result<lock_core::Guard>> {
    let locks = locks.clone();
    tokio::spawn(async move { locks.lock("a").await })
}

async fn a_login_closes_its_nodes_to_others() -> Result<()> {
    let (link, stranger) = chroot().await?;
    let locks = connect(&link.clone().login(USER, PASSWORD)).await?;
    let _guard = locks.lock("a").await?;
    for path in ["/fenced-default", "/fenced-default/locks", "/fenced-default/locks/a"] {
        ensure!(stranger.list_children(path).await == Err(zk::Error::NoAuth), "{path} is open");
    }
    ensure!(locks.check().await?.iter().all(|f| f.remedy.is_none() || f.topic == "replicas"));
    refused(link.clone().login(USER, &format!("{PASSWORD}!")).to_string(), "password").await?;
    refused(link.anonymous().to_string(), "password").await
}

async fn tls_accepts_only_trusted_certificates() -> Result<()> {
    let server = Server::builder(KIND).tls(Tls::Mutual).start().await?;
    let (link, files) = (server.link(), certificates()?);
    connect_patiently(&link).await?.lock("a").await?.release().await?;
    refused(link.clone().param("tls_ca", &files.untrusted_ca).to_string(), "certificate").await?;
    refused(link.clone().without("tls_ca").to_string(), "tls_ca").await?;
    refused(link.clone().without("tls_cert").without("tls_key").to_string(), "tls_cert").await?;
    let link = link.param("tls_cert", &files.untrusted_cert).param("tls_key", &files.untrusted_key);
    refused(link.to_string(), "tls_cert").await
}

async fn no_node_outlives_its_lock() -> Result<()> {
    let (link, client) = chroot().await?;
    let locks = connect(&link).await?;
    let nodes = || client.count_descendants_number("/fenced-default/locks");
    for guards in hold(&locks, 10, "").await? {
        guards.release().await?;
    }
    let (guard, waiter) = (locks.lock("a").await?, wait_for_a(&locks));
    queued(&locks, 1).await?;
    guard.release().await?;
    waiter.await??.release().await?;
    ensure!(nodes().await? == 0);

    let _held = hold(&locks, 1, "").await?;
    ensure!(nodes().await? == 2000);
    locks.erase_namespace().await?;
    ensure!(client.list_children("/").await?.is_empty());
    Ok(())
}

async fn a_newer_format_is_refused() -> Result<()> {
    let (link, client) = chroot().await?;
    connect(&link).await?.close().await;
    client.set_data("/fenced-default", br#"{"format":2}"#, None).await?;
    refused(link.to_string(), "format 2").await
}

async fn a_raise_lifts_waiters_and_keeps_the_holders_number() -> Result<()> {
    let (link, _) = chroot().await?;
    let (locks, operator) = (connect(&link).await?, connect(&link).await?);
    let (old, waiter) = (locks.lock("a").await?, wait_for_a(&locks));
    queued(&operator, 1).await?;
    operator.raise_above(1 << 50).await?;

    let shown = async || anyhow::Ok(operator.status("a").await?.holding.context("free")?.number);
    ensure!(shown().await? == old.token().number());
    ensure!(operator.horizon().await? < old.token().number());
    ensure!(locks.lock("b").await?.token().number() > 1 << 50);
    old.release().await?;
    let new = waiter.await??;
    ensure!(new.token().number() > 1 << 50 && shown().await? == new.token().number());
    Ok(())
}

async fn a_borrowed_session_is_shared_bounded_and_left_open() -> Result<()> {
    let (_, client) = chroot().await?;
    let (one, two) = (Locks::connect(client.clone()).await?, Locks::connect(client.clone()).await?);
    ensure!(one.ttl() == client.session_timeout());
    let kept = two.lock("a").await?;
    ensure!(one.try_lock("a").await.is_err_and(|error| error.kind() == ErrorKind::Busy));

    let error = hold(&one, 2, &".".repeat(240)).await.err().context("no bound")?;
    ensure!(
        error.kind() == ErrorKind::Invalid && error.to_string().contains("too many"),
        "{error}"
    );
    one.close().await;
    ensure!(two.confirm(kept.token()).await?);
    let left = || async { client.list_ephemerals("/").await.map(|nodes| nodes.len() == 1) };
    eventually("only the other client's entry is left", left).await
}

async fn a_borrowed_session_is_swept_after_an_outage_and_never_replaced() -> Result<()> {
    let (link, inside) = chroot().await?;
    let proxy = Proxy::start(servers::shared(KIND).await?.address()).await?;
    let address = format!("{}{}", proxy.address(), inside.path());
    let client = connector().connect(&address).await?;
    let locks = Locks::connect(client.clone()).await?;
    let _guard = locks.lock("a").await?;
    proxy.refuse();
    locks.close().await;
    proxy.heal();
    connect(&link).await?.lock("a").await?.release().await?;
    ensure!(!client.state().is_terminated(), "the lock was freed by the session's end");

    let short = connector().with_session_timeout(Duration::from_secs(4)).connect(&address).await?;
    let locks = Locks::connect(short).await?;
    let guard = locks.lock("a").await?;
    proxy.refuse();
    guard.lost().await;
    let over =
        || async { locks.try_lock("b").await.is_err_and(|e| e.kind() == ErrorKind::Invalid) };
    eventually_within(HEALING, "the client says that its session is over", over).await
}

async fn a_client_outlives_a_wiped_server() -> Result<()> {
    let server = Server::start(KIND).await?;
    let source = (connector(), format!("{}/app", server.address()));
    let locks = Locks::builder().ttl(Duration::from_secs(5)).connect(source).await?;
    for _ in 0..50 {
        locks.lock("a").await?.release().await?;
    }
    let old = locks.lock("a").await?;
    server.wipe_and_restart().await?;
    old.lost().await;
    let new = locks.lock_timeout("a", HEALING).await?;
    ensure!(new.token().number() < old.token().number(), "the server was not wiped");
    new.release().await?;
    locks.raise_above(old.token().number()).await?;
    ensure!(locks.lock("a").await?.token().number() > old.token().number());
    Ok(())
}

async fn locks_outlive_the_leader_but_not_the_majority() -> Result<()> {
    let group = Group::start(KIND).await?;
    let locks = Locks::builder().ttl(Duration::from_secs(20)).connect(group.url()).await?;
    let (old, waiter) = (locks.lock("a").await?, wait_for_a(&locks));
    queued(&locks, 1).await?;
    group.leader().await?.kill().await?;
    eventually_within(HEALING, "the lock is still held", || locks.confirm(old.token())).await?;
    let number = old.token().number();
    drop(old);
    let new = waiter.await??;
    ensure!(new.token().number() > number);
    ensure!(locks.lock("b").await?.token().number() >> 32 > number >> 32, "no new epoch");
    group.leader().await?.kill().await?;
    new.lost().await;
    Ok(())
}

/// The leader stays in office for `syncLimit`, which is 4 s and so past a renewal.
async fn a_holder_cut_off_with_the_leader_loses_within_its_ttl() -> Result<()> {
    conformance::cut_off_with_the_leader(&warm_ensemble().await?, Duration::from_secs(6)).await
}

/// Their paths come to over 3 MB, more than the server could read back as the end of one session.
async fn a_server_restarts_after_the_death_of_a_client_with_many_locks() -> Result<()> {
    let server = Server::start(KIND).await?;
    let proxy = Proxy::start(server.address()).await?;
    let url = server.url_via(proxy.address());
    let locks = Locks::builder().ttl(Duration::from_secs(20)).connect(url).await?;
    let _held = hold(&locks, 4, &".".repeat(240)).await?;
    let observer = connect(&server.link()).await?;
    let listed = || async { observer.list("").await.map(|locks| locks.len() == 4000) };
    eventually_within(HEALING, "every lock is listed", listed).await?;
    proxy.refuse();
    let client = connector().connect(&server.address().to_string()).await?;
    let nodes = || client.count_descendants_number("/fenced-default/locks");
    let expired = || async { nodes().await.map(|nodes| nodes <= 4000) };
    eventually_within(HEALING, "the entries expire", expired).await?;
    server.kill().await?;
    server.restart().await?;
    ensure!(connect(&server.link()).await?.list("").await?.is_empty());
    Ok(())
}
