//! A storage service behind the fence layer. It has no lock client: holders elsewhere send it
//! their signed tokens.
//!
//! `cargo run --example storage_service`

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use fenced_store::layer::{FENCING_TOKEN, FenceLayer, Key, Problem, path_segment};
use fenced_store::{Claim, Guard, Locks, Store};
use reqwest::{Method, StatusCode};
use sqlx::{Sqlite, SqlitePool};
use tokio::net::TcpListener;

async fn read(Path(id): Path<String>, mut claim: Claim<Sqlite>) -> Result<String, Problem> {
    let text = sqlx::query_scalar("SELECT text FROM documents WHERE id = ?").bind(id);
    Ok(text.fetch_optional(&mut *claim.read().await?).await?.unwrap_or_default())
}

async fn write(
    Path(id): Path<String>,
    mut claim: Claim<Sqlite>,
    text: String,
) -> Result<(), Problem> {
    let mut tx = claim.begin().await?;
    sqlx::query("REPLACE INTO documents VALUES (?, ?)")
        .bind(id)
        .bind(text)
        .execute(&mut *tx)
        .await?;
    Ok(tx.commit().await?)
}

async fn service(pool: SqlitePool, key: Key) -> Result<Router> {
    sqlx::query("CREATE TABLE documents (id TEXT PRIMARY KEY, text TEXT)").execute(&pool).await?;
    let fence = FenceLayer::new(Store::new(pool).await?, key, |request| {
        path_segment(request, 1).map(|id| format!("document/{id}"))
    });
    Ok(Router::new().route("/documents/{id}", get(read).put(write)).route_layer(fence))
}

#[tokio::main]
async fn main() -> Result<()> {
    // In production, load this from your secret store on both sides.
    let key = Key::new("an example secret of at least 32 bytes")?;

    let directory = tempfile::tempdir()?;
    let pool =
        SqlitePool::connect(&format!("sqlite://{}/docs.db?mode=rwc", directory.path().display()))
            .await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/documents/plan", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, service(pool, key.clone()).await?).into_future());

    // A build that has the object stores gives reqwest TLS, for which it needs a provider.
    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = reqwest::Client::builder().no_proxy().build()?;
    let send = async |method: Method, guard: &Guard, body: &'static str| {
        let request =
            client.request(method.clone(), &url).header(FENCING_TOKEN, key.sign(guard.token()));
        let status = request.body(body).send().await?.status();
        println!("{method} with token {}: {status}", guard.token().number());
        anyhow::Ok(status)
    };

    let locks = Locks::connect("memory://").await?;
    let first = locks.lock("document/plan").await?;
    send(Method::GET, &first, "").await?;

    // The first holder stalls and loses its lock. The second one's read shuts it out.
    locks.admin().break_lock("document/plan").await?;
    let second = locks.lock("document/plan").await?;
    send(Method::GET, &second, "").await?;

    ensure!(send(Method::PUT, &first, "stale").await? == StatusCode::PRECONDITION_FAILED);
    ensure!(send(Method::PUT, &second, "fresh").await? == StatusCode::OK);
    Ok(())
}

#[test]
fn runs() -> Result<()> {
    main()
}
