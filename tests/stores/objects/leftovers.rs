//! Data that was uploaded and is not committed.

use std::fs::{self, File};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use fenced_conformance::stores::{Fixture, fails, token};
use fenced_store::ErrorKind::Stale;
use fenced_store::{Fenced, Locks, Store, Url};
use fenced_tests::eventually;
use fenced_tests::runner::Suite;
use fenced_tests::servers::Kind;
use tokio::sync::oneshot;

use super::mock::Mock;
use super::{Bucket, expect, mocked, on, put};

pub fn register(suite: &mut Suite) {
    on!(
        suite,
        Kind::OBJECTS,
        [
            a_transaction_that_does_not_commit_takes_its_uploads_away,
            pruning_takes_a_dead_holders_upload_and_spares_a_live_ones,
        ]
    );
    on!(suite, [Kind::File], [pruning_takes_the_files_that_a_crash_leaves]);
    mocked!(suite, [pruning_spares_a_holder_that_comes_while_it_runs]);
}

async fn a_transaction_that_does_not_commit_takes_its_uploads_away(bucket: Bucket) -> Result<()> {
    let mut claim = bucket.claim("a", 1).await?;
    let is_empty = || async { bucket.link.stored_data().await.map(|size| size == 0) };
    let mut tx = claim.begin().await?;
    tx.put("a", "dropped").await?;
    drop(tx);
    eventually("the upload is deleted", is_empty).await?;

    let mut tx = claim.begin().await?;
    tx.put("a", "stale").await?;
    drop(bucket.claim("a", 2).await?);
    fails(Stale, tx.commit().await)?;
    eventually("the upload is deleted", is_empty).await
}

async fn pruning_takes_a_dead_holders_upload_and_spares_a_live_ones(bucket: Bucket) -> Result<()> {
    let fenced = Fenced::new(Locks::connect("memory://").await?, bucket.store().await?);
    // One has a successor, and the other has none.
    for name in ["a", "b"] {
        let mut held = fenced.lock(name).await?;
        put(&mut held, "kept", "1").await?;
        let mut tx = held.begin().await?;
        tx.put("kept", "x".repeat(1000)).await?;
        std::mem::forget(tx);
        held.release().await?;
    }
    let mut live = fenced.lock("a").await?;
    put(&mut live, "replaced", &"x".repeat(100)).await?;
    let mut open = live.begin().await?;
    open.delete("replaced")?;
    open.commit().await?;
    ensure!(fenced.admin().prune().await? == 1);
    ensure!(bucket.link.stored_data().await? == 2);

    let mut open = live.begin().await?;
    open.put("new", "live").await?;
    fenced.admin().prune().await?;
    open.commit().await?;
    expect(&bucket.db, "a", &[("kept", "1"), ("new", "live")]).await?;
    expect(&bucket.db, "b", &[("kept", "1")]).await
}

async fn pruning_takes_the_files_that_a_crash_leaves(bucket: Bucket) -> Result<()> {
    let fenced = Fenced::new(Locks::connect("memory://").await?, bucket.store().await?);
    fenced.run("a", async |claim| put(claim, "a", "1").await).await?;
    fenced.admin().prune().await?;
    let root = std::path::PathBuf::from(bucket.link.to_string().parse::<Url>()?.path());
    let only = |kind: &str| {
        let mut entries = fs::read_dir(root.join("namespaces/default").join(kind))?;
        anyhow::Ok(entries.next().context("it is empty")??.path())
    };
    let (old, young) = (root.join("tmp/old"), root.join("tmp/young"));
    let files = [only("data")?.join("1-abc.0#1"), only("names")?.join("1-abc.json")];
    files.iter().try_for_each(|file| fs::write(file, "half"))?;
    [&old, &young].into_iter().try_for_each(fs::create_dir)?;
    File::open(&old)?.set_modified(SystemTime::UNIX_EPOCH)?;

    fenced.admin().prune().await?;
    ensure!(!files.iter().any(|file| file.exists()) && !old.exists() && young.exists());
    expect(&bucket.db, "a", &[("a", "1")]).await
}

async fn pruning_spares_a_holder_that_comes_while_it_runs() -> Result<()> {
    let mock = Mock::default();
    let store = Store::new(mock.db()).await?;
    drop(store.claim(token("a", 1)?).await?);
    let ((start, started), (uploaded, has_uploaded)) = (oneshot::channel(), oneshot::channel());
    mock.before_listing_data(async {
        start.send(()).ok().context("no holder")?;
        Ok(has_uploaded.await?)
    });
    let fenced = Fenced::new(Locks::connect("memory://").await?, store.clone());
    let pruning = tokio::spawn(async move { fenced.admin().prune().await });

    started.await?;
    let mut claim = store.claim(token("a", 2)?).await?;
    let mut tx = claim.begin().await?;
    tx.put("a", "live").await?;
    uploaded.send(()).ok().context("no pruner")?;
    pruning.await??;
    tx.commit().await?;
    expect(&mock.db(), "a", &[("a", "live")]).await
}
