use std::time::Duration;

use fenced_store::ErrorKind::{Busy, Invalid, Stale};
use fenced_store::{Error, Fenced, Locks, MemoryDb, Store};
use futures_util::FutureExt;

use crate::World;

#[tokio::test(start_paused = true)]
async fn it_moves_to_another_task_and_keeps_its_lock_until_released_or_dropped() {
    let world = World::default();
    let (fenced, rival) = (world.process().await, world.process().await);
    let mut held = fenced.lock("a").await.unwrap();
    let task = tokio::spawn(async move {
        let mut tx = held.begin().await?;
        tx.set("a", 1);
        tx.commit().await.map(|()| held)
    });
    let held = task.await.unwrap().unwrap();
    assert_eq!(rival.try_lock("a").await.unwrap_err().kind(), Busy);
    assert_eq!(rival.lock_timeout("a", Duration::from_secs(1)).await.unwrap_err().kind(), Busy);

    held.release().await.unwrap();
    let mut next = rival.try_lock("a").await.unwrap();
    assert_eq!(next.read().await.unwrap().get("a"), Some(1));
    drop(next);
    assert_eq!(fenced.lock_all(["b", "a"]).await.unwrap().tokens().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn work_inside_run_sees_the_loss() {
    let world = World::default();
    let fenced = world.process().await;
    let work = fenced.run_all(["a", "b"], async |claim| {
        assert!(claim.lost().now_or_never().is_none());
        world.service.expire("b");
        claim.lost().await;
        Ok::<_, Error>(())
    });
    tokio::time::timeout(Duration::from_secs(60), work).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_rejection_names_every_stale_name_and_no_other() {
    let world = World::default();
    let (fenced, rival) = (world.process().await, world.process().await);
    let mut held = fenced.lock_all(["a", "b", "c"]).await.unwrap();
    for name in ["c", "a"] {
        world.service.expire(name);
        drop(rival.lock(name).await.unwrap());
    }
    let error = held.begin().await.unwrap_err().context("in a word");
    assert_eq!(error.kind(), Stale);
    assert!(error.stale_names().iter().map(|name| name.as_str()).eq(["a", "c"]), "{error}");
    assert!(!held.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_token_that_never_claimed_is_told_so() {
    let fenced = World::default().process().await;
    let guard = fenced.locks().lock("a").await.unwrap();
    let error = fenced.store().resume(guard.token()).await.unwrap_err();
    assert!(error.to_string().contains("never claimed"), "{error}");
}

#[tokio::test]
async fn a_store_from_a_url_is_guarded_and_gives_its_own_kind_of_connection() {
    let locks = Locks::connect("memory://").await.unwrap();
    let fenced = Fenced::new(locks, Store::new("memory://").await.unwrap());
    let mut held = fenced.lock("a").await.unwrap();
    let mut tx = held.begin().await.unwrap();
    assert!(tx.driver::<fenced_store::AnyDb>().is_none());
    tx.driver::<MemoryDb>().unwrap().set("a", 1);
    tx.commit().await.unwrap();
    assert_eq!(held.read().await.unwrap().driver::<MemoryDb>().unwrap().get("a"), Some(1));

    fenced.admin().break_lock("a").await.unwrap();
    assert_eq!(held.begin().await.unwrap_err().kind(), Stale);
    assert_eq!(Store::new("zk://host").await.unwrap_err().kind(), Invalid);
}
