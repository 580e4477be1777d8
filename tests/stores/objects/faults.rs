//! Replies that are lost, and requests that come twice or late.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fenced_conformance::stores::{Fixture, fails, token};
use fenced_store::ErrorKind::{OutcomeUnknown, Stale};
use fenced_store::{Claim, ObjectDb, Store, Transaction};
use fenced_tests::eventually;
use fenced_tests::proxy::Proxy;
use fenced_tests::runner::Suite;
use fenced_tests::servers::{self, Kind};

use super::mock::Mock;
use super::{Bucket, expect, mocked, on, put};

pub fn register(suite: &mut Suite) {
    on!(
        suite,
        [Kind::S3],
        [a_commit_whose_reply_is_lost_is_recognised, a_commit_that_cannot_be_settled_is_unknown,]
    );
    mocked!(
        suite,
        [
            a_commit_that_is_given_up_cannot_land_after_the_next_read,
            a_repeated_put_is_recognised_until_the_manifest_forgets_it,
            a_long_pause_ends_as_stale_however_many_commits_it_missed,
        ]
    );
}

/// A claim that goes through a proxy, and has committed the object `a`.
async fn proxied(bucket: &Bucket) -> Result<(Proxy, Claim<ObjectDb>)> {
    let proxy = Proxy::start(servers::shared(Kind::S3).await?.address()).await?;
    let db: ObjectDb = bucket.link.clone().via([proxy.address()]).to_string().parse()?;
    let mut claim = Store::new(db).await?.claim(token("a", 1)?).await?;
    put(&mut claim, "a", "1").await?;
    Ok((proxy, claim))
}

/// A transaction that deletes `a`, and whose next request is its swap.
async fn deleting(claim: &mut Claim<ObjectDb>) -> Result<Transaction<'_, ObjectDb>> {
    let mut tx = claim.begin().await?;
    tx.delete("a")?;
    tx.list().await?;
    Ok(tx)
}

async fn until_deleted(bucket: &Bucket) -> Result<()> {
    eventually("the commit lands", || async { expect(&bucket.db, "a", &[]).await.is_ok() }).await
}

async fn a_commit_whose_reply_is_lost_is_recognised(bucket: Bucket) -> Result<()> {
    let (proxy, mut claim) = proxied(&bucket).await?;
    let tx = deleting(&mut claim).await?;
    proxy.lose_replies();
    let overtake = async {
        until_deleted(&bucket).await?;
        put(&mut bucket.claim("a", 2).await?, "a", "2").await?;
        proxy.heal();
        anyhow::Ok(())
    };
    tokio::try_join!(async { Ok(tx.commit().await?) }, overtake)?;
    expect(&bucket.db, "a", &[("a", "2")]).await
}

async fn a_commit_that_cannot_be_settled_is_unknown(bucket: Bucket) -> Result<()> {
    let (proxy, mut claim) = proxied(&bucket).await?;
    let tx = deleting(&mut claim).await?;
    proxy.lose_replies();
    let cut_off = async { until_deleted(&bucket).await.map(|()| proxy.refuse()) };
    let (committed, cut_off) = tokio::join!(tx.commit(), cut_off);
    cut_off?;
    fails(OutcomeUnknown, committed)?;

    proxy.heal();
    ensure!(claim.read().await?.get("a").await?.is_none());
    Ok(put(&mut claim, "a", "3").await?)
}

async fn a_commit_that_is_given_up_cannot_land_after_the_next_read() -> Result<()> {
    // Without the read it does land, and its data has to be there.
    for reads_first in [true, false] {
        let mock = Mock::default();
        let mut claim = Store::new(mock.db()).await?.claim(token("a", 1)?).await?;
        put(&mut claim, "a", "1").await?;
        let delayed = mock.delay_next_update();
        let late = tokio::select! {
            committed = put(&mut claim, "a", "2") => bail!("it ended with {committed:?}"),
            late = delayed => late?,
        };
        if reads_first {
            ensure!(Bucket::read(&mut *claim.read().await?, "a").await? == 1);
        }
        ensure!(late.await.is_err() == reads_first);
        expect(&mock.db(), "a", &[("a", if reads_first { "1" } else { "2" })]).await?;
    }
    Ok(())
}

async fn successor_commits(store: Store<ObjectDb>, times: usize) -> Result<()> {
    let mut successor = store.claim(token("a", 2)?).await?;
    for _ in 0..times {
        put(&mut successor, "theirs", "2").await?;
    }
    Ok(())
}

async fn a_repeated_put_is_recognised_until_the_manifest_forgets_it() -> Result<()> {
    for (later_commits, is_remembered) in [(1, true), (63, true), (64, false)] {
        let mock = Mock::default();
        let store = Store::new(mock.db()).await?;
        let mut claim = store.claim(token("a", 1)?).await?;
        mock.repeat_next_update(successor_commits(store, later_commits));
        match put(&mut claim, "ours", "1").await {
            committed if is_remembered => committed?,
            committed => drop(fails(OutcomeUnknown, committed)?),
        }
        tokio::task::yield_now().await;
        expect(&mock.db(), "a", &[("ours", "1"), ("theirs", "2")]).await?;
    }
    Ok(())
}

async fn a_long_pause_ends_as_stale_however_many_commits_it_missed() -> Result<()> {
    let store = Store::new(Mock::default().db()).await?;
    let mut claim = store.claim(token("a", 1)?).await?;
    let mut frozen = claim.begin().await?;
    frozen.put("ours", "1").await?;
    successor_commits(store, 100).await?;
    // The pause is the subject here.
    tokio::time::sleep(Duration::from_secs(1)).await;
    fails(Stale, frozen.commit().await).map(drop)
}
