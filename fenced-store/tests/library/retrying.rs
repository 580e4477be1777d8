use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use fenced_store::ErrorKind::{Busy, Conflict, OutcomeUnknown, Stale};
use fenced_store::{
    Batcher, BatcherBuilder, Claim, Error, Fault, Fenced, Handler, MemoryDb, Result, Retry,
    Transaction,
};

use crate::World;

#[derive(Debug, thiserror::Error)]
enum ShopError {
    #[error("sold out")]
    SoldOut,
    #[error(transparent)]
    Fenced(#[from] Error),
}

async fn add(claim: &mut Claim<MemoryDb>, key: &str) -> Result<()> {
    let count = claim.read().await?.get(key).unwrap_or(0);
    let mut tx = claim.begin().await?;
    tx.set(key, count + 1);
    tx.commit().await
}

async fn add_once(claim: &mut Claim<MemoryDb>, key: &str) -> Result<()> {
    if claim.read().await?.get(key).is_some() { Ok(()) } else { add(claim, key).await }
}

fn kind<T>(outcome: Result<T, ShopError>) -> Option<fenced_store::ErrorKind> {
    match outcome {
        Err(ShopError::Fenced(error)) => Some(error.kind()),
        _ => None,
    }
}

async fn suffering(faults: &[Fault]) -> (World, Fenced<MemoryDb>) {
    let world = World::default();
    faults.iter().for_each(|fault| world.db.inject(*fault));
    let fenced = world.process().await;
    (world, fenced)
}

#[tokio::test(start_paused = true)]
async fn it_starts_again_from_the_lock_until_its_attempts_are_spent() {
    for (attempts, last) in [(1, Some(Stale)), (2, Some(Conflict)), (3, None)] {
        let (world, fenced) = suffering(&[Fault::Stale, Fault::Conflict]).await;
        let tokens = parking_lot::Mutex::new(Vec::new());
        let outcome = fenced.retrying(Retry::attempts(attempts)).run("a", async |claim| {
            tokens.lock().push(claim.tokens()[0].number());
            Ok(add(claim, "a").await?)
        });
        assert_eq!(kind(outcome.await), last);
        assert_eq!(world.db.get("a"), last.is_none().then_some(1));
        let tokens = tokens.into_inner();
        assert!(tokens.len() == attempts as usize && tokens.is_sorted_by(|a, b| a < b));
    }
}

#[tokio::test(start_paused = true)]
async fn the_callers_own_error_and_a_busy_lock_are_final() {
    let (_, fenced) = suffering(&[]).await;
    let runs = AtomicU32::new(0);
    let sell = async |claim: &mut Claim<MemoryDb>| {
        runs.fetch_add(1, Ordering::Relaxed);
        let _tx = claim.begin().await?;
        Err::<(), _>(ShopError::SoldOut)
    };
    let outcome = fenced.retrying(Retry::default()).run("a", sell).await;
    assert!(matches!(outcome, Err(ShopError::SoldOut)));

    let _taken = fenced.lock("a").await.unwrap();
    let (hurried, began) =
        (fenced.wait_at_most(Duration::from_secs(1)), tokio::time::Instant::now());
    assert_eq!(kind(hurried.retrying(Retry::default()).run("a", sell).await), Some(Busy));
    assert_eq!((runs.into_inner(), began.elapsed().as_secs()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn what_may_have_committed_is_repeated_only_if_it_is_idempotent() {
    for fault in [Fault::UnknownCommitted, Fault::UnknownRolledBack] {
        let (world, fenced) = suffering(&[fault, fault]).await;
        let once = fenced.retrying(Retry::default()).run("a", async |it| Ok(add(it, "a").await?));
        assert_eq!(kind(once.await), Some(OutcomeUnknown));
        assert_eq!(world.db.get("a"), (fault == Fault::UnknownCommitted).then_some(1));

        let idempotent = fenced.retrying(Retry::default().idempotent(true));
        idempotent.run("b", async |claim| add_once(claim, "b").await).await.unwrap();
        assert_eq!(world.db.get("b"), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_has_committed_in_part_is_repeated_only_if_it_is_idempotent() {
    for (idempotent, last) in [(false, Some(Stale)), (true, None)] {
        let (world, fenced) = suffering(&[]).await;
        let policy = Retry::default().idempotent(idempotent);
        let outcome = fenced.retrying(policy).run("a", async |claim| {
            if world.db.get("first").is_none() {
                add(claim, "first").await?;
                world.db.inject(Fault::Stale);
            }
            Ok(add(claim, "second").await?)
        });
        assert_eq!(kind(outcome.await), last);
        assert_eq!(world.db.get("second"), idempotent.then_some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn no_later_error_hides_an_unknown_outcome() {
    let idempotent = Retry::attempts(2).idempotent(true);
    let (_, fenced) = suffering(&[Fault::UnknownRolledBack, Fault::Stale]).await;
    let in_the_next_attempt =
        fenced.retrying(idempotent).run("a", async |claim| Ok(add_once(claim, "a").await?));
    assert_eq!(kind(in_the_next_attempt.await), Some(OutcomeUnknown));

    let (world, fenced) = suffering(&[Fault::UnknownCommitted]).await;
    let in_the_same = fenced.retrying(Retry::default()).run("a", async |claim| {
        drop(add(claim, "a").await);
        Err::<(), _>(ShopError::Fenced(Error::unavailable("something else failed")))
    });
    assert_eq!(kind(in_the_same.await), Some(OutcomeUnknown));
    assert_eq!(world.db.get("a"), Some(1));
}

#[async_trait]
trait Counters: Send + Sync {
    async fn add(&self, key: &str) -> anyhow::Result<()>;
}

#[async_trait]
impl Counters for Fenced<MemoryDb> {
    async fn add(&self, key: &str) -> anyhow::Result<()> {
        let retrying = self.retrying(Retry::default());
        retrying.run(key, async |claim| Ok(add(claim, key).await?)).await
    }
}

/// That it compiles is half the test.
#[tokio::test(start_paused = true)]
async fn it_works_under_async_trait_and_in_a_spawned_task() {
    let (world, fenced) = suffering(&[Fault::Stale, Fault::Conflict]).await;
    let counters: Arc<dyn Counters> = Arc::new(fenced.clone());
    tokio::spawn(async move { counters.add("a").await }).await.unwrap().unwrap();

    world.db.inject(Fault::Stale);
    let keys = vec![String::from("a"), String::from("b")];
    let task = tokio::spawn(async move {
        let work = async |claim: &mut Claim<MemoryDb>| {
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(add(claim, &keys[0]).await?)
        };
        fenced.retrying(Retry::default()).run_all(&keys, work).await
    });
    task.await.unwrap().unwrap();
    assert_eq!(world.db.get("a"), Some(2));
}

/// Commits by itself, and then meets a conflict.
struct Hasty;

impl Handler<MemoryDb> for Hasty {
    type Request = bool;
    type Reply = ();

    async fn handle<'c>(
        &self,
        claim: &'c mut Claim<MemoryDb>,
        hasty: &[bool],
    ) -> Result<(Transaction<'c, MemoryDb>, Vec<()>)> {
        if hasty == [true] {
            add(claim, "b").await?;
            return Err(Error::new(Conflict, "a deadlock"));
        }
        let mut tx = claim.begin().await?;
        let count = tx.get("b").unwrap_or(0);
        tx.set("b", count + 1);
        Ok((tx, vec![()]))
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_under_another_claim_or_through_a_batcher_is_not_repeated() {
    for batched in [false, true] {
        for (faults, last) in [(&[][..], Conflict), (&[Fault::UnknownCommitted], OutcomeUnknown)] {
            let (world, fenced) = suffering(faults).await;
            let batcher = Batcher::new(fenced.clone(), Hasty);
            let outcome = fenced.retrying(Retry::default()).run("a", async |_| {
                let _ignored = match batched {
                    true => batcher.submit(["b"], false).await,
                    false => fenced.run("b", async |claim| add(claim, "b").await).await,
                };
                Err::<(), _>(ShopError::from(Error::new(Conflict, "a deadlock")))
            });
            assert_eq!(kind(outcome.await), Some(last));
            assert_eq!(world.db.get("b"), Some(1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_handler_has_committed_is_not_repeated() {
    let (world, fenced) = suffering(&[]).await;
    let batcher = BatcherBuilder::new().attempts(3).build(fenced, Hasty);
    assert_eq!(batcher.submit(["b"], true).await.unwrap_err().kind(), OutcomeUnknown);
    assert_eq!(world.db.get("b"), Some(1));
}
