use std::net::SocketAddr;
use std::sync::Arc;

use axum::routing::get;
use axum::{Extension, Router};
use fenced_conformance::eventually;
use fenced_conformance::proxy::Proxy;
use fenced_store::layer::{FENCING_TOKEN, FenceLayer, Key, Problem, SignLayer, path_segment};
use fenced_store::{Claim, Fence, MemoryDb, Store, Token};
use http::{HeaderValue, Method, Request, StatusCode};
use lock_core::Namespace;
use tokio::sync::Barrier;
use tower::{Layer, ServiceExt};

use crate::serve;

fn key(byte: u8) -> Key {
    Key::new([byte; 32]).unwrap()
}

fn token_in(namespace: &str, name: &str, number: i64) -> Token {
    Token::new(namespace.parse().unwrap(), name.parse().unwrap(), number, (number as u128).into())
        .unwrap()
}

fn token(number: i64) -> Token {
    token_in("default", "a", number)
}

async fn read(mut claim: Claim<MemoryDb>) -> Result<String, Problem> {
    Ok(claim.begin().await?.get("stock").unwrap_or(0).to_string())
}

/// Stores the number that the holder worked out, as a plain storage service would.
async fn write(
    pause: Option<Extension<Arc<Barrier>>>,
    mut claim: Claim<MemoryDb>,
    stock: String,
) -> Result<(), Problem> {
    if let Some(pause) = pause {
        pause.wait().await;
        pause.wait().await;
    }
    let mut tx = claim.begin().await?;
    tx.set("stock", stock.parse().unwrap());
    Ok(tx.commit().await?)
}

/// A storage service with one item in stock, which accepts keys 1 and 2.
struct Resource {
    db: MemoryDb,
    store: Store<MemoryDb>,
    app: Router,
}

impl Resource {
    async fn new() -> Self {
        let db = MemoryDb::new();
        db.set("stock", 1);
        let store = Store::new(db.clone()).await.unwrap();
        let layer = FenceLayer::new(store.clone(), key(1), |request| path_segment(request, 1))
            .also_accept(key(2));
        Self {
            db,
            store,
            app: Router::new().route("/stock/{name}", get(read).put(write)).layer(layer),
        }
    }
}

async fn send(
    to: SocketAddr,
    method: Method,
    header: Option<HeaderValue>,
    body: &str,
) -> (StatusCode, String) {
    // A build that has the object stores gives reqwest TLS, for which it needs a provider.
    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let headers = header.map(|header| (FENCING_TOKEN, header)).into_iter().collect();
    let request = client
        .request(method, format!("http://{to}/stock/a"))
        .headers(headers)
        .body(body.to_owned());
    let response = request.send().await.unwrap();
    (response.status(), response.text().await.unwrap())
}

async fn reads(to: SocketAddr, holder: i64) -> (StatusCode, String) {
    send(to, Method::GET, Some(key(1).sign(&token(holder))), "").await
}

async fn writes(to: SocketAddr, holder: i64, stock: &str) -> StatusCode {
    send(to, Method::PUT, Some(key(1).sign(&token(holder))), stock).await.0
}

#[tokio::test]
async fn two_holders_that_both_read_make_one_sale_in_either_order() {
    for order in [[33, 34], [34, 33]] {
        let address = serve(Resource::new().await.app).await;
        for holder in [33, 34] {
            assert_eq!(reads(address, holder).await, (StatusCode::OK, "1".to_owned()));
        }
        for holder in order {
            let expected =
                if holder == 34 { StatusCode::OK } else { StatusCode::PRECONDITION_FAILED };
            assert_eq!(writes(address, holder, "0").await, expected);
        }
        assert_eq!(reads(address, 33).await.0, StatusCode::PRECONDITION_FAILED);
    }
}

#[tokio::test]
async fn a_write_delayed_in_the_network_past_its_successor_gets_412() {
    let resource = Resource::new().await;
    let address = serve(resource.app).await;
    let network = Proxy::start(address).await.unwrap();
    reads(address, 33).await;
    network.hold_requests();
    let delayed = tokio::spawn(writes(network.address(), 33, "0"));
    eventually("the write is in flight", || async { network.traffic().held_bytes > 0 })
        .await
        .unwrap();

    reads(address, 34).await;
    assert_eq!(writes(address, 34, "6").await, StatusCode::OK);
    network.heal();
    assert_eq!(delayed.await.unwrap(), StatusCode::PRECONDITION_FAILED);
    assert_eq!(resource.db.get("stock"), Some(6));
}

#[tokio::test]
async fn a_write_overtaken_after_the_layer_is_stopped_by_its_transaction() {
    let (resource, pause) = (Resource::new().await, Arc::new(Barrier::new(2)));
    let address = serve(resource.app.layer(Extension(pause.clone()))).await;
    reads(address, 33).await;
    let admitted = tokio::spawn(writes(address, 33, "0"));
    pause.wait().await;
    reads(address, 34).await;

    pause.wait().await;
    assert_eq!(admitted.await.unwrap(), StatusCode::PRECONDITION_FAILED);
    assert_eq!(resource.db.get("stock"), Some(1));
}

#[tokio::test]
async fn a_forged_misdirected_or_unclaimed_token_moves_no_fence() {
    let resource = Resource::new().await;
    let address = serve(resource.app).await;
    reads(address, 33).await;

    let huge = token(i64::MAX);
    let borrowed_signature = key(1)
        .sign(&token(33))
        .to_str()
        .unwrap()
        .replace(&token(33).to_string(), &huge.to_string());
    for header in [
        key(3).sign(&huge),
        borrowed_signature.parse().unwrap(),
        huge.to_string().parse().unwrap(),
        format!("{huge}:").parse().unwrap(),
        HeaderValue::from_bytes(b"\xff").unwrap(),
        key(1).sign(&token_in("default", "b", 99)),
        key(1).sign(&token_in("other", "a", 99)),
    ] {
        for method in [Method::GET, Method::PUT] {
            assert_eq!(
                send(address, method, Some(header.clone()), "0").await.0,
                StatusCode::FORBIDDEN
            );
        }
    }
    assert_eq!(send(address, Method::GET, None, "").await.0, StatusCode::PRECONDITION_REQUIRED);
    assert_eq!(writes(address, 34, "0").await, StatusCode::PRECONDITION_FAILED);

    let fence = |namespace: &str, name| {
        let (store, namespace) = (resource.store.clone(), Namespace::new(namespace).unwrap());
        async move { store.fence(&namespace, name).await.unwrap() }
    };
    assert_eq!(fence("default", "a").await, Fence::of(&token(33)));
    assert_eq!(fence("default", "b").await, Fence::default());
    assert_eq!(fence("other", "a").await, Fence::default());
    assert_eq!(resource.db.get("stock"), Some(1));
}

#[tokio::test]
async fn the_client_layer_signs_with_either_key_of_a_rotation() {
    let resource = Resource::new().await;
    for (key, expected) in
        [(key(1), StatusCode::OK), (key(2), StatusCode::OK), (key(3), StatusCode::FORBIDDEN)]
    {
        let client = SignLayer::new(key).layer(resource.app.clone());
        let request = Request::get("/stock/a").extension(token(33)).body(String::new()).unwrap();
        assert_eq!(client.oneshot(request).await.unwrap().status(), expected);
    }
}

#[test]
fn a_short_secret_is_refused() {
    assert!(Key::new("").is_err());
    assert!(Key::new([7; 31]).is_err());
}
