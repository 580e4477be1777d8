//! A read and then a write of one item in Postgres, by each way of holding its lock.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fenced_store::layer::{self, FENCING_TOKEN, FenceLayer, Key, LockLayer};
use fenced_store::{Claim, Fenced, Held, Store};
use fenced_tests::servers::Kind;
use http::request::Parts;
use http::{Request, Response};
use lock_core::Locks;
use sqlx::{PgConnection, PgPool, Postgres, query, query_scalar};
use tower::util::BoxService;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::load::{self, Sample, Worker};
use crate::peers::{Client, Lock, Recipe};
use crate::report::Outcome;
use crate::rig::Rig;
use crate::rounds::{self, Pace, Side};
use crate::workloads::guard;

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Run,
    /// The back end's peer, with no guard.
    PeerLock,
    LockLayer,
    Resume,
    FenceLayer,
}

pub async fn against(
    rig: &mut Rig,
    backend: Kind,
    [ours, theirs]: [Way; 2],
    tasks: usize,
    pace: Pace,
) -> Result<Outcome> {
    let peer = match theirs {
        Way::PeerLock => Recipe::peer(backend).name(),
        Way::Resume => "`resume` by hand",
        _ => "`run` by hand",
    };
    let ours = Shop::open(rig, backend, ours, tasks).await?;
    let theirs = Shop::open(rig, backend, theirs, tasks).await?;
    Ok(Outcome::new(peer, "calls/s", rounds::duel(ours, theirs, pace).await?))
}

struct Shop {
    fenced: Fenced<Postgres>,
    peer: Box<dyn Client>,
    pool: PgPool,
    sellers: Vec<Seller>,
}

impl Shop {
    async fn open(rig: &mut Rig, backend: Kind, way: Way, tasks: usize) -> Result<Self> {
        let (place, data) = (rig.place(backend).await?, rig.place(Kind::Postgres).await?.link);
        let items = format!(
            "CREATE TABLE items (id bigint PRIMARY KEY, sold bigint NOT NULL);
             INSERT INTO items SELECT generate_series(1, {tasks}), 0"
        );
        data.execute(&items).await?;
        let (pool, locks) = (guard::pool(&data).await?, Locks::connect(place.link.to_string()));
        let fenced = Fenced::new(locks.await?, Store::new(pool.clone()).await?);
        let peer = Recipe::peer(backend).connect(&place).await?;

        // Peers have no namespaces, and must not meet the history of an earlier row's names.
        let (prefix, mut sellers) = (fastrand::u32(..), Vec::new());
        for item in 1..=i64::try_from(tasks)? {
            let name = format!("{prefix:08x}-{item}");
            let handler = service_fn(move |request: Request<()>| async move {
                let mut claim = layer::take_claim(request.extensions()).context("no claim")?;
                sell(&mut claim, item).await.map(|()| Response::new(String::new()))
            });
            let names = |request: &Parts| layer::path_segment(request, 0);
            let request = Request::post(format!("/{name}"));
            let call = match way {
                Way::Run => Call::Run(fenced.clone(), name),
                Way::PeerLock => Call::Unguarded(peer.prepare(&name).await?, pool.clone()),
                Way::Resume => Call::Resume(fenced.store().clone(), fenced.lock(name).await?),
                Way::LockLayer => {
                    let service = LockLayer::new(fenced.clone(), names).layer(handler);
                    Call::Layer(service.boxed(), request.body(())?.into(), None)
                }
                Way::FenceLayer => {
                    let (key, held) = (Key::new([7; 32])?, fenced.lock(name).await?);
                    let request = request.header(FENCING_TOKEN, key.sign(&held.tokens()[0]));
                    let service = FenceLayer::new(fenced.store().clone(), key, names)
                        .namespace(fenced.locks().namespace().clone())
                        .layer(handler);
                    Call::Layer(service.boxed(), request.body(())?.into(), Some(held))
                }
            };
            sellers.push(Seller { call, item, sold: 0 });
        }
        Ok(Self { fenced, peer, pool, sellers })
    }
}

impl Side for Shop {
    async fn run(&mut self, length: Duration) -> Result<Sample> {
        let sample = load::drive(&mut self.sellers, length).await?;
        let stored = query_scalar("SELECT sum(sold)::bigint FROM items").fetch_one(&self.pool);
        let (stored, sold): (i64, i64) =
            (stored.await?, self.sellers.iter().map(|seller| seller.sold).sum());
        ensure!(stored == sold, "the store shows {stored} sales, not {sold}");
        Ok(sample)
    }

    async fn close(self) {
        tokio::join!(self.fenced.locks().close(), self.peer.close(), self.pool.close());
    }
}

type Handler = BoxService<Request<()>, Response<String>, anyhow::Error>;

enum Call {
    Run(Fenced<Postgres>, String),
    Unguarded(Box<dyn Lock>, PgPool),
    Resume(Store<Postgres>, Held<Postgres>),
    Layer(
        Handler,
        Box<Request<()>>,
        #[expect(dead_code, reason = "it keeps the request's lock")] Option<Held<Postgres>>,
    ),
}

struct Seller {
    call: Call,
    item: i64,
    sold: i64,
}

impl Worker for Seller {
    async fn step(&mut self) -> Result<bool> {
        let item = self.item;
        match &mut self.call {
            Call::Run(fenced, name) => {
                fenced.run(name.clone(), async move |claim| sell(claim, item).await).await?;
            }
            Call::Unguarded(lock, pool) => {
                lock.acquire().await?;
                let sold = read(&mut *pool.acquire().await?, item).await?;
                let mut tx = pool.begin().await?;
                write(&mut tx, item, sold + 1).await?;
                tx.commit().await?;
                lock.release().await?;
            }
            Call::Resume(store, held) => {
                let tokens = held.tokens();
                sell(&mut store.resume(tokens).await?, item).await?;
            }
            Call::Layer(service, request, _) => {
                let response = service.ready().await?.call(Request::clone(request)).await?;
                ensure!(response.status().is_success(), "the layer said {}", response.body());
            }
        }
        self.sold += 1;
        Ok(true)
    }
}

async fn sell(claim: &mut Claim<Postgres>, item: i64) -> Result<()> {
    let sold = read(&mut *claim.read().await?, item).await?;
    let mut tx = claim.begin().await?;
    write(&mut tx, item, sold + 1).await?;
    Ok(tx.commit().await?)
}

async fn read(connection: &mut PgConnection, item: i64) -> Result<i64> {
    let read = query_scalar("SELECT sold FROM items WHERE id = $1").bind(item);
    Ok(read.fetch_one(connection).await?)
}

async fn write(tx: &mut PgConnection, item: i64, sold: i64) -> Result<()> {
    query("UPDATE items SET sold = $2 WHERE id = $1").bind(item).bind(sold).execute(tx).await?;
    Ok(())
}
