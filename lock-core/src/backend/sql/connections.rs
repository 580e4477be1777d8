//! A client's own few connections.
//!
//! A sqlx pool pings each connection that comes back, which doubles the round trips, and waits for
//! the rest of a reply that was given up on. Here a connection is kept only after a whole reply.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::driver::{Arg, Driver, Fault};
use super::setup::{explain, prepare};
use crate::backend::retry;
use crate::{Error, ErrorKind, Result};

/// The most connections for everything but renewal. The second is opened when first needed.
const WORKERS: usize = 2;

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Work,
    /// Has a connection to itself, so that no amount of work delays it.
    Renewal,
}

pub(super) struct Connections<D: Driver> {
    pub driver: D,
    /// Whether missing tables and routines may be created.
    create: bool,
    has_labels: AtomicBool,
    work: Pool<D::Connection>,
    renewal: Pool<D::Connection>,
}

struct Pool<C> {
    free: Semaphore,
    idle: Mutex<Vec<C>>,
}

impl<C> Pool<C> {
    fn new(most: usize, idle: Vec<C>) -> Self {
        Self { free: Semaphore::new(most), idle: Mutex::new(idle) }
    }

    async fn take(&self, driver: &impl Driver<Connection = C>) -> Result<C> {
        let idle = self.idle.lock().pop();
        match idle {
            Some(connection) => Ok(connection),
            None => driver.connect().await,
        }
    }
}

impl<D: Driver> Connections<D> {
    pub async fn open(driver: D, create: bool) -> Result<Self> {
        let mut first = driver.connect().await?;
        let has_labels = prepare(&driver, &mut first, create).await?.into();
        let (work, renewal) = (Pool::new(WORKERS, vec![first]), Pool::new(1, vec![]));
        Ok(Self { driver, create, has_labels, work, renewal })
    }

    /// Whether this role could use the table of labels at the last look.
    pub fn has_labels(&self) -> bool {
        self.has_labels.load(Ordering::Relaxed)
    }

    /// Looks again, since an administrator may have set the table up meanwhile.
    pub async fn look_for_labels(&self) -> Result<()> {
        let _permit = self.work.free.acquire().await;
        let mut connection = self.work.take(&self.driver).await?;
        self.prepare(&mut connection).await?;
        self.work.idle.lock().push(connection);
        Ok(())
    }

    async fn prepare(&self, connection: &mut D::Connection) -> Result<()> {
        let has_labels = prepare(&self.driver, connection, self.create).await?;
        self.has_labels.store(has_labels, Ordering::Relaxed);
        Ok(())
    }

    /// Runs a statement at most once.
    pub async fn run(&self, purpose: Purpose, sql: &str, args: &[Arg<'_>]) -> Result<Vec<D::Row>> {
        let pool = self.pool(purpose);
        let _permit = pool.free.acquire().await;
        let mut connection = pool.take(&self.driver).await?;
        let rows = match self.driver.run(&mut connection, sql, args).await {
            Err(error) => Err(self.mend(&mut connection, error).await),
            rows => rows,
        };
        match rows.as_ref().map_err(Error::kind) {
            Ok(_) | Err(ErrorKind::Busy | ErrorKind::Conflict) => pool.idle.lock().push(connection),
            // After a restart or a failover its neighbours are no better.
            Err(_) => pool.idle.lock().clear(),
        }
        rows
    }

    /// Runs a statement, and once more if an idle connection turns out to have died or something
    /// had to be put back.
    pub async fn run_repeatable(
        &self,
        purpose: Purpose,
        sql: &str,
        args: &[Arg<'_>],
    ) -> Result<Vec<D::Row>> {
        let reuses = !self.pool(purpose).idle.lock().is_empty();
        let was_dead = |error: &Error| {
            error.kind() == ErrorKind::Unavailable
                && (reuses || Fault::of::<D>(error) == Some(Fault::Missing))
        };
        retry::on_dead_connection(|| self.run(purpose, sql, args), was_dead).await
    }

    /// Puts back what a failed statement found missing. The statement is not repeated here: a MySQL
    /// procedure can commit, and then miss the one that it calls for its answer.
    async fn mend(&self, connection: &mut D::Connection, error: Error) -> Error {
        if Fault::of::<D>(&error) != Some(Fault::Missing) {
            return explain::<D>(error);
        }
        let missed = "a lock table or routine was missing (if that lasts, apply `fencectl schema`)";
        let prepared = self.prepare(connection).await;
        prepared.err().unwrap_or_else(|| error.recast(ErrorKind::Unavailable, missed))
    }

    fn pool(&self, purpose: Purpose) -> &Pool<D::Connection> {
        match purpose {
            Purpose::Work => &self.work,
            Purpose::Renewal => &self.renewal,
        }
    }
}
