//! demo-inventory under load: its processes, its buyers, and the audit of its books.

mod buyer;
mod executors;
mod instance;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use demo_inventory::Config;
use demo_inventory::model::item_lock;
use demo_inventory::tables::Tables;
use fenced_store::Store;
use fenced_tests::servers::Kind;
use futures_util::future::try_join_all;
use lock_core::{Locks, Name, Url};
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgPool, query, query_as, raw_sql};

use self::buyer::Buyer;
pub use self::executors::Way;
use self::instance::Instance;
pub use self::instance::{Settings, serve};
use crate::load::{self, Sample};
use crate::rig::Rig;
use crate::rounds::Side;

/// Of each item. No run sells out.
const STOCK: i64 = 1_000_000_000;

/// A pool like the service's own: as large, and with no ping before a connection is handed out.
pub async fn pool(url: &Url) -> Result<PgPool> {
    let size = Config::new(url.clone()).connections;
    let options = PgPoolOptions::new().max_connections(size).test_before_acquire(false);
    Ok(fenced_store::sql::connect(url, options).await?)
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub way: Way,
    pub items: u32,
    pub stored_orders: u32,
    pub instances: usize,
    /// Over all the instances.
    pub connections: usize,
}

impl Layout {
    pub const HOT: Self =
        Self { way: Way::Fenced, items: 1, stored_orders: 0, instances: 1, connections: 64 };
}

/// The service on a Postgres database of its own, with its locks in etcd.
pub struct Shop {
    layout: Layout,
    pool: PgPool,
    instances: Vec<Instance>,
    buyers: Vec<Buyer>,
    overloaded: bool,
}

impl Shop {
    pub async fn open(rig: &mut Rig, layout: Layout) -> Result<Self> {
        let settings = Settings {
            way: layout.way,
            store: rig.place(Kind::Postgres).await?.link.to_string(),
            locks: rig.place(Kind::Etcd).await?.link.to_string(),
        };
        let pool = pool(&settings.store.parse()?).await?;
        let locks = Locks::connect(settings.locks.as_str()).await?;
        let stocked = stock(&pool, &locks, layout).await;
        locks.close().await;
        stocked.context("cannot stock the shop")?;

        let mut instances = Vec::new();
        for _ in 0..layout.instances {
            instances.push(Instance::start(&settings).await?);
        }
        let mut shop = Self { layout, pool, instances, buyers: Vec::new(), overloaded: false };
        shop.connect(layout.connections).await?;
        Ok(shop)
    }

    /// Raises the number of connections to more than the service has room for. From now on an
    /// answer of 503 does not fail the run.
    pub async fn overload(&mut self, connections: usize) -> Result<()> {
        self.overloaded = true;
        self.connect(connections).await
    }

    /// The id of the first instance's process.
    pub fn process(&self) -> u32 {
        self.instances[0].process
    }

    /// Each instance's part of the orders so far.
    pub fn shares(&self) -> Vec<f64> {
        let share = |instance: &Instance| {
            let own = self.buyers.iter().filter(|buyer| buyer.address == instance.address);
            own.map(|buyer| buyer.accepted).sum::<i64>() as f64 / self.accepted() as f64
        };
        self.instances.iter().map(share).collect()
    }

    /// How many requests have got 503.
    pub fn turned_away(&self) -> i64 {
        self.buyers.iter().map(|buyer| buyer.turned_away).sum()
    }

    fn accepted(&self) -> i64 {
        self.buyers.iter().map(|buyer| buyer.accepted).sum()
    }

    async fn connect(&mut self, connections: usize) -> Result<()> {
        for instance in self.instances.iter().cycle().take(connections - self.buyers.len()) {
            self.buyers.push(Buyer::connect(instance.address, self.layout.items).await?);
        }
        Ok(())
    }

    /// Every 201 is one stored order and one item less, and nothing else is.
    async fn audit(&self) -> Result<()> {
        let refused = self.turned_away();
        ensure!(self.overloaded || refused == 0, "{refused} requests got 503");
        let books = query_as(include_str!("audit.sql")).bind(STOCK).fetch_one(&self.pool);
        let (gone, sold, stored): (i64, i64, i64) = books.await?;
        let (accepted, stored) = (self.accepted(), stored - i64::from(self.layout.stored_orders));
        ensure!(
            [gone, sold, stored] == [accepted; 3],
            "{accepted} orders were accepted, but {stored} are stored, {sold} items are sold, \
             and the stock fell by {gone}"
        );
        Ok(())
    }
}

impl Side for Shop {
    async fn run(&mut self, length: Duration) -> Result<Sample> {
        let sample = load::drive(&mut self.buyers, length).await?;
        self.audit().await?;
        Ok(sample)
    }

    async fn close(self) {
        for instance in self.instances {
            instance.stop().await;
        }
        self.pool.close().await;
    }
}

/// Leaves the database as if the items and the earlier orders had come through the service.
async fn stock(pool: &PgPool, locks: &Locks, layout: Layout) -> Result<()> {
    Tables::open(pool.clone(), locks.namespace().clone()).await?;
    let namespace: &str = locks.namespace();
    let seed = query(include_str!("seed.sql")).bind(namespace).bind(i64::from(layout.items));
    seed.bind(STOCK).bind(i64::from(layout.stored_orders)).execute(pool).await?;

    if layout.way == Way::Fenced {
        // Creating an item claims it, so its fence exists before its first order.
        let store = Store::new(pool.clone()).await?;
        let names = (0..layout.items).map(|sku| Ok(item_lock(&sku.to_string().parse()?)));
        for names in names.collect::<Result<Vec<_>>>()?.chunks(Name::MAX_PER_CALL) {
            let held = try_join_all(names.iter().map(|name| locks.lock(name))).await?;
            let tokens: Vec<_> = held.iter().map(|guard| guard.token().clone()).collect();
            drop(store.claim(tokens).await?);
        }
    }
    if layout.stored_orders > 0 {
        // Postgres would otherwise do both by itself, during the measurement.
        raw_sql("VACUUM ANALYZE inventory_orders, inventory_answers").execute(pool).await?;
        raw_sql("CHECKPOINT").execute(pool).await?;
    }
    Ok(())
}
