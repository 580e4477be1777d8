//! Who is let in.

use anyhow::{Result, ensure};
use fenced_tests::runner::Suite;
use fenced_tests::service::Instance;
use reqwest::Method;

use crate::rig::{self, BINARY, cases};

pub fn register(suite: &mut Suite) {
    cases!(suite, another_origins_page_cannot_drive_it, the_api_key_guards_all_but_the_probes);
}

async fn another_origins_page_cannot_drive_it() -> Result<()> {
    let instance = rig::plain().await?;
    let (client, own) = (instance.client(), format!("http://{}", instance.address()));
    client.create_item("a", 5).await?;
    let order = || client.order("a", 1);

    for (name, value) in [
        ("Origin", "https://shop.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
        ("Sec-Fetch-Site", "cross-site"),
        ("Sec-Fetch-Site", "same-site"),
    ] {
        order().header(name, value).send().await?.problem(403, "cross-origin")?;
    }
    for host in ["shop.example", "localhost.shop.example", "127.0.0.1.shop.example"] {
        let rebound = order().header("Host", host).header("Origin", &format!("http://{host}"));
        rebound.send().await?.problem(403, "foreign-host")?;
    }
    let form = client.call(Method::POST, "/orders").header("Content-Type", "text/plain");
    form.body(r#"{"items":[{"sku":"a","quantity":1}]}"#).send().await?.problem(415, "not-json")?;
    assert_eq!(client.stock("a").await?, (5, 0));

    order()
        .header("Origin", &own)
        .header("Sec-Fetch-Site", "same-origin")
        .send()
        .await?
        .expect(201)?;
    for host in ["LOCALHOST:80", "[::1]:80"] {
        order().header("Host", host).send().await?.expect(201)?;
    }
    let link = client.get("/").header("Sec-Fetch-Site", "cross-site");
    link.header("Sec-Fetch-Dest", "document").send().await?.expect(200).map(drop)
}

async fn the_api_key_guards_all_but_the_probes() -> Result<()> {
    let instance = Instance::start(BINARY, ["--api-key=sesame"]).await?;
    let client = instance.client();
    for path in ["/items", "/metrics"] {
        let with = |credentials| client.get(path).header("Authorization", credentials);
        for call in [client.get(path), with("Bearer sesam"), with("Basic sesame")] {
            call.send().await?.problem(401, "unauthorized")?;
        }
        with("bearer sesame").header("Host", "shop.example").send().await?.expect(200)?;
    }
    for path in ["/healthz", "/readyz", "/openapi.json"] {
        client.get(path).send().await?.expect(200)?;
    }
    ensure!(!instance.log().contains("sesame"));
    Ok(())
}
