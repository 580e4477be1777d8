use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::routing::post;
use axum::{Extension, Router};
use fenced_conformance::eventually;
use fenced_store::layer::{LockLayer, Problem, path_segment, take_claim};
use fenced_store::{Claim, Fenced, MemoryDb};
use futures_util::future::join_all;
use http::{Request, Response, StatusCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Barrier;
use tower::{Layer, ServiceExt, service_fn};

use crate::{World, serve};

fn layer(fenced: Fenced<MemoryDb>) -> LockLayer<MemoryDb> {
    LockLayer::new(fenced, |request| path_segment(request, 1))
}

/// Reads, meets the test twice if it has a barrier, and writes.
async fn add(
    pause: Option<Extension<Arc<Barrier>>>,
    mut claim: Claim<MemoryDb>,
) -> Result<(), Problem> {
    let total = claim.begin().await?.get("total").unwrap_or(0);
    tokio::task::yield_now().await;
    if let Some(pause) = pause {
        pause.wait().await;
        pause.wait().await;
    }
    let mut tx = claim.begin().await?;
    tx.set("total", total + 1);
    Ok(tx.commit().await?)
}

fn app(fenced: Fenced<MemoryDb>) -> Router {
    Router::new().route("/add/{name}", post(add)).route("/unlocked", post(add)).layer(layer(fenced))
}

async fn call(app: Router, path: &str) -> axum::response::Response {
    app.oneshot(Request::post(path).body(String::new()).unwrap()).await.unwrap()
}

#[tokio::test]
async fn requests_for_one_name_take_turns_however_it_is_spelt() {
    let world = World::default();
    let apps = [app(world.process().await), app(world.process().await)];
    let calls = (0..30)
        .map(|index| call(apps[index % 2].clone(), ["/add/a", "/add/%61", "/add/a"][index % 3]));

    assert!(join_all(calls).await.iter().all(|response| response.status() == StatusCode::OK));
    assert_eq!(world.db.get("total"), Some(30));
}

#[tokio::test]
async fn a_client_that_disconnects_does_not_cut_the_handler_short() {
    let (world, pause) = (World::default(), Arc::new(Barrier::new(2)));
    let fenced = world.process().await;
    let address = serve(app(fenced.clone()).layer(Extension(pause.clone()))).await;

    let mut client = tokio::net::TcpStream::connect(address).await.unwrap();
    client.write_all(b"POST /add/a HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
    pause.wait().await;
    client.shutdown().await.unwrap();
    let answered = client.read_to_end(&mut Vec::new()).await.unwrap();
    assert_eq!(answered, 0, "the server has dropped the request");
    assert!(fenced.locks().try_lock("a").await.is_err(), "the handler keeps its lock");

    pause.wait().await;
    eventually("the write lands", || async { world.db.get("total") == Some(1) }).await.unwrap();
    eventually("the lock is released", || async { fenced.locks().try_lock("a").await.is_ok() })
        .await
        .unwrap();
}

#[tokio::test]
async fn a_handler_that_was_overtaken_writes_nothing_and_answers_503() {
    let (world, pause) = (World::default(), Arc::new(Barrier::new(2)));
    let paused = app(world.process().await).layer(Extension(pause.clone()));
    let overtaken = tokio::spawn(call(paused, "/add/a"));
    pause.wait().await;
    world.service.expire("a");
    assert_eq!(call(app(world.process().await), "/add/a").await.status(), StatusCode::OK);

    pause.wait().await;
    assert_eq!(overtaken.await.unwrap().status(), StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(world.db.get("total"), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_busy_lock_a_bad_name_and_a_missing_claim_never_reach_the_handler() {
    let world = World::default();
    let fenced = world.process().await;
    let _held = fenced.locks().lock("a").await.unwrap();

    let busy = tokio::time::timeout(Duration::from_secs(11), call(app(fenced.clone()), "/add/a"))
        .await
        .unwrap();
    assert_eq!(busy.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert!(busy.headers().contains_key("retry-after"));
    assert_eq!(call(app(fenced.clone()), "/add/%00").await.status(), StatusCode::BAD_REQUEST);
    assert_eq!(call(app(fenced), "/unlocked").await.status(), StatusCode::INTERNAL_SERVER_ERROR);
    assert_eq!(world.db.get("total"), None);
}

#[tokio::test]
async fn a_handler_that_is_stale_after_a_commit_invites_no_retry() {
    let fenced = World::default().process().await;
    let rival = fenced.clone();
    let twice = async move |mut claim: Claim<MemoryDb>| {
        claim.begin().await?.commit().await?;
        rival.break_lock("a").await?;
        Ok::<_, Problem>(claim.begin().await?.commit().await?)
    };
    let app = Router::new().route("/add/{name}", post(twice)).layer(layer(fenced));

    assert_eq!(call(app, "/add/a").await.status(), StatusCode::INTERNAL_SERVER_ERROR);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_hangs_gives_the_lock_up() {
    let fenced = World::default().process().await;
    let hanging = app(fenced.clone()).layer(Extension(Arc::new(Barrier::new(2))));
    let answer = tokio::time::timeout(Duration::from_secs(61), call(hanging, "/add/a")).await;

    assert_eq!(answer.unwrap().status(), StatusCode::INTERNAL_SERVER_ERROR);
    assert!(fenced.locks().try_lock("a").await.is_ok());
}

#[tokio::test]
async fn a_plain_tower_service_gets_the_claim_and_a_panic_frees_the_lock() {
    let service = layer(World::default().process().await).layer(service_fn(
        async |request: Request<bool>| {
            assert!(!request.body(), "asked to panic");
            let claim = take_claim::<MemoryDb>(request.extensions()).unwrap();
            Ok::<_, Infallible>(Response::new(claim.tokens()[0].name().to_string()))
        },
    ));
    let call = |panic| service.clone().oneshot(Request::post("/add/a").body(panic).unwrap());

    assert_eq!(call(true).await.unwrap().status(), StatusCode::INTERNAL_SERVER_ERROR);
    assert_eq!(call(false).await.unwrap().body(), "a");
}
