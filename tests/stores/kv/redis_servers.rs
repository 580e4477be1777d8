//! Redis's restarts, failovers, topologies and settings.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_conformance::{eventually, eventually_within};
use fenced_store::ErrorKind::{Invalid, OutcomeUnknown, Stale, Unavailable};
use fenced_store::{AnyDb, Claim, Error, Store};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Group, Kind, PASSWORD, Server, Tls, USER};

use super::{Keys, read, says, write};

pub fn register(suite: &mut Suite) {
    on!(
        suite,
        [Kind::Redis],
        [
            a_restart_that_lost_the_successor_revives_no_claim,
            a_claim_ends_with_a_promotion_that_its_connection_outlives,
            a_commit_that_no_replica_has_is_unknown,
            a_server_that_can_evict_fences_is_refused,
        ]
    );
    alone!(
        suite,
        Kind::Redis,
        [
            a_sentinel_failover_ends_claims_and_keeps_commits,
            a_cluster_takes_keys_in_the_slot_of_the_fences,
            a_login_and_tls_are_those_of_the_locks,
        ]
    );
}

/// Waits out the time in which there is no primary.
async fn becomes_stale(claim: &mut Claim<AnyDb>) -> Result<()> {
    loop {
        match read(claim, "a").await {
            Err(error) if error.kind() == Unavailable => {}
            outcome => return fails(Stale, outcome).map(drop),
        }
    }
}

async fn a_restart_that_lost_the_successor_revives_no_claim(keys: Keys) -> Result<()> {
    let mut old = keys.claim("a", 1).await?;
    write(&mut old, "a", 1).await?;
    keys.0.redis::<()>(&["SAVE"]).await?;
    write(&mut keys.claim("a", 2).await?, "a", 2).await?;
    keys.0.kill().await?;
    keys.0.restart().await?;

    fails(Stale, write(&mut old, "a", -1).await)?;
    fails(Stale, keys.store().await?.claim(old.tokens()).await)?;
    ensure!(read(&mut keys.claim("a", 3).await?, "a").await? == 1);
    Ok(())
}

async fn a_claim_ends_with_a_promotion_that_its_connection_outlives(keys: Keys) -> Result<()> {
    let store = keys.store().await?;
    let (mut idle, mut busy) = (keys.claim("a", 1).await?, store.claim(token("b", 1)?).await?);
    let mut open = busy.read().await?;
    let other = Server::start(Kind::Redis).await?;
    other.freeze()?;
    keys.0.redis::<()>(&["REPLICAOF", "127.0.0.1", &other.address().port().to_string()]).await?;
    fails(Unavailable, super::get(&mut open, "b").await)?;
    fails(Unavailable, keys.store().await)?;

    keys.0.redis::<()>(&["REPLICAOF", "NO", "ONE"]).await?;
    fails(Stale, write(&mut idle, "a", 1).await)?;
    keys.expect("a", 0).await
}

async fn a_commit_that_no_replica_has_is_unknown(keys: Keys) -> Result<()> {
    let primary = format!("127.0.0.1 {}", keys.0.address().port());
    let replica = Server::builder(Kind::Redis).setting("replicaof", primary).start().await?;
    eventually("the replica is in step", || async {
        keys.plain_set("probe", "1").await?;
        let info: String = keys.0.redis(&["INFO", "replication"]).await?;
        anyhow::Ok(info.contains("state=online") && !info.contains(",offset=0,"))
    })
    .await?;
    let mut claim = keys.claim("a", 1).await?;
    write(&mut claim, "a", 1).await?;
    ensure!(replica.redis::<i64>(&["GET", "a"]).await? == 1);

    replica.freeze()?;
    says(OutcomeUnknown, "0 of the 1 Redis replicas", write(&mut claim, "a", 2).await)?;
    replica.thaw()?;
    ensure!(read(&mut claim, "a").await? == 2);
    Ok(())
}

async fn a_server_that_can_evict_fences_is_refused(keys: Keys) -> Result<()> {
    let configure = async |policy| {
        let settings = ["CONFIG", "SET", "maxmemory", "100mb", "maxmemory-policy", policy];
        keys.0.redis::<()>(&settings).await
    };
    configure("volatile-lru").await?;
    let store = keys.store().await?;
    configure("allkeys-lru").await?;
    says(Invalid, "noeviction", keys.store().await)?;
    let is_refused = |error: Error| error.kind() == Invalid;
    eventually("a running client notices", || async {
        anyhow::Ok(store.claim(token("a", fastrand::i64(1..))?).await.is_err_and(is_refused))
    })
    .await?;
    configure("noeviction").await?;
    Ok(write(&mut store.claim(token("b", 1)?).await?, "b", 1).await?)
}

async fn a_sentinel_failover_ends_claims_and_keeps_commits() -> Result<()> {
    let group = Group::start(Kind::Redis).await?;
    let store = Store::new(group.link().param("replicas", "2").to_string()).await?;
    let mut old = store.claim(token("a", 1)?).await?;
    write(&mut old, "a", 1).await?;
    group.leader().await?.kill().await?;
    becomes_stale(&mut old).await?;

    let store = Store::new(group.url()).await?;
    let successor = token("a", 2)?;
    let claimed = || async { store.claim(&successor).await.map(Some) };
    let mut new = eventually_within(Duration::from_secs(60), "a claim is taken", claimed).await?;
    ensure!(read(&mut new, "a").await? == 1);
    Ok(())
}

async fn a_cluster_takes_keys_in_the_slot_of_the_fences() -> Result<()> {
    let cluster = Server::builder(Kind::Redis).start_redis_cluster(0).await?;
    let store = Store::new(cluster.url()).await?;
    // These are on three different primaries.
    for namespace in ["a", "b", "c"] {
        let token = fenced_store::Token::new(namespace.parse()?, "}x{".parse()?, 1, 1.into())?;
        let (mut claim, key) = (store.claim(token).await?, format!("{{{namespace}}}:stock"));
        write(&mut claim, &key, 1).await?;
        ensure!(read(&mut claim, &key).await? == 1);
        let remedy = format!("start it with {{{namespace}}}");
        says(Invalid, &remedy, write(&mut claim, "stock", 1).await)?;
        says(Invalid, &remedy, read(&mut claim, "stock").await)?;
    }
    Ok(())
}

async fn a_login_and_tls_are_those_of_the_locks() -> Result<()> {
    let keys = Keys(Server::builder(Kind::Redis).login().tls(Tls::Mutual).start().await?);
    write(&mut keys.claim("a", 1).await?, "a", 1).await?;
    let wrong = Store::new(keys.0.link().login(USER, &format!("{PASSWORD}!")).to_string()).await;
    let error = wrong.err().context("a wrong password was taken")?;
    ensure!(error.kind() == Invalid && !format!("{error:?}").contains(PASSWORD), "{error}");
    keys.expect("a", 1).await
}
