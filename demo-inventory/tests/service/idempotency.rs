//! One key, one effect, one answer.

use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_tests::eventually;
use fenced_tests::proxy::Proxy;
use fenced_tests::runner::Suite;
use fenced_tests::servers::{self, Kind};
use futures_util::future::try_join_all;
use serde_json::json;

use crate::rig::{self, cases};

pub fn register(suite: &mut Suite) {
    cases!(suite, on Kind::SQL =>
        one_key_twenty_times_on_two_servers_sells_once,
        a_key_that_another_lock_commits_first_is_refused,
    );
    cases!(suite, on [Kind::Postgres, Kind::MySql] => a_lost_reply_at_commit_is_settled);
    cases!(suite, a_refusal_is_replayed_too);
}

async fn one_key_twenty_times_on_two_servers_sells_once(kind: Kind) -> Result<()> {
    let instances = rig::pair(&rig::place(kind).await?, &[]).await?;
    let client = instances[0].client();
    client.create_item("a", 5).await?;
    let order = |n: usize| instances[n % 2].client().order("a", 1).key("once").send();
    let mut replies = try_join_all((0..20).map(order)).await?;
    assert_eq!(client.stock("a").await?, (4, 1));

    client.order("a", 4).send().await?.expect(201)?;
    replies.push(order(1).await?);
    for reply in &replies {
        assert_eq!((reply.status, &reply.text), (201, &replies[0].text));
    }
    Ok(())
}

/// The first request has read that the key is free, and no lock keeps the second away from it.
async fn a_key_that_another_lock_commits_first_is_refused(kind: Kind) -> Result<()> {
    let instance = rig::start(&rig::place(kind).await?, &[]).await?;
    let client = instance.client();
    client.create_item("a", 5).await?;
    client.open_account("b", 5).await?;
    let order = client.order("a", 1).key("k").pause(Duration::from_secs(5));
    let order = rig::paused(&instance, order).await?;
    client
        .post("/accounts/b/debits", &json!({ "amount": 1 }))
        .key("k")
        .send()
        .await?
        .expect(201)?;

    order.await??.problem(422, "key-reused")?;
    assert_eq!((client.stock("a").await?, client.balance("b").await?), ((5, 0), 4));
    Ok(())
}

async fn a_refusal_is_replayed_too() -> Result<()> {
    let instance = rig::plain().await?;
    let client = instance.client();
    client.create_item("a", 0).await?;
    let first = client.order("a", 1).key("k").send().await?;
    first.problem(409, "out-of-stock")?;
    client.post("/items/a/restocks", &json!({ "quantity": 9 })).send().await?.expect(201)?;

    let relaid = r#" { "items": [{ "quantity": 1, "sku": "\u0061" }] }"#;
    let again = client.post("/orders", &json!({})).body(relaid).key("\"k\"").send().await?;
    assert_eq!((again.status, again.text), (409, first.text));
    client.order("a", 2).key("k").send().await?.problem(422, "key-reused")?;
    let cancel = client.post("/orders/none/cancel", &json!({})).key("k");
    cancel.send().await?.problem(422, "key-reused")?;
    client.order("a", 1).key("K").send().await?.expect(201)?;
    Ok(())
}

async fn a_lost_reply_at_commit_is_settled(kind: Kind) -> Result<()> {
    let store = rig::place(kind).await?;
    let proxy = Proxy::start(servers::shared(kind).await?.address()).await?;
    let locks = format!("--locks={store}");
    let instance = rig::start(&store.via([proxy.address()]), &[&locks]).await?;
    let client = instance.client();
    client.create_item("a", 5).await?;

    let order = client.order("a", 1).pause_commit(Duration::from_secs(5));
    let order = rig::paused(&instance, order).await?;
    proxy.lose_replies();
    eventually("a reply is lost", || async { proxy.traffic().lost_bytes > 0 }).await?;
    proxy.heal();

    let order = order.await??.expect(201)?;
    assert_eq!((client.list("/orders").await?, client.stock("a").await?), (vec![order], (4, 1)));
    // MySQL commits in two steps, and a reply lost at the first leaves no doubt.
    let in_doubt = client.metric(r#"fenced_commits_total{outcome="outcome_unknown"}"#).await?;
    ensure!(in_doubt > 0.0 || kind == Kind::MySql, "the outcome was never in doubt");
    Ok(())
}
