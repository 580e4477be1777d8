//! What each route does, on each store.

use anyhow::{Context, Result};
use fenced_tests::runner::Suite;
use fenced_tests::servers::Kind;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::rig::{self, cases};

const MAX: i64 = (1 << 53) - 1;

pub fn register(suite: &mut Suite) {
    cases!(suite, on Kind::SQL =>
        orders_take_all_or_nothing_and_cancel_once,
        the_ledger_explains_each_balance,
        names_are_bytes_and_page_in_order,
        namespaces_share_nothing,
    );
}

fn column<'a>(records: &'a [Value], name: &str) -> Vec<&'a Value> {
    records.iter().map(|record| &record[name]).collect()
}

async fn orders_take_all_or_nothing_and_cancel_once(kind: Kind) -> Result<()> {
    let instance = rig::start(&rig::place(kind).await?, &[]).await?;
    let client = instance.client();
    client.create_item("a", 5).await?;
    client.create_item("b", 1).await?;
    client.put("/items/a", &json!({ "stock": 9 })).send().await?.problem(409, "exists")?;

    let line = |sku, quantity| json!({ "sku": sku, "quantity": quantity });
    let basket = json!({ "items": [line("b", 1), line("a", 2), line("b", 1)] });
    client.post("/orders", &basket).send().await?.problem(409, "out-of-stock")?;
    assert_eq!(client.stock("a").await?, (5, 0));
    let restock = client.post("/items/b/restocks", &json!({ "quantity": 1 })).send().await?;
    assert_eq!(restock.expect(201)?["stock"], 2);
    let order = client.post("/orders", &basket).send().await?.expect(201)?;
    assert_eq!((client.stock("a").await?, client.stock("b").await?), ((3, 2), (0, 2)));
    order["items"][0]["token"].as_str().context("no token")?.parse::<i64>()?;

    let path = format!("/orders/{}", order["id"].as_str().context("no id")?);
    assert_eq!(client.get(&path).send().await?.expect(200)?, order);
    let cancel = |_| client.post(&format!("{path}/cancel"), &json!({})).send();
    for reply in try_join_all((0..5).map(cancel)).await? {
        assert_eq!(reply.expect(200)?["status"], "cancelled");
    }
    assert_eq!((client.stock("a").await?, client.stock("b").await?), ((5, 0), (2, 0)));
    assert_eq!(column(&client.list("/orders").await?, "status"), ["cancelled"]);
    Ok(())
}

async fn the_ledger_explains_each_balance(kind: Kind) -> Result<()> {
    let instance = rig::start(&rig::place(kind).await?, &[]).await?;
    let client = instance.client();
    client.open_account("a", 10).await?;
    client.open_account("rich", MAX - 2).await?;
    let post = |path, amount: i64| client.post(path, &json!({ "amount": amount })).send();
    post("/accounts/a/debits", 11).await?.problem(409, "insufficient-funds")?;
    post("/accounts/a/debits", 10).await?.expect(201)?;
    post("/accounts/a/credits", 7).await?.expect(201)?;
    post("/accounts/rich/credits", 3).await?.problem(422, "overflow")?;
    client.transfer("a", "rich", 3).send().await?.problem(422, "overflow")?;
    client.transfer("a", "nobody", 1).send().await?.problem(404, "unknown-account")?;
    client.transfer("a", "rich", 2).send().await?.expect(201)?;

    assert_eq!((client.balance("a").await?, client.balance("rich").await?), (5, MAX));
    let entries = client.list_by("/accounts/a/entries", 3).await?;
    assert_eq!(column(&entries, "kind"), ["opening", "debit", "credit", "transfer"]);
    assert_eq!(column(&entries, "amount"), [10, -10, 7, -2]);
    assert_eq!(column(&entries, "balance"), [10, 0, 7, 5]);
    Ok(())
}

async fn names_are_bytes_and_page_in_order(kind: Kind) -> Result<()> {
    let instance = rig::start(&rig::place(kind).await?, &[]).await?;
    let client = instance.client();
    let long = "é".repeat(100);
    let mut skus = [
        "a",
        "A",
        "a ",
        "á",
        "a\u{301}",
        "😀",
        "😁",
        "1",
        "01",
        "null",
        "a/b",
        r#"'"\$1;?%"#,
        &long,
    ];
    for (stock, sku) in (1..).zip(skus) {
        let escaped: String = sku.bytes().map(|byte| format!("%{byte:02X}")).collect();
        client.create_item(&escaped, stock).await?;
        let key = format!("'\\ {stock}");
        let order = client.order(sku, 1).key(&key).send().await?.expect(201)?;
        assert_eq!(client.order(sku, 1).key(&key).send().await?.expect(201)?, order);
        assert_eq!(client.stock(&escaped).await?, (stock - 1, 1), "{sku}");
    }
    assert_eq!(client.list_by("/orders", 5).await?.len(), skus.len());
    skus.sort_unstable();
    assert_eq!(column(&client.list_by("/items", 2).await?, "sku"), skus);
    Ok(())
}

async fn namespaces_share_nothing(kind: Kind) -> Result<()> {
    let store = rig::place(kind).await?;
    let locks = format!("--locks={}", store.clone().param("namespace", "two"));
    let one = rig::start(&store.clone().param("namespace", "one"), &[]).await?;
    let two = rig::start(&store, &[&locks]).await?;
    for (instance, quantity) in [(&one, 1), (&two, 2)] {
        let client = instance.client();
        client.create_item("a", 5).await?;
        client.order("a", quantity).key("k").send().await?.expect(201)?;
        assert_eq!(client.stock("a").await?, (5 - quantity, quantity));
        assert_eq!(client.list("/orders").await?.len(), 1);
    }
    Ok(())
}
