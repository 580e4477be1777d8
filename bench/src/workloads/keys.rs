//! One task's sales on Redis or etcd, with the guard and without. A sale writes two keys atomically.

use std::time::Duration;

use anyhow::{Result, ensure};
use etcd_client::{KvClient, Txn, TxnOp};
use fenced_store::redis::{self, aio::MultiplexedConnection};
use fenced_store::{Claim, EtcdDb, RedisDb, Store};
use fenced_tests::servers::Kind;
use lock_core::{Locks, Url};

use crate::load::{self, Sample, Worker};
use crate::peers::etcd;
use crate::report::Outcome;
use crate::rig::Rig;
use crate::rounds::{self, Pace, Side};

pub async fn against_unguarded(rig: &mut Rig, kind: Kind, pace: Pace) -> Result<Outcome> {
    let place = rig.place(kind).await?;
    // Each row has a namespace of its own, as every lock service in memory starts from token 1.
    let url = place.link.to_string();
    let namespace = url.parse::<Url>()?.namespace().cloned().unwrap_or_default();
    let guard =
        Locks::builder().namespace(&namespace).connect("memory://").await?.lock("a").await?;
    let (guarded, plain, peer) = if kind == Kind::Redis {
        let claim = Store::new(RedisDb::connect(url).await?).await?.claim(guard.token()).await?;
        (Way::GuardedRedis(claim), Way::Redis(connect(&place.address).await?), "MULTI")
    } else {
        let claim = Store::new(EtcdDb::connect(url).await?).await?.claim(guard.token()).await?;
        let plain = etcd::connect(&place.address).await?.kv_client();
        (Way::GuardedEtcd(claim), Way::Etcd(plain.into()), "plain txn")
    };
    let seller = |way, keys| vec![Seller { way, keys, sold: 0 }];
    let (ours, theirs) =
        (seller(guarded, ["stock/1", "sold/1"]), seller(plain, ["stock/2", "sold/2"]));
    Ok(Outcome::new(peer, "commits/s", rounds::duel(ours, theirs, pace).await?))
}

/// The same with the settings under which Redis keeps each commit through a power cut.
pub async fn on_flushing_redis(rig: &mut Rig, pace: Pace) -> Result<Outcome> {
    let mut admin = connect(&rig.place(Kind::Redis).await?.address).await?;
    let mut append = async |on| {
        let settings = ["SET", "appendfsync", "always", "appendonly", on];
        redis::cmd("CONFIG").arg(&settings).exec_async(&mut admin).await
    };
    append("yes").await?;
    let outcome = against_unguarded(rig, Kind::Redis, pace).await;
    append("no").await?;
    outcome
}

async fn connect(address: &str) -> Result<MultiplexedConnection> {
    Ok(redis::Client::open(format!("redis://{address}"))?
        .get_multiplexed_async_connection()
        .await?)
}

enum Way {
    GuardedRedis(Claim<RedisDb>),
    Redis(MultiplexedConnection),
    GuardedEtcd(Claim<EtcdDb>),
    Etcd(Box<KvClient>),
}

struct Seller {
    way: Way,
    /// Those of the stock and of the count of sales.
    keys: [&'static str; 2],
    sold: i64,
}

impl Worker for Seller {
    async fn step(&mut self) -> Result<bool> {
        self.sold += 1;
        let ([stock, sales], sold, left) = (self.keys, self.sold, i64::MAX - self.sold);
        match &mut self.way {
            Way::GuardedRedis(claim) => {
                let mut tx = claim.begin().await?;
                tx.set(stock, left)?;
                tx.set(sales, sold)?;
                tx.commit().await?;
            }
            Way::Redis(plain) => {
                redis::pipe().atomic().set(stock, left).set(sales, sold).exec_async(plain).await?;
            }
            Way::GuardedEtcd(claim) => {
                let mut tx = claim.begin().await?;
                tx.put(stock, left.to_string())?;
                tx.put(sales, sold.to_string())?;
                tx.commit().await?;
            }
            Way::Etcd(plain) => {
                let put = |key, value: i64| TxnOp::put(key, value.to_string(), None);
                plain.txn(Txn::new().and_then([put(stock, left), put(sales, sold)])).await?;
            }
        }
        Ok(true)
    }
}

impl Side for Vec<Seller> {
    async fn run(&mut self, length: Duration) -> Result<Sample> {
        let sample = load::drive(self, length).await?;
        for Seller { way, keys: [_, sales], sold } in self {
            let stored: Option<Vec<u8>> = match way {
                Way::GuardedRedis(claim) => claim.read().await?.get(*sales).await?,
                Way::Redis(plain) => redis::Cmd::get(*sales).query_async(plain).await?,
                Way::GuardedEtcd(claim) => claim.read().await?.get(*sales).await?,
                Way::Etcd(plain) => {
                    plain.get(*sales, None).await?.kvs().first().map(|it| it.value().to_vec())
                }
            };
            ensure!(
                stored == Some(sold.to_string().into()),
                "the store does not show {sold} sales"
            );
        }
        Ok(sample)
    }

    async fn close(self) {}
}
