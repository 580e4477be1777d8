//! Calls to one instance. A call that is cancelled or fails may still take effect.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

/// An HTTP client for one address. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    address: SocketAddr,
}

impl Client {
    /// A client whose calls give up after 90 s, unless a [`Call::timeout`] says otherwise.
    pub fn new(address: SocketAddr) -> Result<Self> {
        ensure!(address.ip().is_loopback(), "{address} is not on loopback");
        let http = crate::http_client().timeout(Duration::from_secs(90));
        // The service closes an idle connection after 10 s, and a call must not cross that.
        let http = http.pool_idle_timeout(Duration::from_secs(8)).build()?;
        Ok(Self { http, address })
    }

    /// Prepares any request.
    pub fn call(&self, method: Method, path: &str) -> Call {
        Call(self.http.request(method, format!("http://{}{path}", self.address)))
    }

    /// Prepares a GET.
    pub fn get(&self, path: &str) -> Call {
        self.call(Method::GET, path)
    }

    /// Prepares a PUT of JSON.
    pub fn put(&self, path: &str, body: &Value) -> Call {
        Call(self.call(Method::PUT, path).0.json(body))
    }

    /// Prepares a POST of JSON.
    pub fn post(&self, path: &str, body: &Value) -> Call {
        Call(self.call(Method::POST, path).0.json(body))
    }

    /// Prepares an order for one item.
    pub fn order(&self, sku: &str, quantity: i64) -> Call {
        self.post("/orders", &json!({ "items": [{ "sku": sku, "quantity": quantity }] }))
    }

    /// Prepares a transfer.
    pub fn transfer(&self, from: &str, to: &str, amount: i64) -> Call {
        self.post("/transfers", &json!({ "from": from, "to": to, "amount": amount }))
    }

    /// Creates an item, which must not exist.
    pub async fn create_item(&self, sku: &str, stock: i64) -> Result<()> {
        let call = self.put(&format!("/items/{sku}"), &json!({ "stock": stock }));
        call.send().await?.expect(201).map(drop)
    }

    /// Opens an account, which must not exist.
    pub async fn open_account(&self, id: &str, balance: i64) -> Result<()> {
        let call = self.put(&format!("/accounts/{id}"), &json!({ "balance": balance }));
        call.send().await?.expect(201).map(drop)
    }

    /// An item's stock, and how many are sold.
    pub async fn stock(&self, sku: &str) -> Result<(i64, i64)> {
        let item = self.get(&format!("/items/{sku}")).send().await?.expect(200)?;
        item["stock"].as_i64().zip(item["sold"].as_i64()).context("not an item")
    }

    /// An account's balance.
    pub async fn balance(&self, id: &str) -> Result<i64> {
        let account = self.get(&format!("/accounts/{id}")).send().await?.expect(200)?;
        account["balance"].as_i64().context("not an account")
    }

    /// Every page of a list, such as `/orders`.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        self.list_by(path, 1000).await
    }

    /// Like [`list`](Self::list), with pages of this size.
    pub async fn list_by(&self, path: &str, limit: usize) -> Result<Vec<Value>> {
        let (mut records, mut cursor) = (Vec::new(), String::new());
        loop {
            let call = self.get(&format!("{path}?limit={limit}{cursor}"));
            let mut page = call.send().await?.expect(200)?;
            records.append(page["data"].as_array_mut().context("not a page")?);
            match page["next"].as_str() {
                Some(next) => cursor = format!("&cursor={next}"),
                None => return Ok(records),
            }
        }
    }

    /// The sum, since the process started, of the series that begin with `prefix`, such as
    /// `inventory_stale_writes_total` or `fenced_commits_total{outcome="ok"}`.
    pub async fn metric(&self, prefix: &str) -> Result<f64> {
        let reply = self.get("/metrics").send().await?;
        reply.expect(200)?;
        let series = reply.text.lines().filter(|line| line.starts_with(prefix));
        series.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
    }
}

/// A request that is yet to be sent.
#[derive(Debug)]
#[must_use]
pub struct Call(RequestBuilder);

impl Call {
    /// Adds a header.
    pub fn header(self, name: &str, value: &str) -> Self {
        Self(self.0.header(name, value))
    }

    /// Sets the idempotency key.
    pub fn key(self, key: &str) -> Self {
        self.header("Idempotency-Key", key)
    }

    /// Asks for a pause between the read and the write.
    pub fn pause(self, length: Duration) -> Self {
        self.header("Fault-Pause", &format!("{}ms", length.as_millis()))
    }

    /// Asks for a pause inside the open write transaction.
    pub fn pause_commit(self, length: Duration) -> Self {
        self.header("Fault-Pause-Commit", &format!("{}ms", length.as_millis()))
    }

    /// Sets the body's bytes.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self(self.0.body(body.into()))
    }

    /// Gives up after this long.
    pub fn timeout(self, limit: Duration) -> Self {
        Self(self.0.timeout(limit))
    }

    /// Sends it. Any HTTP status is a reply; an error means that none came.
    pub async fn send(self) -> Result<Reply> {
        let response = self.0.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await?;
        Ok(Reply { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text })
    }
}

/// A response.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub text: String,
    /// The body, or null if it is not JSON.
    pub json: Value,
}

impl Reply {
    /// The JSON, or an error that quotes the reply if it has another status.
    pub fn expect(&self, status: u16) -> Result<Value> {
        ensure!(self.status == status, "expected {status}, got {}: {}", self.status, self.text);
        Ok(self.json.clone())
    }

    /// Checks that it is a problem document with this status and code, and returns its detail.
    pub fn problem(&self, status: u16, code: &str) -> Result<&str> {
        self.expect(status)?;
        let labelled = self
            .headers
            .get("content-type")
            .is_some_and(|label| label == "application/problem+json");
        let right = labelled && self.json["status"] == status && self.json["code"] == code;
        ensure!(right, "expected the problem {code:?}, got {:?} {}", self.headers, self.text);
        self.json["detail"].as_str().context("the problem has no detail")
    }
}
