//! Holders that outstay their grants, freeze or die.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_tests::eventually;
use fenced_tests::runner::Suite;
use fenced_tests::servers::Kind;
use fenced_tests::service::{Call, Instance, Reply};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::rig::{self, cases};

const ACCOUNTS: [&str; 5] = ["a", "b", "c", "d", "e"];
const OPENING_BALANCE: i64 = 1000;

pub fn register(suite: &mut Suite) {
    cases!(suite, on [Kind::Postgres] => transfers_conserve_money, unguarded_transfers_do_not);
    cases!(suite, on Kind::SQL =>
        two_hundred_orders_for_ten_sell_ten,
        unguarded_orders_oversell,
        acknowledged_orders_survive_kill_9,
    );
    cases!(suite, on [Kind::Postgres, Kind::MySql] => a_holder_frozen_in_its_transaction_is_evicted);
}

async fn short_grants(kind: Kind, guard: &str) -> Result<[Instance; 2]> {
    rig::pair(&rig::place(kind).await?, &["--max-hold=400ms", "--wait=1m", "--guard", guard]).await
}

/// Makes `count` calls, over both instances. The first reads before any other begins and writes
/// seconds later, and every hundredth outstays its grant too.
async fn crowd(
    instances: &[Instance; 2],
    count: usize,
    call: impl Fn(&Instance, usize) -> Call,
) -> Result<Vec<Reply>> {
    let send = |n: usize, pause| {
        let call = &call;
        rig::decided(format!("call-{n}"), move |attempt| {
            call(&instances[n % 2], n).pause(if attempt == 0 { pause } else { Duration::ZERO })
        })
    };
    let first = call(&instances[0], 0).key("call-0").pause(Duration::from_secs(5));
    let first = rig::paused(&instances[0], first).await?;
    let pause = |n| Duration::from_millis(if n % 100 == 0 { 800 } else { 0 });
    let rest = stream::iter(1..count).map(|n| send(n, pause(n))).buffer_unordered(300);
    let mut replies: Vec<_> = rest.try_collect().await?;
    first.await??;
    replies.push(send(0, Duration::ZERO).await?);
    let undecided = replies.iter().find(|reply| !matches!(reply.status, 201 | 409));
    ensure!(undecided.is_none(), "{undecided:?}");
    Ok(replies.into_iter().filter(|reply| reply.status == 201).collect())
}

async fn stale_writes([a, b]: &[Instance; 2]) -> Result<f64> {
    let name = "inventory_stale_writes_total";
    Ok(a.client().metric(name).await? + b.client().metric(name).await?)
}

/// Returns the instances, and how many of 200 orders for a stock of 10 were acknowledged.
async fn sale(kind: Kind, guard: &str) -> Result<([Instance; 2], usize)> {
    let instances = short_grants(kind, guard).await?;
    let client = instances[0].client();
    client.create_item("hot", 10).await?;
    let sold = crowd(&instances, 200, |instance, _| instance.client().order("hot", 1)).await?.len();
    assert_eq!(client.list("/orders").await?.len(), sold);
    assert_eq!(client.stock("hot").await?.1, i64::try_from(sold)?);
    Ok((instances, sold))
}

async fn two_hundred_orders_for_ten_sell_ten(kind: Kind) -> Result<()> {
    let (instances, sold) = sale(kind, "fenced").await?;
    assert_eq!((sold, instances[1].client().stock("hot").await?), (10, (0, 10)));
    ensure!(stale_writes(&instances).await? > 0.0, "no stale write was attempted");
    Ok(())
}

async fn unguarded_orders_oversell(kind: Kind) -> Result<()> {
    let (_, sold) = sale(kind, "off").await?;
    ensure!(sold > 10, "only {sold} were sold");
    Ok(())
}

/// Makes 2,000 random transfers. Returns the instances, and what is wrong with the books.
async fn bank(kind: Kind, guard: &str) -> Result<([Instance; 2], Vec<String>)> {
    let instances = short_grants(kind, guard).await?;
    let client = instances[0].client();
    for account in ACCOUNTS {
        client.open_account(account, OPENING_BALANCE).await?;
    }
    let transfer = |instance: &Instance, n: usize| {
        let mut random = fastrand::Rng::with_seed(n as u64);
        let (from, step) = (random.usize(..5), random.usize(1..5));
        instance.client().transfer(ACCOUNTS[from], ACCOUNTS[(from + step) % 5], random.i64(1..300))
    };
    let made = crowd(&instances, 2000, transfer).await?;
    ensure!(made.len() > 1000, "only {} transfers were made", made.len());

    let mut wrong = Vec::new();
    for account in ACCOUNTS {
        let entries = made.iter().flat_map(|reply| [0, 1].map(|side| &reply.json["entries"][side]));
        let mut acknowledged: Vec<_> =
            entries.filter(|entry| entry["account"] == account).collect();
        acknowledged.sort_by_key(|entry| (entry["sequence"].as_i64(), entry["id"].as_str()));
        let stored = client.list(&format!("/accounts/{account}/entries")).await?;
        ensure!(stored[1..].iter().eq(acknowledged), "{account}: other entries than acknowledged");
        wrong.extend(audit(&stored, client.balance(account).await?)?);
    }
    Ok((instances, wrong))
}

/// The first thing that is wrong with one account's ledger, if any.
fn audit(entries: &[Value], balance: i64) -> Result<Option<String>> {
    let (mut sum, mut latest) = (0, 0);
    for entry in entries {
        sum += entry["amount"].as_i64().context("no amount")?;
        let token: i64 = entry["token"].as_str().context("no token")?.parse()?;
        if sum < 0 || entry["balance"] != sum || token < latest {
            return Ok(Some(format!("{entry} follows token {latest}, and the sum is {sum}")));
        }
        latest = token;
    }
    Ok((sum != balance).then(|| format!("the balance is {balance}, and the sum {sum}")))
}

async fn transfers_conserve_money(kind: Kind) -> Result<()> {
    let (instances, wrong) = bank(kind, "fenced").await?;
    ensure!(wrong.is_empty(), "{wrong:#?}");
    ensure!(stale_writes(&instances).await? > 0.0, "no stale write was attempted");
    Ok(())
}

async fn unguarded_transfers_do_not(kind: Kind) -> Result<()> {
    ensure!(!bank(kind, "off").await?.1.is_empty(), "the audit found nothing");
    Ok(())
}

async fn acknowledged_orders_survive_kill_9(kind: Kind) -> Result<()> {
    let instance = rig::start(&rig::place(kind).await?, &["--ttl=3s"]).await?;
    let client = instance.client();
    client.create_item("a", 1_000_000).await?;
    let buyer = || async {
        let mut ids = Vec::new();
        while let Ok(reply) = client.order("a", 1).send().await {
            ids.extend(reply.json["id"].as_str().map(str::to_owned));
        }
        ids
    };
    let kill = async {
        let busy = || async { client.stock("a").await.map(|(_, sold)| sold >= 50) };
        eventually("orders flow", busy).await.and(instance.kill().await)
    };
    let (ids, killed) = tokio::join!(futures_util::future::join_all((0..8).map(|_| buyer())), kill);
    killed?;

    instance.restart().await?;
    // It comes after any commit that the dead process still had on its way.
    rig::decided("after".into(), |_| client.order("a", 1)).await?.expect(201)?;
    let orders = client.list("/orders").await?;
    let stored: BTreeSet<_> = orders.iter().filter_map(|order| order["id"].as_str()).collect();
    let acknowledged = ids.concat();
    ensure!(acknowledged.len() >= 42 && acknowledged.iter().all(|id| stored.contains(&**id)));
    let sold = i64::try_from(stored.len())?;
    assert_eq!(client.stock("a").await?, (1_000_000 - sold, sold));
    Ok(())
}

async fn a_holder_frozen_in_its_transaction_is_evicted(kind: Kind) -> Result<()> {
    let [a, b] = rig::pair(&rig::place(kind).await?, &["--ttl=3s", "--wait=30s"]).await?;
    a.client().create_item("last", 1).await?;
    let order = a.client().order("last", 1).pause_commit(Duration::from_secs(5));
    let frozen = rig::paused(&a, order).await?;
    a.freeze()?;

    // A's open transaction has the item's row, so this can succeed only by ending it. The limit is
    // the promised one: the TTL and 5 s.
    b.client().order("last", 1).timeout(Duration::from_secs(8)).send().await?.expect(201)?;
    a.thaw()?;
    frozen.await??.problem(409, "out-of-stock")?;
    assert_eq!(b.client().stock("last").await?, (0, 1));
    Ok(())
}
