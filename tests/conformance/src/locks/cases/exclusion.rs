//! One holder at a time, with rising tokens.

use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use lock_core::ErrorKind::Busy;

use super::steps::*;
use crate::locks::Rig;

cases!(Nothing: [
    a_held_lock_is_refused_until_released,
    tokens_rise_from_client_to_client,
    tasks_on_clones_of_one_client_take_turns,
    clients_take_turns,
    clients_racing_on_new_names_see_no_error,
    one_of_many_simultaneous_tries_wins,
]);

async fn a_held_lock_is_refused_until_released(rig: Rig) -> Result<()> {
    let (holder, rival) = rig.pair().await?;
    let guard = holder.try_lock(NAME).await?;
    let token = guard.token().clone();
    ensure!(token.name() == NAME && token.namespace() == holder.namespace(), "got {token:?}");
    holds(&guard, &rival).await?;
    fails(Busy, holder.try_lock(NAME).await)?;
    ensure!(rival.status(NAME).await?.waiters.is_empty(), "a refused try stayed in the queue");

    guard.release().await?;
    rose(token.number(), rival.try_lock(NAME).await?.token().number())
}

async fn tokens_rise_from_client_to_client(rig: Rig) -> Result<()> {
    let resource = Resource::default();
    for locks in rig.clients(3).await?.iter().cycle().take(12) {
        resource.work(locks, NAME, 1).await?;
    }
    resource.work(&rig.client().await?, NAME, 1).await
}

async fn tasks_on_clones_of_one_client_take_turns(rig: Rig) -> Result<()> {
    let (locks, resource) = (rig.client().await?, Arc::new(Resource::default()));
    let tasks = (0..50).map(|_| {
        let (locks, resource) = (locks.clone(), resource.clone());
        tokio::spawn(async move { resource.work(&locks, NAME, 2).await })
    });
    try_join_all(tasks).await?.into_iter().collect::<Result<()>>()?;
    until_empty(&locks).await
}

async fn clients_take_turns(rig: Rig) -> Result<()> {
    let (clients, resource) = (rig.clients(4).await?, Resource::default());
    let tasks = clients.iter().cycle().take(8).map(|locks| resource.work(locks, NAME, 8));
    try_join_all(tasks).await?;
    until_empty(&clients[0]).await
}

async fn clients_racing_on_new_names_see_no_error(rig: Rig) -> Result<()> {
    let mut clients = Vec::new();
    for _ in 0..4 {
        clients.extend(rig.clients(8).await?);
    }
    // First all on one name, then on neighbouring names, which share gaps in an index.
    for (round, spread) in [1, 8, 32].into_iter().enumerate() {
        let resources: Vec<_> =
            (0..spread).map(|n| (format!("new/{round}/{n}"), Resource::default())).collect();
        let racers = clients.iter().zip(resources.iter().cycle());
        try_join_all(racers.map(|(locks, (name, resource))| resource.work(locks, name, 1))).await?;
    }
    Ok(())
}

async fn one_of_many_simultaneous_tries_wins(rig: Rig) -> Result<()> {
    let clients = rig.clients(4).await?;
    for round in 0..10 {
        let name = format!("new/{round}");
        let tries = join_all(clients.iter().map(|locks| locks.try_lock(&name))).await;
        let (won, lost): (Vec<_>, Vec<_>) = tries.into_iter().partition(Result::is_ok);
        ensure!(won.len() == 1, "won: {won:?}; lost: {lost:?}");
        lost.into_iter().try_for_each(|outcome| fails(Busy, outcome))?;
    }
    Ok(())
}
