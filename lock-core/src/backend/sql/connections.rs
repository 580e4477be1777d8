//! A client's own few connections.
//!
//! A sqlx pool pings each connection that comes back, which doubles the round trips, and waits for
//! the rest of a reply that was given up on. Here a connection is kept only after a whole reply.

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::driver::{Arg, Cells, Driver, Fault};
use crate::{Error, ErrorKind, Result};

/// The stored format that this code reads and writes.
const VERSION: i64 = 1;

/// The most connections for everything but renewal. The second is opened when first needed.
const WORKERS: usize = 2;

#[derive(Clone, Copy)]
pub(super) enum Lane {
    Work,
    /// Has a connection to itself, so that no amount of work delays it.
    Renewal,
}

pub(super) struct Connections<D: Driver> {
    pub driver: D,
    work: Slots<D::Connection>,
    renewal: Slots<D::Connection>,
}

struct Slots<C> {
    free: Semaphore,
    idle: Mutex<Vec<C>>,
}

impl<C> Slots<C> {
    fn new(most: usize, idle: Vec<C>) -> Self {
        Self { free: Semaphore::new(most), idle: Mutex::new(idle) }
    }
}

impl<D: Driver> Connections<D> {
    pub async fn open(driver: D) -> Result<Self> {
        let mut first = driver.connect().await?;
        prepare::<D>(&mut first).await?;
        Ok(Self { driver, work: Slots::new(WORKERS, vec![first]), renewal: Slots::new(1, vec![]) })
    }

    /// Runs a statement at most once.
    pub async fn run(&self, lane: Lane, sql: &str, args: &[Arg<'_>]) -> Result<Vec<D::Row>> {
        let slots = self.slots(lane);
        let _slot = slots.free.acquire().await;
        let idle = slots.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.driver.connect().await?,
        };
        let mut rows = D::run(&mut connection, sql, args).await;
        if rows.as_ref().is_err_and(|error| Fault::of::<D>(error) == Some(Fault::Missing)) {
            prepare::<D>(&mut connection).await?;
            rows = D::run(&mut connection, sql, args).await;
        }
        match rows.as_ref().map_err(Error::kind) {
            Ok(_) | Err(ErrorKind::Busy | ErrorKind::Conflict) => {
                slots.idle.lock().push(connection)
            }
            // After a restart or a failover its neighbours are no better.
            Err(_) => slots.idle.lock().clear(),
        }
        rows
    }

    /// Runs a statement, and once more if an idle connection turns out to have died.
    pub async fn run_repeatable(
        &self,
        lane: Lane,
        sql: &str,
        args: &[Arg<'_>],
    ) -> Result<Vec<D::Row>> {
        let reuses = !self.slots(lane).idle.lock().is_empty();
        match self.run(lane, sql, args).await {
            Err(error) if reuses && error.kind() == ErrorKind::Unavailable => {
                self.run(lane, sql, args).await
            }
            rows => rows,
        }
    }

    fn slots(&self, lane: Lane) -> &Slots<D::Connection> {
        match lane {
            Lane::Work => &self.work,
            Lane::Renewal => &self.renewal,
        }
    }
}

/// Makes sure of the tables. Where they exist this only reads.
async fn prepare<D: Driver>(connection: &mut D::Connection) -> Result<()> {
    let mut stored = version::<D>(connection).await?;
    if stored.is_none() {
        D::install(connection).await.map_err(|error| {
            error.context("cannot create the lock tables (`fencectl schema` prints their SQL)")
        })?;
        stored = version::<D>(connection).await?;
    }
    match stored {
        Some(VERSION) => Ok(()),
        Some(other) => Err(Error::invalid(format!(
            "the lock tables have format {other} and this build knows format {VERSION}: \
             upgrade Fenced"
        ))),
        None => Err(Error::invalid("the table fenced_lock_version is empty")),
    }
}

async fn version<D: Driver>(connection: &mut D::Connection) -> Result<Option<i64>> {
    match D::run(connection, "SELECT max(version) FROM fenced_lock_version", &[]).await {
        Ok(rows) => rows.first().map_or(Ok(None), |row| row.integer(0)),
        Err(error) if Fault::of::<D>(&error) == Some(Fault::Missing) => Ok(None),
        Err(error) => Err(error),
    }
}
