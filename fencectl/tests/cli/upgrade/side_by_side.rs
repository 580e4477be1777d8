//! A rolling upgrade: released processes go on running while today's start.

use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_tests::eventually;
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, Link};
use fenced_tests::service::Instance;

use super::Build::{Released, Today};
use super::needs;
use crate::rig::{HOLD, Rig, place, shared_kinds};

pub fn register(suite: &mut Suite) {
    for kind in shared_kinds() {
        let name = format!("upgrade::locks_exclude_and_pass_between_the_builds::{kind}");
        suite.case(name, &needs(&[kind.into()]), move || locks_exclude_and_pass(kind));

        let store = if Kind::SQL.contains(&kind) { kind } else { Kind::Postgres };
        let name = format!("upgrade::both_builds_sell_and_nothing_is_oversold::{kind}");
        suite.case(name, &needs(&[kind.into(), store.into()]), move || both_sell(kind, store));
    }
}

async fn locks_exclude_and_pass(kind: Kind) -> Result<()> {
    let mut rig = Rig::with_locks(kind).await?;
    // Making the rig may have run today's program, so the released one starts in a new place.
    rig.locks = Some(place(kind).await?.to_string());
    let note = "echo $FENCED_TOKEN >>tokens";
    let old = Released.start(&rig, &format!("run job -- sh -c '{note}; {HOLD}'"))?;
    rig.read("started").await?;
    let old_waiter = Released.start(&rig, &format!("run job -- sh -c '{note}'"))?;
    eventually("the released waiter is queued", || async {
        let status = Released.start(&rig, "status job --json")?.expect(0).await?;
        anyhow::Ok(serde_json::from_str::<serde_json::Value>(&status)?["waiters"][0].is_object())
    })
    .await?;

    rig.run("--no-wait job", note)?.expect(75).await?;
    let new = rig.run("job", &format!("{note}; echo >new"))?;
    rig.until_waiters("job", 2).await?;
    ensure!(!rig.has("new"));
    rig.touch("finish")?;
    for process in [old, old_waiter, new] {
        process.expect(0).await?;
    }
    let tokens = rig.read("tokens").await?;
    let tokens = tokens.lines().map(str::parse).collect::<Result<Vec<lock_core::Token>, _>>()?;
    ensure!(tokens.len() == 3 && tokens.is_sorted_by(|a, b| a.number() < b.number()), "{tokens:?}");
    Ok(())
}

async fn both_sell(locks: Kind, store: Kind) -> Result<()> {
    let database = place(store).await?;
    let mut rig = Rig::on(&database)?;
    if locks != store {
        rig.locks = Rig::with_locks(locks).await?.locks;
    }
    let old = Released.serve(&rig).await?;
    old.client().create_item("book", 20).await?;
    old.client().order("book", 1).send().await?.expect(201)?;
    if store == Kind::Postgres {
        let protect = "protect inventory_items --lock-name 'item/{sku}'";
        Released.start(&rig, protect)?.expect(0).await?;
    }
    let new = Today.serve(&rig).await?;

    for instance in [&new, &old] {
        instance.client().order("book", 1).send().await?.expect(201)?;
    }
    let (by_old, by_new) = tokio::try_join!(sell_out(&old, "old"), sell_out(&new, "new"))?;
    assert_eq!((by_old + by_new, old.client().stock("book").await?), (17, (0, 20)));

    is_overtaken(&old, &new, "first", &database, store).await?;
    is_overtaken(&new, &old, "second", &database, store).await?;
    assert_eq!(new.client().list("/orders").await?.len(), 22);
    Ok(())
}

/// Orders until there is no stock, and returns how many were sold.
async fn sell_out(instance: &Instance, buyer: &str) -> Result<usize> {
    for sold in 0..20 {
        let reply = eventually("the order is decided", || async {
            let reply =
                instance.client().order("book", 1).key(&format!("{buyer}{sold}")).send().await?;
            anyhow::Ok((reply.status != 503).then_some(reply))
        });
        let reply = reply.await?;
        if reply.status != 201 {
            return reply.problem(409, "out-of-stock").map(|_| sold);
        }
    }
    anyhow::bail!("the stock never ran out")
}

/// Freezes one instance between its read of a last item and its write, until the other has sold it.
async fn is_overtaken(
    frozen: &Instance,
    other: &Instance,
    sku: &str,
    database: &Link,
    store: Kind,
) -> Result<()> {
    let client = frozen.client();
    other.client().create_item(sku, 1).await?;
    let order = tokio::spawn(client.order(sku, 1).pause(Duration::from_secs(5)).send());
    let paused =
        || async { anyhow::Ok(client.metric("inventory_fault_pauses_total").await? > 0.0) };
    eventually("the order has read the stock", paused).await?;
    // A process that is frozen in mid-renewal would keep a SQLite file locked.
    eventually("it is frozen outside any write", || async {
        frozen.thaw()?;
        frozen.freeze()?;
        if store == Kind::Sqlite {
            database.execute("BEGIN IMMEDIATE; COMMIT").await?;
        }
        anyhow::Ok(true)
    })
    .await?;

    other.client().order(sku, 1).send().await?.expect(201)?;
    frozen.thaw()?;
    order.await??.problem(409, "out-of-stock")?;
    ensure!(client.metric("inventory_stale_writes_total").await? > 0.0, "it never tried to write");
    assert_eq!(client.stock(sku).await?, (0, 1));
    Ok(())
}
