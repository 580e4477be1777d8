//! Leaders, their terms, and those who watch.

use anyhow::{Context, Result, ensure};
use fenced_store::{Fenced, MemoryDb, Store};
use lock_core::ErrorKind::{Busy, Stale};
use lock_core::{Changes, Leader};
use tokio::sync::mpsc;

use super::steps::*;
use crate::locks::Rig;

cases!(Nothing: [
    a_frozen_leader_is_rejected_and_an_observer_sees_both_terms,
    candidates_lead_in_turn_with_their_own_values,
    a_leader_is_never_seen_without_its_value,
    the_lead_loop_stops_its_work_on_loss_and_stands_again,
]);

/// The next term, after any spell without a leader.
async fn next_leader(changes: &mut Changes<Option<Leader>>) -> Result<Leader> {
    loop {
        let change = soon("the observer sees a change", changes.next()).await?;
        if let Some(leader) = change.context("the stream ended")?? {
            return Ok(leader);
        }
    }
}

async fn a_frozen_leader_is_rejected_and_an_observer_sees_both_terms(rig: Rig) -> Result<()> {
    let (process, store) = (rig.process().await?, Store::new(MemoryDb::new()).await?);
    let (watcher, tap) = rig.tapped(rig.lasting().lazy(true)).await?;
    let mut changes = watcher.election(NAME).observe();
    ensure!(soon("it looks", changes.next()).await?.transpose()? == Some(None));

    let old = Fenced::new(process.locks.clone(), store.clone()).election(NAME);
    let mut old = process.spawn(|_| async move { old.campaign("old").await }).await??;
    let first = next_leader(&mut changes).await?;
    ensure!((first.term, &*first.value) == (old.tokens()[0].number(), "old"), "{first:?}");

    let _frozen = process.freeze().await?;
    let election = Fenced::new(rig.client().await?, store).election(NAME);
    let mut new = soon("the successor leads", election.campaign("new")).await??;
    let second = next_leader(&mut changes).await?;
    ensure!((second.term, &*second.value) == (new.tokens()[0].number(), "new"), "{second:?}");
    rose(first.term, second.term)?;
    fails(Stale, old.begin().await)?;
    new.begin().await?.commit().await?;

    new.release().await?;
    ensure!(soon("it sees no leader", changes.next()).await?.transpose()? == Some(None));
    ensure!(tap.counts().leases == 0, "the observer took a lease");
    Ok(())
}

async fn candidates_lead_in_turn_with_their_own_values(rig: Rig) -> Result<()> {
    let (locks, rival) = rig.pair().await?;
    let (election, seen) = (locks.election(NAME), rival.election(NAME));
    ensure!(seen.leader().await?.is_none());
    let mut term = election.campaign("10.0.0.7:8080").await?;
    fails(Busy, seen.campaign_timeout("late", std::time::Duration::ZERO).await)?;

    let values = ["", "it's \"$1\"\n🔒", "withdrawn"];
    let mut candidates = Vec::new();
    for (value, election) in values.into_iter().zip([&seen, &election, &seen].map(Clone::clone)) {
        candidates.push(tokio::spawn(async move { election.campaign(value).await }));
        until_waiters(&rival, candidates.len()).await?;
    }
    candidates.pop().context("no candidate")?.abort();
    for (candidate, value) in candidates.into_iter().zip(values) {
        let earlier = term.token().number();
        term.release().await?;
        term = granted(candidate).await?;
        let leader = seen.leader().await?.context("no leader")?;
        ensure!((leader.term, &*leader.value) == (term.token().number(), value), "{leader:?}");
        rose(earlier, leader.term)?;
    }
    drop(term);
    until_empty(&rival).await
}

async fn a_leader_is_never_seen_without_its_value(rig: Rig) -> Result<()> {
    let (locks, rival) = rig.pair().await?;
    let (election, seen) = (locks.election(NAME), rival.election(NAME));
    for _ in 0..30 {
        let term = election.campaign("me").await?;
        let watch = async {
            while let Some(leader) = seen.leader().await? {
                ensure!(leader.value == "me", "{leader:?}");
            }
            Ok(())
        };
        let (released, watched) = tokio::join!(term.release(), soon("it has resigned", watch));
        released.map(|()| watched)???;
    }
    Ok(())
}

async fn the_lead_loop_stops_its_work_on_loss_and_stands_again(rig: Rig) -> Result<()> {
    let (locks, rival) = (rig.connect(rig.sturdy()).await?, rig.client().await?);
    let (began, mut terms) = mpsc::unbounded_channel();
    let leading = tokio::spawn(async move {
        let work = async move |term: &lock_core::Guard| {
            let (finish, mut finished) = mpsc::channel::<()>(1);
            drop(began.send((term.token().number(), finish)));
            finished.recv().await;
            term.token().number()
        };
        locks.election(NAME).lead("me", work).await
    });
    let (first, work) = soon("it leads", terms.recv()).await?.context("it ended")?;
    rival.admin().break_lock(NAME).await?;
    soon("its work is dropped", work.closed()).await?;

    let (second, work) = soon("it leads again", terms.recv()).await?.context("it ended")?;
    rose(first, second)?;
    drop(work);
    ensure!(soon("it resigns", leading).await??? == second);
    until_empty(&rival).await
}
