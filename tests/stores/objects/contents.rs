//! Objects, keys and jobs, and who sees them when.

use anyhow::{Context, Result, ensure};
use fenced_conformance::stores::{Fixture, fails, token};
use fenced_store::ErrorKind::{Conflict, Invalid, Other, Stale};
use fenced_store::object_store::ObjectStoreExt;
use fenced_store::{
    Batcher, Claim, Error, Fenced, Handler, Job, Locks, Namespace, ObjectDb, Store, Transaction,
};
use fenced_tests::runner::Suite;
use fenced_tests::servers::Kind;
use futures_util::{FutureExt, StreamExt, future::try_join_all};

use super::{Bucket, expect, on, put};

const PART: usize = 8 << 20;

pub fn register(suite: &mut Suite) {
    on!(
        suite,
        Kind::OBJECTS,
        [
            several_objects_change_at_once_and_a_snapshot_never_mixes,
            any_text_is_a_key_of_its_own,
            objects_of_several_parts_come_back_whole_or_not_at_all,
            a_put_that_fails_or_is_cancelled_fails_the_commit,
            job_records_outlast_later_ones_and_pruning,
            a_batcher_serves_single_names_and_refuses_a_pair,
            a_recipes_locks_share_their_names_objects,
        ]
    );
}

async fn several_objects_change_at_once_and_a_snapshot_never_mixes(bucket: Bucket) -> Result<()> {
    let mut claim = bucket.claim("site", 1).await?;
    put(&mut claim, "index", "old").await?;
    put(&mut claim, "draft", "old").await?;
    let before = bucket.db.snapshot(&Namespace::default(), "site").await?;

    let mut tx = claim.begin().await?;
    tx.put("index", "first").await?;
    tx.delete("draft")?;
    ensure!(tx.get("draft").await?.is_none());
    tx.put("index", "new").await?;
    tx.put("empty", "").await?;
    ensure!(tx.list().await? == [("empty".into(), 0), ("index".into(), 3)]);
    expect(&bucket.db, "site", &[("draft", "old"), ("index", "old")]).await?;
    tx.commit().await?;
    expect(&bucket.db, "site", &[("empty", ""), ("index", "new")]).await?;
    expect(&bucket.db, "other", &[]).await?;

    ensure!(before.get("index").await?.context("no index")? == "old");
    claim.begin().await?.commit().await?;
    fails(Conflict, before.get("index").await)?;
    ensure!(bucket.link.stored_data().await? == 3);
    Ok(())
}

async fn any_text_is_a_key_of_its_own(bucket: Bucket) -> Result<()> {
    let longest = "é".repeat(512);
    let keys = ["..", "../../x", "/", "/a", "a", "a/", "A", "a#1", "%61", "\0", "\"\n", &longest];
    let mut claim = bucket.claim("../..", 1).await?;
    let mut tx = claim.begin().await?;
    for key in keys {
        tx.put(key, key.to_owned()).await?;
    }
    tx.commit().await?;
    fails(Invalid, put(&mut claim, "", "").await)?;
    fails(Invalid, claim.begin().await?.delete(&format!("{longest}x")))?;
    expect(&bucket.db, "../..", &keys.map(|key| (key, key))).await?;
    let all = keys.iter().map(|key| key.len() as u64).sum::<u64>();
    ensure!(bucket.link.stored_data().await? == all);
    Ok(())
}

async fn objects_of_several_parts_come_back_whole_or_not_at_all(bucket: Bucket) -> Result<()> {
    let bytes = b"0123456789abc".repeat(2 * PART / 13 + 1);
    let mut claim = bucket.claim("a", 1).await?;
    let mut tx = claim.begin().await?;
    ensure!(tx.put_from("exact", &bytes[..PART]).await? == PART as u64);
    tx.put("over", bytes.clone()).await?;
    tx.commit().await?;
    let mut read = claim.read().await?;
    ensure!(read.get("exact").await?.context("exact")? == bytes[..PART]);
    ensure!(read.get("over").await?.context("over")? == bytes);

    let stored = bucket.link.stored_objects().await?;
    let (middle, _) = stored.iter().find(|it| it.0.ends_with(".1")).context("no second part")?;
    let middle = fenced_store::object_store::path::Path::parse(middle)?;
    bucket.link.plain_objects()?.delete(&middle).await?;
    let mut parts: Vec<_> = read.stream("over").await?.context("over")?.collect().await;
    fails(Other, parts.pop().context("no part")?.map(drop))?;
    ensure!(parts.len() == 1);
    Ok(())
}

async fn a_put_that_fails_or_is_cancelled_fails_the_commit(bucket: Bucket) -> Result<()> {
    let mut claim = bucket.claim("a", 1).await?;
    let mut tx = claim.begin().await?;
    tx.put("half", "1").await?;
    let unreadable = tokio::fs::File::open(std::env::temp_dir()).await?;
    fails(Other, tx.put_from("other half", unreadable).await)?;
    fails(Other, tx.commit().await)?;

    let mut tx = claim.begin().await?;
    tx.put("half", "1").await?;
    let (_writer, silent) = tokio::io::duplex(1);
    ensure!(tx.put_from("other half", silent).now_or_never().is_none());
    fails(Invalid, tx.commit().await)?;
    expect(&bucket.db, "a", &[]).await
}

async fn job_records_outlast_later_ones_and_pruning(bucket: Bucket) -> Result<()> {
    let fenced = Fenced::new(Locks::connect("memory://").await?, bucket.store().await?);
    let job = |key| Job::new(Namespace::default(), "daily".parse()?, key);
    for key in ["monday", "tuesday", "../wednesday"] {
        let mut held = fenced.lock("daily").await?;
        let mut tx = held.begin().await?;
        ensure!(job("undone")?.record(&mut tx).await?);
        tx.rollback().await?;
        let mut tx = held.begin().await?;
        ensure!(job(key)?.record(&mut tx).await?);
        tx.commit().await?;
        held.release().await?;
    }
    ensure!(fenced.admin().prune().await? == 1);
    let mut held = fenced.lock("daily").await?;
    for key in ["monday", "tuesday", "../wednesday", "undone"] {
        ensure!(job(key)?.is_done_in(fenced.store()).await? == (key != "undone"), "{key}");
        ensure!(job(key)?.is_done_under(&mut held).await? == (key != "undone"), "{key}");
    }
    Ok(())
}

struct Counter;

impl Handler<ObjectDb> for Counter {
    type Request = ();
    type Reply = ();

    const MIXED: bool = true;

    async fn handle<'c>(
        &self,
        claim: &'c mut Claim<ObjectDb>,
        requests: &[()],
    ) -> Result<(Transaction<'c, ObjectDb>, Vec<()>), Error> {
        let mut tx = claim.begin().await?;
        let count = Bucket::read(&mut tx, "count").await? + requests.len() as i64;
        Bucket::write(&mut tx, "count", count).await?;
        Ok((tx, requests.to_vec()))
    }
}

async fn a_batcher_serves_single_names_and_refuses_a_pair(bucket: Bucket) -> Result<()> {
    let fenced = Fenced::new(Locks::connect("memory://").await?, bucket.store().await?);
    let batcher = Batcher::new(fenced, Counter);
    let singles = ["a", "b", "c"].repeat(20).into_iter().map(|name| batcher.submit([name], ()));
    let (singles, pair) = tokio::join!(try_join_all(singles), batcher.submit(["a", "b"], ()));
    singles?;
    ensure!(fails(Invalid, pair)?.to_string().contains("fewer names"));
    for name in ["a", "b", "c"] {
        expect(&bucket.db, name, &[("count", "20")]).await?;
    }
    Ok(())
}

async fn a_recipes_locks_share_their_names_objects(bucket: Bucket) -> Result<()> {
    let store = Store::new(bucket.link.to_string()).await?;
    let seat = |index: u8, number| token(&format!("ledger\u{1f}rw1:seat{index:02}"), number);
    let mut writer = store.claim([seat(0, 1)?, seat(1, 1)?]).await?;
    let mut tx = writer.begin().await?;
    tx.driver::<ObjectDb>().context("another kind")?.put("total", "1").await?;
    tx.commit().await?;

    let store = bucket.store().await?;
    let (mut first, mut second) =
        (store.claim(seat(1, 2)?).await?, store.claim(seat(2, 3)?).await?);
    fails(Stale, writer.read().await)?;
    // Holders of different locks do not shut each other out, and still lose no update.
    let mut slow = first.begin().await?;
    ensure!(Bucket::read(&mut slow, "total").await? == 1);
    put(&mut second, "total", "2").await?;
    slow.put("total", "2 as well").await?;
    fails(Conflict, slow.commit().await)?;
    expect(&bucket.db, "ledger", &[("total", "2")]).await
}
