//! Calls that are cancelled, lost or late must leave no entry behind, and harm no other.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use lock_core::{
    Guard,
    backend::{Action, Op, Reply},
};
use tokio::time::timeout;

use super::steps::*;
use crate::{eventually, locks::Rig, proxy::Proxy};

cases!(
    Nothing: [
        a_thousand_cancelled_acquires_leave_nothing,
        a_panicking_holder_frees_its_lock,
        a_dropped_client_frees_its_locks,
        an_acquire_whose_reply_is_lost_leaves_one_entry,
        an_acquire_that_lands_after_its_clean_up_is_removed,
        a_release_that_is_lost_is_sent_again,
        a_repeated_release_leaves_the_next_grant_alone,
        a_release_of_another_grant_frees_nothing,
    ],
    Proxy: [replies_lost_on_the_network_leave_nothing, requests_held_on_the_network_leave_nothing],
);

async fn a_thousand_cancelled_acquires_leave_nothing(rig: Rig) -> Result<()> {
    let settings = || rig.connect(rig.lasting().ttl(PATIENCE));
    let clients = [settings().await?, settings().await?];
    let cancelled = &AtomicUsize::new(0);
    let tasks = clients.iter().cycle().zip(0..10).map(|(locks, seed)| async move {
        let mut random = fastrand::Rng::with_seed(seed);
        while cancelled.load(Relaxed) < 1000 {
            let names = &[NAME, "other", "third"][random.usize(..2)..][..random.usize(1..=2)];
            let moment = Duration::from_millis(random.u64(..12));
            match timeout(moment, locks.lock_all(names)).await {
                // Held for a moment, so that the others have something to wait for.
                Ok(set) => drop((set?, tokio::time::sleep(moment).await)),
                Err(_) => _ = cancelled.fetch_add(1, Relaxed),
            }
        }
        anyhow::Ok(())
    });
    try_join_all(tasks).await?;
    until_empty(&clients[0]).await?;
    cycle(&clients[1], NAME).await.map(drop)
}

async fn a_panicking_holder_frees_its_lock(rig: Rig) -> Result<()> {
    let (locks, rival) = rig.pair().await?;
    let guard = take(&locks, NAME).await?;
    let waiter = enqueue(&rival).await?;
    let holder = tokio::spawn(async move {
        let _guard = guard;
        // Unwinds like a panic, without the message on standard error.
        std::panic::resume_unwind(Box::new("the holder fails"))
    });
    ensure!(holder.await.is_err_and(|error| error.is_panic()), "the holder did not panic");
    holds(&granted(waiter).await?, &locks).await
}

async fn a_dropped_client_frees_its_locks(rig: Rig) -> Result<()> {
    let (locks, rival) = rig.pair().await?;
    let guard = take(&locks, NAME).await?;
    drop(locks);
    holds(&guard, &rival).await?;
    drop(guard);
    cycle(&rival, NAME).await.map(drop)
}

async fn an_acquire_whose_reply_is_lost_leaves_one_entry(rig: Rig) -> Result<()> {
    let rival = rig.client().await?;
    let (locks, tap) = rig.tapped(rig.lasting()).await?;

    tap.lose_reply(Action::Join);
    let guard = take(&locks, NAME).await?;
    ensure!(tap.has_caught(), "no reply was lost");
    holds(&guard, &rival).await?;
    until_waiters(&rival, 0).await?;

    // Once more, for an entry that was put in the queue.
    tap.lose_reply(Action::Join);
    let before = tap.counts().ops;
    let waiter = tokio::spawn(wait_for_name(locks.clone()));
    eventually("the client follows it up", || async { tap.counts().ops > before + 1 }).await?;
    guard.release().await?;
    granted(waiter).await?.release().await?;
    until_empty(&rival).await
}

async fn an_acquire_that_lands_after_its_clean_up_is_removed(rig: Rig) -> Result<()> {
    let rival = rig.client().await?;
    let (locks, tap) = rig.tapped(rig.sturdy()).await?;
    let bystander = take(&locks, "bystander").await?;
    tap.hold_back(Action::Join);
    cycle(&locks, NAME).await?;

    let replies = tap.deliver_late().await?;
    ensure!(matches!(replies[..], [Reply::Granted(_)]), "the late acquire got {replies:?}");
    cycle(&rival, NAME).await?;
    holds(&bystander, &rival).await
}

async fn a_release_that_is_lost_is_sent_again(rig: Rig) -> Result<()> {
    let rival = rig.client().await?;
    let (locks, tap) = rig.tapped(rig.lasting()).await?;
    tap.hold_back(Action::Release);
    cycle(&locks, NAME).await?;
    ensure!(tap.has_caught(), "no release was lost");
    Ok(rival.try_lock(NAME).await?.release().await?)
}

/// A back end may have its own path for a lone op, and for a name that no one waits for.
async fn a_release_of_another_grant_frees_nothing(rig: Rig) -> Result<()> {
    let ((holder, tap), rival) = (rig.tapped(rig.lasting()).await?, rig.client().await?);
    let guards = [take(&holder, NAME).await?, take(&holder, "other").await?];
    let release = |guard: &Guard| {
        Op::new(Action::Release, guard.token().name().clone(), fastrand::u128(..).into())
    };
    let ops = guards.each_ref().map(release);
    for ops in [&ops[..1], &ops[..]] {
        tap.lease()?.exchange(ops).await?;
        holds(&guards[0], &rival).await?;
    }
    Ok(())
}

async fn a_repeated_release_leaves_the_next_grant_alone(rig: Rig) -> Result<()> {
    let rival = rig.client().await?;
    let (locks, tap) = rig.tapped(rig.lasting()).await?;
    tap.lose_reply(Action::Release);
    cycle(&locks, NAME).await?;

    for next in [&locks, &rival] {
        let guard = take(next, NAME).await?;
        let waiter = enqueue(&rival).await?;
        tap.deliver_late().await?;
        holds(&guard, &rival).await?;
        ensure!(!waiter.is_finished(), "a repeated release let a waiter in");
        guard.release().await?;
        granted(waiter).await?.release().await?;
    }
    Ok(())
}

async fn replies_lost_on_the_network_leave_nothing(rig: Rig) -> Result<()> {
    let rival = rig.client().await?;
    let (locks, wire) = rig.wired(rig.sturdy()).await?;
    // Opens connections and prepares statements, so that the request itself comes next.
    cycle(&locks, NAME).await?;
    let lose_a_reply = async |before| {
        let lost = || async { wire.total(|traffic| traffic.lost_bytes) > before };
        eventually("a reply is lost", lost).await.map(|()| wire.heal())
    };

    wire.inflict(Proxy::lose_replies)?;
    let (guard, ()) = tokio::try_join!(take(&locks, NAME), lose_a_reply(0))?;
    holds(&guard, &rival).await?;
    until_waiters(&rival, 0).await?;

    let before = wire.total(|traffic| traffic.lost_bytes);
    wire.inflict(Proxy::lose_replies)?;
    drop(guard);
    lose_a_reply(before).await?;
    let guard = take(&locks, NAME).await?;
    until_renewed(&wire.tap, 1).await?;
    holds(&guard, &rival).await
}

async fn requests_held_on_the_network_leave_nothing(rig: Rig) -> Result<()> {
    let rival = rig.client().await?;
    let (locks, wire) = rig.wired(rig.sturdy()).await?;
    cycle(&locks, NAME).await?;

    wire.inflict(Proxy::hold_requests)?;
    let cancelled = tokio::spawn(wait_for_name(locks.clone()));
    let held = || async { wire.total(|traffic| traffic.held_bytes) > 0 };
    eventually("the request is held", held).await?;
    cancelled.abort();
    wire.inflict(Proxy::pass_others)?;
    wire.inflict(Proxy::cut)?;
    // This queues behind the clean-up, which has then overtaken the held request.
    drop(take(&locks, NAME).await?);
    until_empty(&rival).await?;

    wire.heal();
    until_renewed(&wire.tap, 1).await?;
    until_empty(&rival).await?;
    cycle(&rival, NAME).await.map(drop)
}
