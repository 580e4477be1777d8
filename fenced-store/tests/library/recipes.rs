use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use fenced_store::ErrorKind::{Busy, Invalid, Other, Regressed, Stale, Unavailable};
use fenced_store::{Error, Fault, Held, MemoryDb};
use futures_util::{FutureExt, StreamExt};

use crate::World;

#[tokio::test(start_paused = true)]
async fn the_lead_loop_stands_again_after_a_loss_or_a_setback_and_not_after_its_own_error() {
    let world = World::default();
    let (fenced, terms) = (world.process().await, Arc::new(AtomicI64::new(0)));
    for fault in [Fault::Stale, Fault::Conflict, Fault::UnknownRolledBack] {
        world.db.inject(fault);
    }
    let (service, election, counted) =
        (world.service.clone(), fenced.election("relay"), terms.clone());
    let work = async move |term: &mut Held<MemoryDb>| {
        if counted.fetch_add(1, SeqCst) == 0 {
            service.expire("relay");
            std::future::pending::<()>().await;
        }
        term.begin().await?.commit().await?;
        Err::<(), _>(Error::new(Other, "its own"))
    };
    let led = tokio::spawn(async move { election.lead("me", work).await });
    assert_eq!(led.await.unwrap().unwrap_err().to_string(), "its own");
    assert_eq!(terms.load(SeqCst), 5);
    assert_eq!(fenced.election("relay").leader().await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn closing_the_client_ends_the_lead_loop_and_the_observer() {
    let fenced = World::default().process().await;
    let (election, mut changes) = (fenced.election("relay"), fenced.election("relay").observe());
    let led = election.lead("me", async |_| {
        fenced.locks().close().await;
        std::future::pending::<Result<(), Error>>().await
    });
    assert_eq!(led.await.unwrap_err().kind(), Unavailable);
    while changes.next().await.is_some() {}
}

#[tokio::test(start_paused = true)]
async fn an_observer_never_goes_back_in_term() {
    let world = World::default();
    let locks = world.process().await.locks().clone();
    let election = locks.election("relay");
    let lead_a_while = async || {
        let term = election.campaign("me").await.unwrap();
        tokio::time::sleep(Duration::from_millis(1)).await;
        term.token().number()
    };
    // It is read only at the end.
    let changes = election.observe();
    locks.admin().raise_above(100).await.unwrap();
    let first = lead_a_while().await;
    world.service.rewind(50);
    assert!(lead_a_while().await < first);
    locks.admin().raise_above(200).await.unwrap();
    let last = lead_a_while().await;
    locks.close().await;

    let seen = changes.filter_map(async |change| change.map_err(|it| it.kind()).transpose());
    let seen: Vec<_> = seen.map(|change| change.map(|leader| leader.term)).collect().await;
    assert_eq!(seen, [Ok(first), Err(Regressed), Ok(last)]);
}

#[tokio::test(start_paused = true)]
async fn a_permit_that_is_lost_before_its_claim_is_not_handed_out() {
    let world = World::default();
    let (fenced, operator) = (world.process().await, world.process().await);
    // The claim has to wait for this transaction, which leaves time for the loss.
    let mut earlier = operator.semaphore("exports", 1).acquire().await.unwrap();
    let open = earlier.begin().await.unwrap();
    world.service.expire("exports");
    let semaphore = fenced.semaphore("exports", 1);
    let mut acquiring = Box::pin(semaphore.acquire());
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut acquiring).await.is_err());
    world.service.expire("exports");
    drop(open);
    assert_eq!(acquiring.await.unwrap_err().kind(), Stale);
}

#[tokio::test(start_paused = true)]
async fn recipes_keep_the_settings_of_their_handle() {
    let fenced = World::default().process().await;
    let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
    let limited = fenced.max_hold(minute).wait_at_most(second);
    let held = [
        limited.semaphore("a", 1).acquire().await.unwrap(),
        limited.rw_lock("a").write().await.unwrap(),
        limited.election("a").campaign("me").await.unwrap(),
    ];
    let refused = limited.semaphore("a", 1).acquire().await.unwrap_err();
    assert_eq!(refused.to_string(), "the semaphore \"a\" was not granted within 1s");
    assert_eq!(limited.rw_lock("a").read().await.unwrap_err().kind(), Busy);
    assert_eq!(limited.election("a").campaign("me").await.unwrap_err().kind(), Busy);

    assert!(held.iter().all(|held| held.lost().now_or_never().is_none()));
    tokio::time::sleep(minute).await;
    assert!(fenced.locks().admin().list("").await.unwrap().is_empty());
}

#[tokio::test]
async fn bad_input_is_refused_and_no_picked_name_is_a_recipes_own() {
    let fenced = World::default().process().await;
    let (long, permit) = ("n".repeat(241), fenced.semaphore("a", 1).acquire().await.unwrap());
    let part = permit.tokens()[0].name();
    for (outcome, why) in [
        (fenced.semaphore("b", 0).acquire().await, "1 to 256 permits, not 0"),
        (fenced.semaphore("b", usize::MAX).acquire().await, "1 to 256 permits"),
        (fenced.semaphore(&long, 1).acquire().await, "at most 240 bytes, not 241"),
        (fenced.rw_lock("").write().await, "1 to 256 bytes"),
        (fenced.election("b").campaign("v".repeat(257)).await, "value is at most 256 bytes"),
        (fenced.lock(part).await, "kept for a part of the semaphore \"a\""),
        (fenced.election(part).campaign("me").await, "kept for a part"),
        (fenced.rw_lock(part).read().await, "kept for a part"),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.kind() == Invalid && error.to_string().contains(why), "{error}");
    }
    assert!(fenced.locks().owner().try_lock(part).await.is_err_and(|it| it.kind() == Invalid));
    assert!(fenced.election("").observe().next().await.unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_break_reaches_every_store_and_spares_the_successor() {
    let world = World::default();
    let here = world.process().await;
    let there = World { db: MemoryDb::new(), ..world }.process().await;
    let mut held = here.lock("job").await.unwrap();
    let mut claim = there.claim(held.tokens()).await.unwrap();
    let successor = tokio::spawn({
        let locks = there.locks().clone();
        async move { locks.lock("job").await.unwrap() }
    });
    held.wanted().await;

    let broken = here.admin().break_across("job", &[there.store().clone().into_any()]).await;
    assert_eq!(broken.unwrap(), held.tokens());
    assert_eq!(held.begin().await.unwrap_err().kind(), Stale);
    assert_eq!(claim.begin().await.unwrap_err().kind(), Stale);
    let successor = successor.await.unwrap();
    for fenced in [here, there] {
        fenced
            .claim(successor.token())
            .await
            .unwrap()
            .begin()
            .await
            .unwrap()
            .commit()
            .await
            .unwrap();
    }
}
