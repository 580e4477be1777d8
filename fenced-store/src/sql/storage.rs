//! The algorithm that the three dialects share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lock_core::{Finding, GrantId, Name, Namespace};
use sqlx::Pool;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::TABLES;
use super::borrowed::Borrowed;
use super::dialect::{Dialect, Row, list, number_in, read_fences, select_number};
use super::transaction::SqlTransaction;
use crate::storage::{Move, Open, Storage};
use crate::store::{STEP_TIMEOUT, silent};
use crate::{Error, ErrorKind, Fence, Isolation, Result, Source, Token};

/// The version of the schema that this code reads and writes.
const VERSION: i64 = 1;

/// How many fences one statement prunes, which bounds the time for which it holds their locks.
const PRUNE_CHUNK: usize = 500;

const WRITER_TIMEOUT: Duration = Duration::from_secs(5);

struct SqlStorage<DB: Dialect> {
    pool: Pool<DB>,
    /// For eviction, which must work when the caller's pool is exhausted. Idle unless needed.
    own_pool: Pool<DB>,
    /// SQLite makes writers poll for each other. Within a process they can queue instead.
    writer: Arc<Mutex<()>>,
}

impl<DB: Dialect> Source for Pool<DB> {
    type Database = DB;

    async fn into_storage(self) -> Result<Arc<dyn Storage<DB>>> {
        let own_pool = (self.options().clone())
            .min_connections(0)
            .max_connections(2)
            .test_before_acquire(true)
            .acquire_timeout(Duration::from_secs(3))
            .idle_timeout(Duration::from_secs(60))
            .connect_lazy_with((*self.connect_options()).clone());
        let storage = SqlStorage { pool: self, own_pool, writer: Arc::default() };
        storage.install().await.map_err(|error| error.context("cannot set up the store"))?;
        Ok(Arc::new(storage))
    }
}

impl<DB: Dialect> SqlStorage<DB> {
    async fn install(&self) -> Result<()> {
        let mut version = self.version().await?;
        if version == 0 {
            let created = self.write(DB::SCHEMA.to_owned()).await;
            // Whoever lost a race to create them finds them there all the same.
            version = self.version().await?;
            if let (0, Err(error)) = (version, created) {
                return Err(error.context(
                    "its tables are missing (`fencectl schema` prints them) and cannot be created",
                ));
            }
        }
        match version {
            VERSION => Ok(()),
            _ => Err(Error::invalid(format!(
                "its schema has version {version}, and this build knows {VERSION}: upgrade Fenced"
            ))),
        }
    }

    async fn version(&self) -> Result<i64> {
        match self.number(DB::INSTALLED).await? {
            0 => Ok(0),
            _ => self.number("SELECT MAX(version) FROM fenced_store_version").await,
        }
    }

    async fn borrow(&self) -> Result<Borrowed<DB>> {
        let mut connection = Borrowed::from(&self.pool).await?;
        // SQLite's worker thread finishes any statement that it was given, and closing its
        // connection could be the end of an in-memory database.
        connection.clean = DB::SINGLE_WRITER;
        Ok(connection)
    }

    async fn number(&self, expression: &str) -> Result<i64> {
        Ok(number_in(self.run(select_number(expression)).await?.0))
    }

    async fn run(&self, sql: String) -> Result<(Vec<Row>, u64)> {
        let mut connection = self.borrow().await?;
        let sql = [DB::PREAMBLE, &sql].concat();
        let result = tokio::time::timeout(STEP_TIMEOUT, DB::run(connection.get_mut(), sql));
        let result = result.await.map_err(|_| silent())??;
        connection.give_back();
        Ok(result)
    }

    async fn write(&self, sql: String) -> Result<(Vec<Row>, u64)> {
        let _writer = self.writer().await?;
        self.run(sql).await.map_err(explain::<DB>)
    }

    async fn writer(&self) -> Result<Option<OwnedMutexGuard<()>>> {
        if !DB::SINGLE_WRITER {
            return Ok(None);
        }
        let writer = tokio::time::timeout(WRITER_TIMEOUT, self.writer.clone().lock_owned()).await;
        let busy = |_| explain::<DB>(Error::new(ErrorKind::Busy, "it is in this process"));
        writer.map(Some).map_err(busy)
    }
}

fn explain<DB: Dialect>(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Busy if DB::SINGLE_WRITER => {
            error.context("another writer holds the SQLite file, and SQLite cannot evict it")
        }
        ErrorKind::Busy => {
            error.context("the fence is locked, and what is not a stale holder is not evicted")
        }
        _ => error,
    }
}

/// Picks the fences of `names` out of what [`read_fences`] returned.
pub(super) fn fences_of<'a>(
    rows: Vec<Row>,
    names: impl Iterator<Item = &'a Name>,
) -> Result<Vec<Fence>> {
    let (mut floor, mut fences) = (0, HashMap::new());
    for (name, number, grant) in rows {
        let grant = grant.as_deref().map(GrantId::try_from).transpose()?;
        match name {
            Some(name) => drop(fences.insert(name, Fence { number, grant })),
            None => floor = number,
        }
    }
    // A row counts even below the floor: a transaction may still be open on it.
    let fence = |name: &Name| fences.get(name.as_bytes()).copied();
    Ok(names.map(|name| fence(name).unwrap_or(Fence { number: floor, grant: None })).collect())
}

#[async_trait]
impl<DB: Dialect> Storage<DB> for SqlStorage<DB> {
    async fn advance(
        &self,
        namespace: &Namespace,
        moves: &[Move],
        wait: bool,
    ) -> Result<Vec<Fence>> {
        let (rows, _) = self.write(DB::advance(namespace, moves, wait)).await?;
        fences_of(rows, moves.iter().map(|step| &step.name))
    }

    async fn evict(&self, namespace: &Namespace, blocked: &Move) -> Result<bool> {
        if DB::SINGLE_WRITER {
            return Ok(false);
        }
        // The caller may have rotated its password since the last time.
        self.own_pool.set_connect_options((*self.pool.connect_options()).clone());
        let unreachable = |error: Error| error.recast(ErrorKind::Unavailable, "cannot connect");
        let mut connection = Borrowed::from(&self.own_pool).await.map_err(unreachable)?;
        let evicted = DB::evict(connection.get_mut(), namespace, blocked).await?;
        if evicted {
            // The claim may still be waiting for the caller's pool, and until the fence moves the
            // victim can begin again. If this fails, the claim makes the move itself.
            let sql = DB::advance(namespace, std::slice::from_ref(blocked), true);
            tokio::spawn(tokio::time::timeout(STEP_TIMEOUT, async move {
                DB::run(connection.get_mut(), sql).await.map(|_| connection.give_back())
            }));
        } else {
            connection.give_back();
        }
        Ok(evicted)
    }

    async fn begin(
        &self,
        tokens: &[Token],
        isolation: Option<Isolation>,
    ) -> Result<Option<Box<dyn Open<DB>>>> {
        let writer = self.writer().await?;
        let connection = Borrowed::from(&self.pool).await?;
        SqlTransaction::begin(connection, writer, tokens, isolation).await.map_err(explain::<DB>)
    }

    async fn fences(&self, namespace: &Namespace, names: &[Name]) -> Result<Vec<Fence>> {
        let (rows, _) = self.run(read_fences::<DB>(namespace, names.iter())).await?;
        fences_of(rows, names.iter())
    }

    async fn highest(&self, namespace: &Namespace) -> Result<(Option<Name>, i64)> {
        let sql = format!(
            "SELECT name, number, NULL FROM fenced_fences WHERE namespace = '{namespace}' \
             UNION ALL SELECT NULL, number, NULL FROM fenced_floors WHERE namespace = '{namespace}' \
             ORDER BY 2 DESC LIMIT 1"
        );
        let (name, number, _) = self.run(sql).await?.0.pop().unwrap_or_default();
        Ok((name.and_then(|name| String::from_utf8(name).ok()?.parse().ok()), number))
    }

    async fn prune(&self, namespace: &Namespace, horizon: i64) -> Result<u64> {
        let up_to = |number| format!("namespace = '{namespace}' AND number <= {number}");
        let highest = format!("SELECT MAX(number) FROM fenced_fences WHERE {}", up_to(horizon));
        let floor = self.number(&highest).await?;
        if floor == 0 {
            return Ok(0);
        }
        // The floor is committed before any row goes. A claim that finds no row locks the floor,
        // so it either sees this number or has inserted its row by now.
        self.write(DB::create_floor(namespace)).await?;
        self.write(format!("UPDATE fenced_floors SET number = {floor} WHERE {}", up_to(floor)))
            .await?;

        let (mut pruned, mut after) = (0, Vec::new());
        loop {
            let sql = format!(
                "SELECT name, number, NULL FROM fenced_fences WHERE {} AND name > {} AND {} \
                 ORDER BY name LIMIT {PRUNE_CHUNK}",
                up_to(floor),
                DB::bytes(&after),
                DB::is_idle(),
            );
            let mut names: Vec<_> =
                self.run(sql).await?.0.into_iter().filter_map(|row| row.0).collect();
            let chunk = format!(
                "{} AND name IN ({})",
                up_to(floor),
                list(&names, ", ", |name| DB::bytes(name))
            );
            let Some(last) = names.pop() else { return Ok(pruned) };
            pruned += self.write(DB::delete(&chunk)).await?.1;
            after = last;
        }
    }

    async fn erase(&self, namespace: &Namespace) -> Result<()> {
        let delete = |table| format!("DELETE FROM {table} WHERE namespace = '{namespace}'");
        self.write(list(&TABLES[1..], "; ", delete)).await.map(drop)
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for check in DB::checks() {
            let holds =
                self.number(&format!("CASE WHEN {} THEN 1 END", check.condition)).await? == 1;
            findings.push(if holds {
                Finding::ok(check.fails.topic, check.holds)
            } else {
                check.fails
            });
        }
        Ok(findings)
    }
}
