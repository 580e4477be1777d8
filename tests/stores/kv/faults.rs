//! Lost replies, late requests, and fences that someone else has written to.

use anyhow::{Result, bail, ensure};
use fenced_conformance::eventually;
use fenced_conformance::proxy::Proxy;
use fenced_conformance::stores::{fails, token};
use fenced_store::ErrorKind::{Invalid, OutcomeUnknown, Stale};
use fenced_store::{AnyDb, Claim, Error, Namespace, Store, Token};
use fenced_tests::runner::Suite;
use fenced_tests::servers::Kind;

use super::{BOTH, Keys, get, read, says, set, write};

pub fn register(suite: &mut Suite) {
    on!(
        suite,
        BOTH,
        [
            a_commit_whose_reply_is_lost_is_recognised,
            a_commit_that_cannot_be_settled_is_unknown,
            a_cancelled_commit_that_arrives_late_is_void,
            a_transaction_that_only_writes_is_one_round_trip,
            a_closed_connection_makes_no_outcome_unknown,
            a_claim_whose_commit_was_lost_is_stale,
            a_transaction_cannot_write_to_the_fences,
            a_newer_format_is_refused,
        ]
    );
}

/// A claim through a proxy, which has made one commit.
async fn proxied(keys: &Keys) -> Result<(Proxy, Token, Claim<AnyDb>)> {
    let (proxy, token) = (Proxy::start(keys.0.address()).await?, token("a", 1)?);
    let store = Store::new(keys.0.link().via([proxy.address()]).to_string()).await?;
    let mut claim = store.claim(&token).await?;
    write(&mut claim, "a", 1).await?;
    Ok((proxy, token, claim))
}

/// Commits 2, and does `meanwhile` between its landing and the loss of its connection.
async fn unanswered(
    keys: &Keys,
    proxy: &Proxy,
    claim: &mut Claim<AnyDb>,
    meanwhile: impl Future<Output = Result<()>>,
) -> Result<Result<(), Error>> {
    // On a new connection, Redis is not about to be asked for its replicas.
    proxy.cut();
    let mut tx = claim.begin().await?;
    // It has read, so a second copy that was not recognised would conflict with the first.
    get(&mut tx, "a").await?;
    set(&mut tx, "a", 2)?;
    proxy.lose_replies();
    let (committed, healed) = tokio::join!(tx.commit(), async {
        eventually("it lands", || async { keys.plain_get("a").await.map(|it| it == 2) }).await?;
        meanwhile.await.map(|()| proxy.heal())
    });
    healed.map(|()| committed)
}

async fn a_commit_whose_reply_is_lost_is_recognised(keys: Keys) -> Result<()> {
    let (proxy, _, mut claim) = proxied(&keys).await?;
    unanswered(&keys, &proxy, &mut claim, keys.plain_set("a", "7")).await??;
    // The second copy wrote nothing.
    ensure!(read(&mut claim, "a").await? == 7);
    Ok(write(&mut claim, "a", 3).await?)
}

async fn a_commit_that_cannot_be_settled_is_unknown(keys: Keys) -> Result<()> {
    let (proxy, token, mut claim) = proxied(&keys).await?;
    let mut twin = keys.store().await?.resume(token).await?;
    let hide = async { Ok(write(&mut twin, "a", 7).await?) };
    fails(OutcomeUnknown, unanswered(&keys, &proxy, &mut claim, hide).await?)?;
    ensure!(read(&mut claim, "a").await? == 7);
    Ok(())
}

async fn a_cancelled_commit_that_arrives_late_is_void(keys: Keys) -> Result<()> {
    let (proxy, _, mut claim) = proxied(&keys).await?;
    proxy.hold_requests();
    let is_held = || async { anyhow::Ok(proxy.traffic().held_bytes > 150) };
    tokio::select! {
        early = write(&mut claim, "a", 2) => bail!("the commit was not held: {early:?}"),
        held = eventually("the commit is held", is_held) => held?,
    }
    proxy.pass_others();
    proxy.cut();
    ensure!(read(&mut claim, "a").await? == 1);

    proxy.heal();
    // A commit of the claim's own would make the late one void too.
    for _ in 0..5 {
        keys.expect("a", 1).await?;
    }
    Ok(write(&mut claim, "a", 3).await?)
}

async fn a_transaction_that_only_writes_is_one_round_trip(keys: Keys) -> Result<()> {
    let (proxy, _, mut claim) = proxied(&keys).await?;
    // With no reply to go on from, whatever lands was in the first request.
    proxy.lose_replies();
    let has_landed = || async { keys.plain_get("a").await.map(|it| it == 2) };
    tokio::select! {
        early = write(&mut claim, "a", 2) => bail!("the commit was answered: {early:?}"),
        landed = eventually("it lands", has_landed) => landed,
    }
}

async fn a_closed_connection_makes_no_outcome_unknown(keys: Keys) -> Result<()> {
    let (proxy, _, mut claim) = proxied(&keys).await?;
    proxy.cut();
    write(&mut keys.claim("a", 2).await?, "a", 5).await?;
    keys.expect("a", 5).await?;
    fails(Stale, write(&mut claim, "a", 2).await).map(drop)
}

/// Reads the record of the name `a`, and replaces it if `with` is given.
async fn record(keys: &Keys, with: Option<&str>) -> Result<String> {
    const HASH: &str = "fenced:{default}:fences";
    if keys.0.kind() == Kind::Redis {
        let old = keys.0.redis(&["HGET", HASH, "a"]).await?;
        if let Some(new) = with {
            keys.0.redis::<()>(&["HSET", HASH, "a", new]).await?;
        }
        return Ok(old);
    }
    let listed = keys.0.etcdctl(&["get", "--prefix", "/fenced-store/default/fences/"]).await?;
    let Some((key, old)) = listed.trim().split_once('\n') else { bail!("there is no record") };
    if let Some(new) = with {
        keys.plain_set(key, new).await?;
    }
    Ok(old.into())
}

async fn a_claim_whose_commit_was_lost_is_stale(keys: Keys) -> Result<()> {
    let (_proxy, token, mut claim) = proxied(&keys).await?;
    let earlier = record(&keys, None).await?;
    write(&mut claim, "a", 2).await?;
    record(&keys, Some(&earlier)).await?;
    says(Stale, "lost commits", write(&mut claim, "a", 3).await)?;
    fails(Stale, keys.store().await?.resume(token).await)?;
    keys.expect("a", 2).await
}

async fn a_transaction_cannot_write_to_the_fences(keys: Keys) -> Result<()> {
    let reserved = match keys.0.kind() {
        Kind::Redis => ["fenced:{default}:fences", "fenced:{other}:locks"],
        _ => ["/fenced-store/default/floor", "/fenced/default/issuer"],
    };
    let mut claim = keys.claim("a", 1).await?;
    for key in reserved {
        let mut tx = claim.begin().await?;
        set(&mut tx, "a", 1)?;
        fails(Invalid, set(&mut tx, key, 1))?;
        fails(Invalid, tx.commit().await)?;
    }
    keys.expect("a", 0).await?;
    Ok(write(&mut claim, "a", 1).await?)
}

async fn a_newer_format_is_refused(keys: Keys) -> Result<()> {
    let (store, mut claim) = (keys.store().await?, keys.claim("a", 1).await?);
    record(&keys, Some("2 anything")).await?;
    says(Invalid, "format 2", write(&mut claim, "a", 1).await)?;
    says(Invalid, "format 2", store.claim(token("a", 9)?).await)?;
    says(Invalid, "format 2", store.admin().fence(&Namespace::default(), "a").await)?;
    ensure!(record(&keys, None).await? == "2 anything");
    Ok(())
}
