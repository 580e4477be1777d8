//! The procedures of `docs/operations.md`, under a `demo-inventory` that is selling.

use std::cell::Cell;

use anyhow::{Result, ensure};
use fenced_tests::eventually;
use fenced_tests::runner::Suite;
use fenced_tests::servers::{self, Group, Kind, Server};
use fenced_tests::service::Instance;

use crate::rig::{Rig, cases, demo_inventory, mentions, place};

const STOCK: i64 = 1_000_000;

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        &[Kind::Etcd.into(), Kind::Postgres.into()],
        recover_restores_sales_after_etcd_is_wiped,
        recover_restores_sales_after_etcd_is_restored,
        an_etcd_failover_needs_no_recovery,
    );
    cases!(
        suite,
        &[Kind::Redis.into(), Kind::Etcd.into(), Kind::Postgres.into()],
        recover_completes_a_move_from_redis_to_etcd,
    );
    cases!(suite, &[Kind::Postgres.into()], a_rollout_ends_with_unfenced_instances_shut_out);
}

/// One item in Postgres, and a count of the sales that buyers were told of.
struct Shop {
    rig: Rig,
    sold: Cell<i64>,
}

impl Shop {
    async fn open(locks: Option<String>) -> Result<(Self, Instance)> {
        let database = place(Kind::Postgres).await?;
        let mut shop = Self { rig: Rig::on(&database)?, sold: Cell::new(0) };
        shop.rig.locks = locks.or(shop.rig.locks);
        let service = shop.serve(&[]).await?;
        service.client().create_item("book", STOCK).await?;
        Ok((shop, service))
    }

    async fn serve(&self, options: &[&str]) -> Result<Instance> {
        let [locks, store] =
            [&self.rig.locks, &self.rig.store].map(|url| url.as_deref().unwrap_or(""));
        let urls = ["--ttl", "5s", "--locks", locks, "--store", store];
        Instance::start(demo_inventory()?, [&urls, options].concat()).await
    }

    /// Tries the next sale, which keeps its idempotency key until it succeeds. Returns the error
    /// document if it does not.
    async fn try_to_sell(&self, service: &Instance) -> Result<Option<String>> {
        let order = service.client().order("book", 1).key(&format!("sale-{}", self.sold.get()));
        let reply = order.send().await?;
        self.sold.set(self.sold.get() + i64::from(reply.status == 201));
        Ok((reply.status != 201).then_some(reply.text))
    }

    async fn sell(&self, service: &Instance, count: usize) -> Result<()> {
        for _ in 0..count {
            eventually("a sale", || async {
                self.try_to_sell(service).await?.map_or(Ok(true), |why| Err(anyhow::anyhow!(why)))
            })
            .await?;
        }
        Ok(())
    }

    /// Sees the regression from the service and from `doctor`, and recovers while a buyer retries.
    async fn recover(&self, service: &Instance) -> Result<()> {
        let regressed = || async {
            let refusal = self.try_to_sell(service).await?;
            anyhow::Ok(refusal.is_some_and(|why| why.contains("fencectl recover")))
        };
        eventually("the service reports regressed tokens", regressed).await?;
        ensure!(service.client().metric("fenced_regressions_total").await? > 0.0);
        mentions(&self.rig.expect(1, &["doctor"]).await?, "fencectl recover")?;

        let recover = async {
            self.rig.expect(0, &["recover"]).await?;
            self.rig.expect(0, &["recover"]).await
        };
        tokio::try_join!(recover, self.sell(service, 20))?;
        self.rig.expect(0, &["doctor"]).await?;
        self.audit(service).await
    }

    async fn audit(&self, service: &Instance) -> Result<()> {
        let sold = self.sold.get();
        ensure!(service.client().stock("book").await? == (STOCK - sold, sold));
        ensure!(i64::try_from(service.client().list("/orders").await?.len())? == sold);
        Ok(())
    }

    /// Puts the fence further ahead than the buyer's retries could bring a new issuer by themselves.
    async fn age(&self, service: &Instance) -> Result<()> {
        let locks = lock_core::Locks::connect(self.rig.locks.as_deref().unwrap_or("")).await?;
        locks.raise_above(1_000_000).await?;
        locks.close().await;
        self.sell(service, 10).await
    }
}

async fn recover_restores_sales_after_etcd_is_wiped() -> Result<()> {
    let etcd = Server::start(Kind::Etcd).await?;
    let (shop, service) = Shop::open(Some(etcd.url())).await?;
    shop.age(&service).await?;
    etcd.wipe_and_restart().await?;
    shop.recover(&service).await
}

async fn recover_restores_sales_after_etcd_is_restored() -> Result<()> {
    let etcd = Server::start(Kind::Etcd).await?;
    let (shop, service) = Shop::open(Some(etcd.url())).await?;
    let (snapshot, data) = (shop.rig.path("snapshot"), etcd.directory().join("data/etcd"));
    let snapshot = &*snapshot.to_string_lossy();
    etcd.etcdctl(&["snapshot", "save", snapshot]).await?;
    shop.age(&service).await?;

    etcd.kill().await?;
    std::fs::remove_dir_all(&data)?;
    etcd.etcdctl(&["snapshot", "restore", snapshot, "--data-dir", &data.to_string_lossy()]).await?;
    etcd.restart().await?;
    shop.recover(&service).await
}

async fn an_etcd_failover_needs_no_recovery() -> Result<()> {
    let etcd = Group::start(Kind::Etcd).await?;
    let (shop, service) = Shop::open(Some(etcd.url())).await?;
    shop.sell(&service, 5).await?;
    tokio::try_join!(shop.sell(&service, 20), async { etcd.leader().await?.kill().await })?;
    shop.sell(&service, 5).await?;
    ensure!(service.client().metric("fenced_regressions_total").await? == 0.0);
    mentions(&shop.rig.expect(0, &["recover"]).await?, "already")?;
    shop.audit(&service).await
}

async fn recover_completes_a_move_from_redis_to_etcd() -> Result<()> {
    let redis = servers::shared(Kind::Redis).await?.url();
    let (mut shop, old) = Shop::open(Some(redis)).await?;
    shop.sell(&old, 10).await?;

    shop.rig.locks = Some(servers::shared(Kind::Etcd).await?.url());
    let new = shop.serve(&[]).await?;
    // A straggler on Redis overtakes the recovery, which costs sales and loses none.
    shop.rig.expect(0, &["recover"]).await?;
    shop.sell(&new, 1).await?;
    shop.sell(&old, 1).await?;
    old.stop().await?;
    shop.recover(&new).await
}

async fn a_rollout_ends_with_unfenced_instances_shut_out() -> Result<()> {
    let (shop, fenced) = Shop::open(None).await?;
    let unfenced = shop.serve(&["--guard", "off", "--allow-faults"]).await?;
    let protect = ["protect", "inventory_items", "--lock-name", "item/{sku}", "--warn"];
    let postgres = servers::shared(Kind::Postgres).await?;
    let warnings = || postgres.log().matches("on inventory_items: the transaction").count();

    shop.rig.expect(0, &protect).await?;
    shop.sell(&fenced, 3).await?;
    ensure!(warnings() == 0);
    shop.sell(&unfenced, 3).await?;
    ensure!(warnings() > 0);

    shop.rig.expect(0, &protect[..4]).await?;
    ensure!(shop.try_to_sell(&unfenced).await?.is_some());
    shop.sell(&fenced, 3).await?;
    fenced.client().create_item("pen", 1).await?;
    shop.audit(&fenced).await
}
