//! The algorithm that the three dialects share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lock_core::{Finding, Name, Namespace};
use sqlx::Pool;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;

use super::dialect::{Dialect, Row, list};
use super::mending::Mender;
use super::pool::{Borrowed, Companion, Work, on_primary, own_pool, promptly};
use super::rows::{fences_of, number_in, read_fences, select_number};
use super::transaction::{DroppedRead, SqlTransaction};
use super::{TABLES, bounded, install, jobs};
use crate::storage::{Access, Move, Open, Protection, Storage};
use crate::timeouts::{ANSWER_TIMEOUT, POOL_PATIENCE};
use crate::{Error, ErrorKind, Fence, Isolation, Job, Result, Source, Token};

const WRITER_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct SqlStorage<DB: Dialect> {
    pub site: DB::Site,
    pool: Pool<DB>,
    own_pool: Pool<DB>,
    companion: Arc<Companion<DB>>,
    /// SQLite makes writers poll for each other. Within a process they can queue instead.
    writer: Arc<Mutex<()>>,
    mender: Mender<DB>,
    dropped_read: Arc<DroppedRead<DB>>,
}

impl<DB: Dialect> Source for Pool<DB> {
    type Database = DB;

    async fn into_storage(self) -> Result<Arc<dyn Storage<DB>>> {
        SqlStorage::open(&self, true, Box::pin(install::ensure(&self))).await
    }

    async fn into_existing_storage(self) -> Result<Arc<dyn Storage<DB>>> {
        SqlStorage::open(&self, false, install::existing(&self)).await
    }
}

impl<DB: Dialect> SqlStorage<DB> {
    async fn open(
        pool: &Pool<DB>,
        create: bool,
        site: impl Future<Output = Result<DB::Site>>,
    ) -> Result<Arc<dyn Storage<DB>>> {
        lock_core::sql::prepare_tls(&*pool.connect_options());
        let open = async {
            install::vet(pool).await?;
            let storage = Self {
                site: site.await?,
                pool: pool.clone(),
                own_pool: own_pool(pool),
                companion: Companion::of(pool),
                writer: Arc::default(),
                mender: Mender::new(pool, create),
                dropped_read: DroppedRead::new(),
            };
            // Whatever the preamble would refuse later is refused now.
            storage.number("1").await.map(|_| Arc::new(storage) as _)
        };
        // Boxed, or it would weigh on every future that opens a store.
        Box::pin(open).await.map_err(|error| error.context("cannot set up the store"))
    }

    async fn number(&self, expression: &str) -> Result<i64> {
        Ok(number_in(self.run(select_number(expression)).await?))
    }

    pub async fn run(&self, sql: String) -> Result<Vec<Row>> {
        on_primary(&self.pool, || async {
            let mut connection = Borrowed::for_statements(&self.pool).await?;
            let sql = DB::preamble(&self.site)? + &sql;
            let ran = bounded(DB::run(connection.get_mut(), sql)).await;
            let (rows, _) = self.mender.review(&self.site, ran)?;
            connection.give_back();
            Ok(rows)
        })
        .await
    }

    /// A connection for a claim, and whether it is the caller's. Frozen holders may have every one
    /// of those, and a claim has to find its fence in use before anyone is evicted.
    async fn borrow_for_claim(&self) -> Result<(Borrowed<DB>, bool)> {
        let own = async {
            tokio::time::sleep(POOL_PATIENCE).await;
            Borrowed::own(&self.own_pool, &self.pool).await
        };
        tokio::select! {
            biased;
            callers = Borrowed::for_statements(&self.pool) => Ok((callers?, true)),
            Ok(own) = own, if self.can_evict() => Ok((own, false)),
        }
    }

    pub async fn write(&self, sql: String) -> Result<Vec<Row>> {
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

    /// The tokens whose fences show fewer commits than were made under them.
    ///
    /// A server that is started on an older copy of its own files looks just as it did. Only the
    /// holder knows that it had committed more.
    async fn with_lost_commits<'a>(&self, access: Access<'a>) -> Result<Vec<&'a Token>> {
        let used: Vec<_> = access.each().filter(|&(_, commits)| commits > 0).collect();
        let (Some((first, _)), Some(_)) = (used.first(), DB::INCARNATION) else {
            return Ok(Vec::new());
        };
        let rows = DB::rows_of(&self.site, first.namespace(), used.iter().map(|it| it.0.name()));
        let sql = format!("SELECT name, commits, grant_id FROM {rows} LIMIT {}", used.len());
        let rows = self.run(sql).await?.into_iter();
        let stored: HashMap<_, _> =
            rows.filter_map(|(name, commits, grant)| Some((name?, (commits, grant?)))).collect();
        let is_behind = |&(token, made): &(&Token, u64)| {
            stored.get(token.name().as_bytes()).is_some_and(|(commits, grant)| {
                grant[..] == token.grant().as_bytes()[..] && commits.unsigned_abs() < made
            })
        };
        Ok(used.into_iter().filter(is_behind).map(|(token, _)| token).collect())
    }
}

fn explain<DB: Dialect>(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Busy if DB::SINGLE_WRITER => {
            error.context("another writer holds the SQLite file, and SQLite cannot evict it")
        }
        ErrorKind::Busy => {
            error.context("the fence is locked, and what is not a stale holder is not evicted (see `fencectl doctor`)")
        }
        _ => error,
    }
}

#[async_trait]
impl<DB: Dialect> Storage<DB> for SqlStorage<DB> {
    async fn advance(
        &self,
        namespace: &Namespace,
        moves: &[Move],
        wait: bool,
    ) -> Result<Vec<Fence>> {
        let _writer = self.writer().await?;
        let advance = || async {
            let (mut connection, is_callers) = self.borrow_for_claim().await?;
            // Eviction needs the store's own connections, so no one queues on those.
            let wait = wait && is_callers;
            connection.work = Work::Claim;
            let sent = Instant::now();
            let advance = DB::advance(connection.get_mut(), &self.site, namespace, moves, wait);
            let rows = promptly(&self.pool, moves.len(), advance).await?;
            connection.give_back();
            match rows {
                Some(rows) => fences_of(rows, moves.iter().map(|step| &step.name)),
                None => {
                    self.companion.note_commit(sent);
                    Ok(moves.iter().map(|step| step.to).collect())
                }
            }
        };
        self.mender.review(&self.site, on_primary(&self.pool, advance).await).map_err(explain::<DB>)
    }

    async fn evict(&self, namespace: &Namespace, blocked: &Move) -> Result<bool> {
        if !self.can_evict() {
            return Ok(false);
        }
        let mut connection = Borrowed::own(&self.own_pool, &self.pool).await?;
        let evict = DB::evict(connection.get_mut(), &self.site, namespace, blocked);
        let evicted = promptly(&self.own_pool, 1, evict).await?;
        if evicted {
            connection.work = Work::Claim;
            // The claim may still be waiting for the caller's pool, and until the fence moves the
            // victim can begin again. If this fails, the claim makes the move itself.
            let (site, namespace, moves) =
                (self.site.clone(), namespace.clone(), [blocked.clone()]);
            tokio::spawn(tokio::time::timeout(ANSWER_TIMEOUT, async move {
                let moved =
                    DB::advance(connection.get_mut(), &site, &namespace, &moves, true).await;
                moved.map(|_| connection.give_back())
            }));
        } else {
            connection.give_back();
        }
        Ok(evicted)
    }

    fn can_evict(&self) -> bool {
        !DB::SINGLE_WRITER
    }

    async fn begin(
        &self,
        tokens: &[Token],
        isolation: Option<Isolation>,
    ) -> Result<Option<Box<dyn Open<DB>>>> {
        self.enter(Access::new(tokens, isolation)).await
    }

    async fn enter(&self, access: Access<'_>) -> Result<Option<Box<dyn Open<DB>>>> {
        let begin = || async {
            let writer = if access.read_only { None } else { self.writer().await? };
            let connection = match self.dropped_read.take_for(access) {
                Some(connection) => connection,
                None => Borrowed::from(&self.pool).await?,
            };
            let begin =
                SqlTransaction::begin(connection, writer, &self.site, access, &self.dropped_read);
            let begun = promptly(&self.pool, access.tokens.len(), begin).await;
            self.mender.review(&self.site, begun).map_err(explain::<DB>)
        };
        if let Some(open) = on_primary(&self.pool, begin).await? {
            return Ok(Some(open));
        }
        let behind = self.with_lost_commits(access).await?;
        let Some(first) = behind.first() else { return Ok(None) };
        // Written down, so that the tokens cannot be resumed either.
        let revocations: Vec<_> =
            behind.iter().map(|token| Move::revoking(token.name(), token.number())).collect();
        drop(self.advance(first.namespace(), &revocations, false).await);
        Err(crate::store::lost_commits(revocations.into_iter().map(|step| step.name).collect()))
    }

    fn admission(&self, access: Access<'_>) -> Result<String> {
        DB::admission(&self.site, access)
    }

    async fn fences(&self, namespace: &Namespace, names: &[Name]) -> Result<Vec<Fence>> {
        let rows = self.run(read_fences::<DB>(&self.site, namespace, names.iter())).await?;
        fences_of(rows, names.iter())
    }

    async fn highest(&self, namespace: &Namespace) -> Result<(Option<Name>, i64)> {
        let (name, number, _) = self.highest_in(&self.pages(namespace).await?, i64::MAX).await?;
        // Last, since it takes the place of what is pruned meanwhile.
        let site = &self.site;
        let floor =
            format!("SELECT MAX(number) FROM {site}.fenced_floors WHERE namespace = '{namespace}'");
        let floor = self.number(&floor).await?;
        let name = name.and_then(|name| String::from_utf8(name).ok()?.parse().ok());
        Ok(if floor > number { (None, floor) } else { (name, number) })
    }

    async fn prune(&self, namespace: &Namespace, horizon: i64) -> Result<u64> {
        let (site, pages) = (&self.site, self.pages(namespace).await?);
        let (_, floor, _) = self.highest_in(&pages, horizon).await?;
        if floor == 0 {
            return Ok(0);
        }
        // The floor is committed before any row goes. A claim that finds no row locks the floor,
        // so it either sees this number or has inserted its row by now.
        let lower = format!("namespace = '{namespace}' AND number <= {floor}");
        self.write(DB::create_floor(site, namespace)).await?;
        self.write(format!("UPDATE {site}.fenced_floors SET number = {floor} WHERE {lower}"))
            .await?;

        let mut pruned = 0;
        for page in &pages {
            pruned += self.prune_page(namespace, page, floor).await?;
        }
        Ok(pruned)
    }

    async fn erase(&self, namespace: &Namespace) -> Result<()> {
        let site = &self.site;
        let delete = |table| format!("DELETE FROM {site}.{table} WHERE namespace = '{namespace}'");
        self.write(list(&TABLES[1..], "; ", delete)).await.map(drop)
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        on_primary(&self.pool, || async {
            let mut connection = Borrowed::for_statements(&self.pool).await?;
            DB::run(connection.get_mut(), DB::preamble(&self.site)?).await?;
            let findings = DB::check(connection.get_mut(), &self.site).await?;
            connection.give_back();
            Ok(findings)
        })
        .await
    }

    async fn protect(&self, protection: Protection<'_>) -> Result<String> {
        let mut connection = Borrowed::for_statements(&self.pool).await?;
        let table = DB::protect(connection.get_mut(), &self.site, protection).await?;
        connection.give_back();
        Ok(table)
    }

    async fn unprotect(&self, table: &str) -> Result<bool> {
        let mut connection = Borrowed::for_statements(&self.pool).await?;
        let was_protected = DB::unprotect(connection.get_mut(), &self.site, table).await?;
        connection.give_back();
        Ok(was_protected)
    }

    async fn has_job(&self, job: &Job) -> Result<bool> {
        Ok(number_in(self.run(jobs::count::<DB>(&self.site, job)).await?) > 0)
    }
}
