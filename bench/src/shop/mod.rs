//! demo-inventory under load: its processes, its buyers, and the audit of its books.

mod books;
mod buyer;
mod costs;
mod instance;
mod peer;

use std::process;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use fenced_tests::servers::Kind;
use futures_util::future::join_all;
use lock_core::Locks;

use self::books::Accepted;
use self::buyer::Buyer;
use self::costs::{Costs, Reading};
use self::instance::Instance;
pub use self::instance::{Settings, serve};
pub use self::peer::routines;
use crate::load::{self, Sample};
use crate::machine::Processes;
use crate::rig::{Place, Rig};
use crate::rounds::Side;
use crate::traffic::Traffic;

/// What carries out the requests.
#[derive(Clone, Copy)]
pub enum Way {
    /// The service as it ships, with its locks in this back end.
    Fenced(Kind),
    /// The peer, with this many connections to the store from each instance.
    Peer(usize),
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub way: Way,
    pub store: Kind,
    pub stored_orders: u32,
    pub instances: usize,
    /// To each instance.
    pub connections: usize,
}

impl Layout {
    pub const USUAL: Self = Self {
        way: Way::Fenced(Kind::Etcd),
        store: Kind::Postgres,
        stored_orders: 0,
        instances: 1,
        connections: 64,
    };
}

/// The service, on a database of its own.
pub struct Shop {
    layout: Layout,
    traffic: Arc<Traffic>,
    store: Place,
    /// If they are not in the store.
    locks: Option<Place>,
    instances: Vec<Instance>,
    buyers: Vec<Buyer>,
    /// What instances that have since been replaced accepted.
    carried: Accepted,
    /// Seeds the buyers.
    rng: Rng,
    overloaded: bool,
    /// `None` until the instances have had a run to warm them, which is left out.
    costs: Option<Costs>,
}

impl Shop {
    pub async fn open(rig: &mut Rig, layout: Layout, traffic: &Arc<Traffic>) -> Result<Self> {
        let store = rig.place(layout.store).await?;
        let locks = match layout.way {
            Way::Fenced(kind) if kind != layout.store => Some(rig.place(kind).await?),
            _ => None,
        };
        let mut shop = Self {
            layout,
            traffic: traffic.clone(),
            store,
            locks,
            instances: Vec::new(),
            buyers: Vec::new(),
            carried: Accepted::default(),
            rng: Rng::with_seed(traffic.seed),
            overloaded: false,
            costs: None,
        };
        // The service makes its tables as it starts.
        shop.restart(layout.way).await?;
        let locks = Locks::connect(shop.locks_url()).await?;
        let stocked = shop.stock(&locks).await;
        locks.close().await;
        stocked.context("cannot stock the shop")?;
        Ok(shop)
    }

    /// Replaces the instances, and keeps the books. The buyers' requests start over.
    pub async fn restart(&mut self, way: Way) -> Result<()> {
        self.carried = self.accepted();
        self.buyers.clear();
        join_all(self.instances.drain(..).map(Instance::stop)).await;
        (self.layout.way, self.rng, self.costs) = (way, Rng::with_seed(self.traffic.seed), None);

        let peer = if let Way::Peer(connections) = way { Some(connections) } else { None };
        let settings =
            Settings { store: self.store.link.to_string(), locks: self.locks_url(), peer };
        for _ in 0..self.layout.instances {
            self.instances.push(Instance::start(&settings).await?);
        }
        self.connect(self.layout.connections).await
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

    /// Each instance's part of the requests so far, if there are several.
    pub fn shares(&self) -> Vec<f64> {
        let share = |instance: &Instance| {
            let own = self.buyers.iter().filter(|buyer| buyer.address == instance.address);
            let own: i64 = own.map(|buyer| buyer.accepted.requests).sum();
            own as f64 / (self.accepted().requests - self.carried.requests) as f64
        };
        self.instances.iter().filter(|_| self.instances.len() > 1).map(share).collect()
    }

    /// What the rounds cost, as clauses that each begin with a semicolon.
    pub fn costs(&self) -> String {
        self.costs.as_ref().map(Costs::to_string).unwrap_or_default()
    }

    /// How many requests have got 503.
    pub fn turned_away(&self) -> i64 {
        self.buyers.iter().map(|buyer| buyer.turned_away).sum()
    }

    fn accepted(&self) -> Accepted {
        self.buyers.iter().map(|buyer| buyer.accepted).chain([self.carried]).sum()
    }

    fn locks_url(&self) -> String {
        self.locks.as_ref().unwrap_or(&self.store).link.to_string()
    }

    async fn stock(&self, locks: &Locks) -> Result<()> {
        let (store, Layout { way, stored_orders, .. }) = (&self.store.link, self.layout);
        books::stock(store, locks.namespace(), &self.traffic).await?;
        if stored_orders > 0 {
            books::age(store, locks.namespace(), stored_orders).await?;
        }
        match way {
            Way::Fenced(_) => books::fence(store, locks, &self.traffic).await,
            Way::Peer(_) => store.execute(routines(self.store.kind).1).await,
        }
    }

    /// Adds buyers until each instance has this many.
    async fn connect(&mut self, connections: usize) -> Result<()> {
        let missing = connections * self.instances.len() - self.buyers.len();
        for Instance { address, .. } in self.instances.iter().cycle().take(missing) {
            self.buyers.push(Buyer::connect(*address, &self.traffic, self.rng.fork()).await?);
        }
        Ok(())
    }

    async fn read_counters(&self) -> Result<Reading> {
        let (mut batches, mut batched) = (0.0, 0.0);
        for Instance { client, .. } in &self.instances {
            batches += client.metric("fenced_batch_size_count").await?;
            batched += client.metric("fenced_batch_size_sum").await?;
        }
        let mut seconds = Vec::new();
        if let Some(all) = Processes::read() {
            let service = self.instances.iter().map(|it| all.own_seconds(it.process)).sum();
            seconds.push(("service".into(), service));
            for Place { kind, process, .. } in [&self.store].into_iter().chain(&self.locks) {
                seconds.extend(process.map(|id| (kind.to_string(), all.family_seconds(id))));
            }
            seconds.push(("load".into(), all.own_seconds(process::id())));
        }
        let requests = self.accepted().requests;
        Ok(Reading { at: Instant::now(), requests, seconds, batches, batched })
    }
}

impl Side for Shop {
    async fn run(&mut self, length: Duration) -> Result<Sample> {
        let before = self.read_counters().await?;
        let sample = load::drive(&mut self.buyers, length).await?;
        let after = self.read_counters().await?;
        match &mut self.costs {
            Some(costs) => costs.add(&before, &after),
            None => self.costs = Some(Costs::default()),
        }
        let refused = self.turned_away();
        ensure!(self.overloaded || refused == 0, "{refused} requests got 503");
        let earlier = self.layout.stored_orders;
        books::audit(&self.store.link, &self.traffic, self.accepted(), earlier).await?;
        Ok(sample)
    }

    async fn close(self) {
        join_all(self.instances.into_iter().map(Instance::stop)).await;
    }
}
