//! A layer between a client and its back end. Unlike a proxy it can tell one request from another,
//! so it can spoil exactly the one that a case is about.

use std::{
    future::pending,
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::Context;
use async_trait::async_trait;
use lock_core::{
    Error, Finding, GrantId, Name, Result,
    backend::{Action, Backend, Entry, Lease, LeaseResult, Limits, Op, Reply, Scope, Terms},
};
use tokio::sync::watch;

#[derive(Clone, Copy, Default)]
pub(super) enum Outage {
    #[default]
    None,
    Refusing,
    Silent,
}

#[derive(Clone, Default)]
pub struct Tap(watch::Sender<State>);

#[derive(Default)]
struct State {
    outage: Outage,
    trap: Option<Trap>,
    caught: Vec<Op>,
    lease: Option<Weak<dyn Lease>>,
    in_flight: usize,
    counts: Counts,
}

#[derive(Clone, Copy)]
struct Trap {
    action: Action,
    delivered: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub leases: usize,
    pub renewals: usize,
    pub ops: usize,
    /// The exchanges with a `Join` or a `Try` in them.
    pub creations: usize,
}

impl Tap {
    /// The next exchange with `action` in it is carried out, and then reported as failed.
    pub fn lose_reply(&self, action: Action) {
        self.0.send_modify(|state| state.trap = Some(Trap { action, delivered: true }));
    }

    /// The next exchange with `action` in it is reported as failed, and not carried out.
    pub fn hold_back(&self, action: Action) {
        self.0.send_modify(|state| state.trap = Some(Trap { action, delivered: false }));
    }

    /// Sends the exchange that was spoilt, behind the client's back.
    pub async fn deliver_late(&self) -> anyhow::Result<Vec<Reply>> {
        let ops = self.0.borrow().caught.clone();
        anyhow::ensure!(!ops.is_empty(), "no exchange was caught");
        Ok(self.lease()?.exchange(&ops).await?)
    }

    pub fn has_caught(&self) -> bool {
        !self.0.borrow().caught.is_empty()
    }

    /// The back end's side of the client's current lease.
    pub fn lease(&self) -> anyhow::Result<Arc<dyn Lease>> {
        self.0.borrow().lease.as_ref().and_then(Weak::upgrade).context("the client has no lease")
    }

    pub fn counts(&self) -> Counts {
        self.0.borrow().counts
    }

    /// Waits until no call is in flight.
    pub async fn idle(&self) {
        drop(self.0.subscribe().wait_for(|state| state.in_flight == 0).await);
    }

    /// Fails every later call of the client's.
    pub fn cut_off(&self) {
        self.set_outage(Outage::Refusing);
    }

    pub(super) fn set_outage(&self, outage: Outage) {
        self.0.send_modify(|state| state.outage = outage);
    }

    pub(super) fn around(self, inner: Arc<dyn Backend>) -> Arc<dyn Backend> {
        Arc::new(Tapped { tap: self, inner })
    }

    async fn pass<T, E: From<Error>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let outage = self.0.borrow().outage;
        match outage {
            Outage::Refusing => Err(Error::unavailable("the suite has cut this client off").into()),
            Outage::Silent => pending().await,
            Outage::None => {
                self.0.send_modify(|state| state.in_flight += 1);
                let _flight = Flight(self);
                call.await
            }
        }
    }

    fn spring(&self, ops: &[Op]) -> Option<Trap> {
        let mut sprung = None;
        self.0.send_modify(|state| {
            state.counts.ops += ops.len();
            state.counts.creations += usize::from(ops.iter().any(Op::creates));
            sprung = state.trap.take_if(|trap| ops.iter().any(|op| op.action == trap.action));
            if sprung.is_some() {
                state.caught = ops.to_vec();
            }
        });
        sprung
    }
}

struct Flight<'a>(&'a Tap);

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| state.in_flight -= 1);
    }
}

struct Tapped<T: ?Sized> {
    tap: Tap,
    inner: Arc<T>,
}

#[async_trait]
impl Backend for Tapped<dyn Backend> {
    async fn open(&self, terms: Terms) -> Result<Box<dyn Lease>> {
        let inner: Arc<dyn Lease> = self.tap.pass(self.inner.open(terms)).await?.into();
        self.tap.0.send_modify(|state| {
            state.lease = Some(Arc::downgrade(&inner));
            state.counts.leases += 1;
        });
        Ok(Box::new(Tapped { tap: self.tap.clone(), inner }))
    }

    async fn inspect(&self, scope: Scope<'_>) -> Result<Vec<Entry>> {
        self.inner.inspect(scope).await
    }

    async fn remove(&self, name: &Name, grant: GrantId) -> Result<bool> {
        self.inner.remove(name, grant).await
    }

    async fn watermark(&self) -> Result<i64> {
        self.inner.watermark().await
    }

    async fn raise(&self, floor: i64) -> Result<()> {
        self.inner.raise(floor).await
    }

    async fn erase(&self) -> Result<()> {
        self.inner.erase().await
    }

    async fn watch(&self, scope: Scope<'_>, changed: &(dyn Fn() + Sync)) -> Result<()> {
        self.inner.watch(scope, changed).await
    }

    async fn require_labels(&self) -> Result<()> {
        self.inner.require_labels().await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.inner.check().await
    }
}

#[async_trait]
impl Lease for Tapped<dyn Lease> {
    fn ttl(&self) -> Duration {
        self.inner.ttl()
    }

    fn limits(&self) -> Limits {
        self.inner.limits()
    }

    async fn renew(&self) -> LeaseResult<()> {
        self.tap.pass(self.inner.renew()).await?;
        self.tap.0.send_modify(|state| state.counts.renewals += 1);
        Ok(())
    }

    async fn exchange(&self, ops: &[Op]) -> LeaseResult<Vec<Reply>> {
        let exchange = self.tap.pass(self.inner.exchange(ops));
        let Some(trap) = self.tap.spring(ops) else { return exchange.await };
        if trap.delivered {
            exchange.await?;
        }
        Err(Error::unavailable("the suite has spoilt this exchange").into())
    }

    async fn entries(&self) -> LeaseResult<Vec<(Name, GrantId)>> {
        self.tap.pass(self.inner.entries()).await
    }

    async fn wanted(&self, held: &[(Name, GrantId)]) -> LeaseResult<Option<Vec<GrantId>>> {
        self.tap.pass(self.inner.wanted(held)).await
    }

    async fn close(&self) -> LeaseResult<()> {
        self.tap.pass(self.inner.close()).await
    }
}
