//! `demo-inventory race`

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fenced_tests::eventually;
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, Sandbox};
use fenced_tests::service;
use lock_core::Locks;
use nix::sys::signal::Signal;

use crate::rig::{self, BINARY, cases};

pub fn register(suite: &mut Suite) {
    let locks = Kind::ALL.into_iter().filter(|kind| *kind != Kind::Memory);
    let pairs = locks.map(|locks| (locks, Kind::Postgres)).chain([(Kind::MySql, Kind::MySql)]);
    for (locks, store) in pairs {
        let name = format!("race::{locks}_locks::{store}_store::gives_its_result");
        suite.case(name, &[locks.into(), store.into()], move || on_servers(locks, store));
    }
    cases!(suite, the_default_gives_its_result_and_leaves_nothing, an_interrupt_leaves_nothing);
    if cfg!(target_os = "linux") {
        cases!(suite, a_frozen_buyer_dies_with_a_killed_race);
    }
}

fn start(arguments: &[&str]) -> Result<Sandbox> {
    let sandbox = Sandbox::new("race")?;
    fs::create_dir(sandbox.path("tmp"))?;
    let mut command = service::command(BINARY)?;
    sandbox.spawn(command.arg("race").args(arguments).env("TMPDIR", sandbox.path("tmp")))?;
    Ok(sandbox)
}

async fn gives_its_result(race: &Sandbox) -> Result<()> {
    let succeeded = race.wait().await?.is_some_and(|status| status.success());
    let output = race.log().split_whitespace().collect::<Vec<_>>().join(" ");
    let table = "frozen on fenced rejected 1 correct \
        frozen on write-only accepted 2 OVERSOLD \
        frozen on off accepted 2 OVERSOLD \
        slow off off accepted 2 OVERSOLD \
        slow on off accepted 1 correct";
    ensure!(succeeded && output.contains(table), "{}", race.log());
    left_no_files(race)
}

fn left_no_files(race: &Sandbox) -> Result<()> {
    ensure!(fs::read_dir(race.path("tmp"))?.count() == 0, "temporary files remain");
    ensure!(!Path::new(&race.path("inventory.db")).exists(), "it used the working directory");
    Ok(())
}

async fn the_default_gives_its_result_and_leaves_nothing() -> Result<()> {
    gives_its_result(&start(&[])?).await
}

/// The URLs name a namespace that is in use, which the race must leave as it is.
async fn on_servers(locks: Kind, store: Kind) -> Result<()> {
    let namespace = format!("shop-{}", fastrand::u64(..));
    let store = rig::place(store).await?.param("namespace", &namespace);
    let locks = rig::place(locks).await?.param("namespace", &namespace).to_string();
    let shop = rig::start(&store, &["--locks", &locks]).await?;
    shop.client().create_item("item-0", 7).await?;

    gives_its_result(&start(&["--store", &store.to_string(), "--locks", &locks])?).await?;

    assert_eq!(shop.client().stock("item-0").await?, (7, 0));
    shop.client().order("item-0", 1).send().await?.expect(201)?;
    for table in ["inventory_items", "inventory_orders", "inventory_answers", "fenced_fences"] {
        let others =
            format!("SELECT CONCAT('', COUNT(*)) FROM {table} WHERE namespace LIKE 'race%'");
        assert_eq!(store.query_text(&others).await?, "0", "{table}");
    }
    Ok(())
}

/// Signals a race while buyer A is frozen, and waits for the race and that buyer to end.
async fn signalled(signal: Signal) -> Result<Sandbox> {
    let store = rig::place(Kind::Sqlite).await?;
    let race = start(&["--store", &store.to_string()])?;
    eventually("A is frozen", || async { race.log().contains("SIGSTOP") }).await?;
    let namespace = store.query_text("SELECT namespace FROM inventory_items").await?;
    let locks = Locks::builder().namespace(namespace).connect(store.to_string()).await?;
    let buyer = eventually("a buyer holds the item", || async {
        locks.list("item/").await.map(|mut held| Some(held.pop()?.holding?.holder.process))
    });
    let buyer = buyer.await?;
    locks.close().await;

    race.signal(signal)?;
    ensure!(!race.wait().await?.context("no status")?.success());
    eventually("the buyer ends", || async {
        // An orphan stays a zombie where nothing reaps it.
        let state = fs::read_to_string(format!("/proc/{buyer}/stat"));
        !state.is_ok_and(|state| !state.contains(") Z "))
    })
    .await?;
    if signal != Signal::SIGKILL {
        assert_eq!(store.query_text("SELECT '' || COUNT(*) FROM inventory_items").await?, "0");
    }
    Ok(race)
}

async fn an_interrupt_leaves_nothing() -> Result<()> {
    left_no_files(&signalled(Signal::SIGINT).await?)
}

async fn a_frozen_buyer_dies_with_a_killed_race() -> Result<()> {
    signalled(Signal::SIGKILL).await.map(drop)
}
