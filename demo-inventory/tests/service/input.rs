//! Bad input gets a 4xx that names the cause, and changes nothing.

use anyhow::{Result, ensure};
use fenced_tests::runner::Suite;
use reqwest::Method;
use serde_json::json;

use crate::rig::{self, cases};

pub fn register(suite: &mut Suite) {
    cases!(suite, bad_input_changes_nothing, ordinary_variations_are_accepted);
}

fn order_of(lines: &[(&str, &str)]) -> String {
    let line = |(sku, quantity): &(_, _)| format!(r#"{{"sku":"{sku}","quantity":{quantity}}}"#);
    format!(r#"{{"items":[{}]}}"#, lines.iter().map(line).collect::<Vec<_>>().join(","))
}

async fn bad_input_changes_nothing() -> Result<()> {
    let instance = rig::plain().await?;
    let client = instance.client();
    client.create_item("a", 500).await?;
    client.open_account("a", 500).await?;

    let order = |body: &str| client.post("/orders", &json!({})).body(body);
    let quantity = |quantity| order(&order_of(&[("a", quantity)]));
    let sku = |sku| order(&order_of(&[("a", "1"), (sku, "1")]));
    let (long, max) = ("x".repeat(201), "9007199254740991");
    let calls = [
        (order(r#"{"items":"#), 400, "malformed", "EOF"),
        (order(""), 400, "malformed", "EOF"),
        (order("").body(*b"{\"\xff\":1}"), 400, "malformed", "UTF-8"),
        (order("[[]]"), 422, "invalid", "JSON object"),
        (order(r#"{"items":[["a",1]]}"#), 422, "invalid", "JSON object"),
        (order(r#"{"itmes":[]}"#), 422, "invalid", "itmes"),
        (order(&order_of(&[])), 422, "invalid", "1 to 100 lines"),
        (order(&order_of(&[("a", "1"); 101])), 422, "invalid", "not 101"),
        (order(&order_of(&[("a", max); 2])), 422, "invalid", "total"),
        (order(&" ".repeat((1 << 20) + 1)), 413, "too-large", "1048576"),
        (quantity("0"), 422, "invalid", "items[0].quantity"),
        (quantity("-1"), 422, "invalid", "whole number"),
        (quantity("1.5"), 422, "invalid", "whole number"),
        (quantity("\"1\""), 422, "invalid", "whole number"),
        (quantity("9223372036854775808"), 422, "invalid", "whole number"),
        (quantity("1,\"quantity\":2"), 422, "invalid", "duplicate"),
        (sku("b"), 404, "unknown-item", "\"b\""),
        (sku(&long), 422, "invalid", "200 bytes"),
        (sku("a\\u0000"), 422, "invalid", "control"),
        (quantity("1").key(&long.repeat(2)), 422, "invalid", "Idempotency-Key"),
        (quantity("1").key("a").key("b"), 400, "malformed", "twice"),
        (quantity("1").header("Fault-Pause", "1s"), 403, "faults-not-allowed", "--allow-faults"),
        (client.transfer("a", "a", 1), 422, "invalid", "same account"),
        (client.post("/accounts/a/debits", &json!({ "amount": -5 })), 422, "invalid", "amount"),
        (
            client.post("/accounts/a/debits", &json!({ "amount": 5.0 })),
            422,
            "invalid",
            "minor units",
        ),
        (client.put("/items/b", &json!({ "stock": -1 })), 422, "invalid", "stock"),
        (client.put("/items/%FF", &json!({ "stock": 1 })), 400, "malformed", "UTF-8"),
        (client.get(&format!("/items/{long}")), 422, "invalid", "200 bytes"),
        (client.get("/items?limit=1001"), 422, "invalid", "limit"),
        (client.get("/orders?cursor=0-00"), 422, "invalid", "cursor"),
        (client.post("/orders/a/cancel", &json!({ "items": [] })), 422, "invalid", "items"),
        (client.get("/orders/none"), 404, "unknown-order", "none"),
        (client.get("/accounts/none/entries"), 404, "unknown-account", "none"),
        (client.get("/nowhere"), 404, "unknown-route", "/openapi.json"),
        (client.call(Method::DELETE, "/items/a"), 405, "wrong-method", "DELETE"),
    ];
    for (call, status, code, cause) in calls {
        let reply = call.send().await?;
        let detail = reply.problem(status, code)?;
        ensure!(detail.contains(cause), "{detail:?} does not name {cause:?}");
    }

    assert_eq!((client.stock("a").await?, client.balance("a").await?), ((500, 0), 500));
    assert_eq!((client.list("/items").await?.len(), client.list("/orders").await?.len()), (1, 0));
    Ok(())
}

async fn ordinary_variations_are_accepted() -> Result<()> {
    let instance = rig::plain().await?;
    let client = instance.client();
    client.create_item("a", 500).await?;
    let body = format!("\u{feff}\r\n{}\r\n", order_of(&[("a", "1.0"); 100]));
    for label in ["Application/JSON; charset=utf-8", "application/x-www-form-urlencoded"] {
        let call = client.call(Method::POST, "/orders").header("Content-Type", label);
        let order = call.body(&*body).send().await?.expect(201)?;
        assert_eq!(order["items"][0]["quantity"], 100);
    }
    Ok(())
}
