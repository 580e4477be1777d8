//! On the paused clock, a sleep ends only when every other task is idle, so it is a condition.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use fenced_store::storage::{Move, Open, Storage};
use fenced_store::{
    Batcher, BatcherBuilder, Claim, Error, ErrorKind, Fence, Fenced, Handler, Isolation,
    MemoryConnection, MemoryDb, Result, Store, Token, Transaction,
};
use futures_util::future::join_all;
use lock_core::{Finding, Name, Namespace};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::World;

const WORK: Duration = Duration::from_millis(5);

enum Request {
    Add,
    /// Adds one, unless this id has done so before.
    AddOnce(&'static str),
    /// Stalls for a minute between read and write, on its first attempt.
    Stall(AtomicU32),
    Fail(ErrorKind),
    Panic,
}

fn stall() -> Request {
    Request::Stall(AtomicU32::new(0))
}

/// Counts in `total`, and remembers the size of each batch.
#[derive(Clone, Default)]
struct Counter(Arc<Mutex<Vec<usize>>>);

impl Handler<MemoryDb> for Counter {
    type Request = Request;
    type Reply = i64;

    async fn handle<'c>(
        &self,
        claim: &'c mut Claim<MemoryDb>,
        requests: &[Request],
    ) -> Result<(Transaction<'c, MemoryDb>, Vec<i64>)> {
        self.0.lock().push(requests.len());
        let mut total = claim.begin().await?.get("total").unwrap_or(0);
        for request in requests {
            match request {
                Request::Stall(seen) if seen.fetch_add(1, Ordering::Relaxed) == 0 => {
                    sleep(Duration::from_secs(50)).await;
                }
                Request::Fail(kind) => return Err(Error::new(*kind, "a bad request")),
                Request::Panic => panic!("a very bad request"),
                _ => {}
            }
        }
        sleep(WORK).await;

        let mut tx = claim.begin().await?;
        let mut replies = Vec::new();
        for request in requests {
            let id = if let Request::AddOnce(id) = request { Some(*id) } else { None };
            let reply = id.and_then(|id| tx.get(id)).unwrap_or_else(|| {
                total += 1;
                total
            });
            id.into_iter().for_each(|id| tx.set(id, reply));
            replies.push(reply);
        }
        tx.set("total", total);
        Ok((tx, replies))
    }
}

type Counting = Batcher<MemoryDb, Counter>;

async fn counting(world: &World, builder: BatcherBuilder) -> Counting {
    builder.build(world.process().await, Counter::default())
}

fn start(batcher: &Counting, request: Request) -> tokio::task::JoinHandle<Result<i64>> {
    let batcher = batcher.clone();
    tokio::spawn(async move { batcher.submit(["hot"], request).await })
}

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

#[tokio::test(start_paused = true)]
async fn a_lone_request_goes_at_once_and_those_behind_it_share_a_batch() {
    let (world, counter) = (World::default(), Counter::default());
    let batcher = Batcher::new(world.process().await, counter.clone());
    let began = Instant::now();
    let first = start(&batcher, Request::Add);
    sleep(WORK / 2).await;
    let rest = join_all((0..40).map(|_| batcher.submit(["hot"], Request::Add))).await;

    assert_eq!(first.await.unwrap().unwrap(), 1);
    assert!(rest.into_iter().map(Result::unwrap).eq(2..=41), "requests are served in order");
    assert_eq!(*counter.0.lock(), [1, 40]);
    assert_eq!(began.elapsed(), 2 * WORK, "nothing waited on a timer");
    assert_eq!(world.db.get("total"), Some(41));
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_fails_alone() {
    let world = World::default();
    let batcher = counting(&world, BatcherBuilder::new()).await;
    let request = |index| match index {
        3 => Request::Fail(ErrorKind::Invalid),
        7 => Request::Fail(ErrorKind::Busy),
        11 => Request::Panic,
        _ => Request::Add,
    };
    let results = join_all((0..16).map(|index| batcher.submit(["hot"], request(index)))).await;

    let failed: Vec<_> =
        results.into_iter().map(kind).enumerate().filter(|(_, kind)| kind.is_some()).collect();
    assert_eq!(
        failed,
        [(3, Some(ErrorKind::Invalid)), (7, Some(ErrorKind::Busy)), (11, Some(ErrorKind::Other))]
    );
    assert_eq!(world.db.get("total"), Some(13));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_at_once_and_a_long_wait_ends() {
    let world = World::default();
    let rival = world.process().await;
    let guard = rival.locks().lock("hot").await.unwrap();
    let batcher = counting(&world, BatcherBuilder::new().capacity(2)).await;
    let queued = [start(&batcher, Request::Add), start(&batcher, Request::Add)];
    sleep(WORK).await;

    let refused = timeout(Duration::ZERO, batcher.submit(["other"], Request::Add)).await.unwrap();
    assert_eq!(kind(refused), Some(ErrorKind::Busy));
    for request in queued {
        assert_eq!(kind(request.await.unwrap()), Some(ErrorKind::Busy));
    }
    sleep(WORK).await;
    assert!(rival.locks().status("hot").await.unwrap().waiters.is_empty());

    drop(guard);
    assert_eq!(batcher.submit(["hot"], Request::Add).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_withdraws_its_request_but_not_a_running_batch() {
    let world = World::default();
    let batcher = counting(&world, BatcherBuilder::new()).await;
    let running = start(&batcher, Request::Add);
    sleep(WORK / 5).await;
    let queued = start(&batcher, Request::Add);
    sleep(WORK / 5).await;
    running.abort();
    queued.abort();

    sleep(10 * WORK).await;
    assert_eq!(world.db.get("total"), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_saturated_process_lets_another_have_its_turn() {
    let world = World::default();
    let busy = counting(&world, BatcherBuilder::new()).await;
    for offset in 0..4 {
        let busy = busy.clone();
        tokio::spawn(async move {
            sleep(Duration::from_millis(offset)).await;
            while busy.submit(["hot"], Request::Add).await.is_ok() {}
        });
    }
    sleep(10 * WORK).await;

    let other = counting(&world, BatcherBuilder::new().wait(10 * WORK)).await;
    assert!(other.submit(["hot"], Request::Add).await.unwrap() > 4);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_batch_is_overtaken_and_run_again_only_if_asked() {
    for (attempts, expected) in [(1, Err(ErrorKind::Stale)), (2, Ok(2))] {
        let world = World::default();
        let batcher = counting(&world, BatcherBuilder::new().attempts(attempts)).await;
        let stalled = start(&batcher, stall());
        sleep(WORK).await;
        world.service.expire("hot");

        assert_eq!(batcher.submit(["hot"], Request::Add).await.unwrap(), 1);
        assert!(!stalled.is_finished());
        assert_eq!(stalled.await.unwrap().map_err(|error| error.kind()), expected);
        assert_eq!(world.db.get("total"), Some(i64::from(attempts)));
    }
}

#[tokio::test(start_paused = true)]
async fn regressed_tokens_are_named_and_recovery_needs_no_restart() {
    let world = World::default();
    let batcher = counting(&world, BatcherBuilder::new().attempts(5)).await;
    batcher.submit(["hot"], Request::Add).await.unwrap();
    world.service.rewind(10);
    sleep(WORK).await;

    assert_eq!(kind(batcher.submit(["hot"], Request::Add).await), Some(ErrorKind::Regressed));
    world.process().await.recover().await.unwrap();
    assert_eq!(batcher.submit(["hot"], Request::Add).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_commit_is_settled_only_for_an_idempotent_handler() {
    for (idempotent, lost, expected) in [
        (false, 1, Err(ErrorKind::OutcomeUnknown)),
        (true, 1, Ok(1)),
        (true, 3, Err(ErrorKind::OutcomeUnknown)),
    ] {
        let world = World::default();
        let batcher =
            lossy(&world, lost, BatcherBuilder::new().attempts(3).idempotent(idempotent)).await;

        let reply = batcher.submit(["hot"], Request::AddOnce("order 1")).await;
        assert_eq!(reply.map_err(|error| error.kind()), expected);
        assert_eq!(world.db.get("total"), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_refusal_does_not_hide_an_unknown_commit() {
    let world = World::default();
    let batcher = lossy(&world, 1, BatcherBuilder::new().attempts(3).idempotent(true)).await;
    let request = start(&batcher, Request::AddOnce("order 1"));
    sleep(WORK / 2).await;
    let _held_from_then_on = world.process().await.locks().lock("hot").await.unwrap();

    assert_eq!(kind(request.await.unwrap()), Some(ErrorKind::OutcomeUnknown));
    assert_eq!(world.db.get("total"), Some(1));
}

#[tokio::test(start_paused = true)]
async fn retrying_on_a_transient_error_repeats_no_commit() {
    let world = World::default();
    let batcher = lossy(&world, 1, BatcherBuilder::new()).await;
    let outcome = loop {
        match batcher.submit(["hot"], Request::Add).await {
            Err(error) if error.kind().is_transient() => {}
            outcome => break outcome,
        }
    };
    assert_eq!(kind(outcome), Some(ErrorKind::OutcomeUnknown));
    assert_eq!(world.db.get("total"), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_panics_leaves_no_name_stuck() {
    let world = World::default();
    let batcher = lossy(&world, PANICS, BatcherBuilder::new()).await;
    let outcome = batcher.submit(["hot"], Request::Add).await;
    assert_eq!(kind(outcome), Some(ErrorKind::OutcomeUnknown));
    assert_eq!(batcher.submit(["hot"], Request::Add).await.unwrap(), 2);
}

/// In place of a number of replies to lose: the next commit panics once it has landed.
const PANICS: u32 = u32::MAX;

#[tokio::test(start_paused = true)]
async fn of_many_claims_that_find_their_fences_in_use_one_waits_on_the_server() {
    let (world, names) = (World::default(), ["a", "b", "c", "d"]);
    let mut frozen = world.process().await.lock_all(names).await.unwrap();
    let _open = frozen.begin().await.unwrap();
    names.into_iter().for_each(|name| world.service.expire(name));

    let batcher = lossy(&world, 0, BatcherBuilder::new()).await;
    let replies = join_all(names.map(|name| batcher.submit([name], Request::Add))).await;
    assert!(replies.iter().all(Result::is_ok));
    assert_eq!(WAITING.get(), (0, 1), "each of them has a connection of the pool");
}

thread_local! {
    /// How many claims are waiting for a fence in a `Lossy` store, and the most there have been.
    static WAITING: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
}

async fn lossy(world: &World, lost: u32, builder: BatcherBuilder) -> Counting {
    let storage: Arc<dyn Storage<MemoryDb>> =
        Arc::new(Lossy(world.db.clone(), Arc::new(lost.into())));
    let locks = world.process().await.locks().clone();
    builder.build(Fenced::new(locks, Store::new(storage).await.unwrap()), Counter::default())
}

/// A store, or one of its transactions, that loses the replies to this many commits.
struct Lossy<T>(T, Arc<AtomicU32>);

#[async_trait]
impl Storage<MemoryDb> for Lossy<MemoryDb> {
    async fn begin(
        &self,
        tokens: &[Token],
        level: Option<Isolation>,
    ) -> Result<Option<Box<dyn Open<MemoryDb>>>> {
        Ok(self
            .0
            .begin(tokens, level)
            .await?
            .map(|open| Box::new(Lossy(open, self.1.clone())) as _))
    }

    async fn advance(
        &self,
        namespace: &Namespace,
        moves: &[Move],
        wait: bool,
    ) -> Result<Vec<Fence>> {
        if wait {
            WAITING.with(|it| it.update(|(now, most)| (now + 1, most.max(now + 1))));
            sleep(Duration::from_millis(500)).await;
            WAITING.with(|it| it.update(|(now, most)| (now - 1, most)));
        }
        self.0.advance(namespace, moves, wait).await
    }

    async fn evict(&self, namespace: &Namespace, blocked: &Move) -> Result<bool> {
        self.0.evict(namespace, blocked).await
    }

    async fn fences(&self, namespace: &Namespace, names: &[Name]) -> Result<Vec<Fence>> {
        self.0.fences(namespace, names).await
    }

    async fn highest(&self, namespace: &Namespace) -> Result<(Option<Name>, i64)> {
        self.0.highest(namespace).await
    }

    async fn prune(&self, namespace: &Namespace, horizon: i64) -> Result<u64> {
        self.0.prune(namespace, horizon).await
    }

    async fn erase(&self, namespace: &Namespace) -> Result<()> {
        self.0.erase(namespace).await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.0.check().await
    }
}

#[async_trait]
impl Open<MemoryDb> for Lossy<Box<dyn Open<MemoryDb>>> {
    fn connection(&self) -> &MemoryConnection {
        self.0.connection()
    }

    fn connection_mut(&mut self) -> &mut MemoryConnection {
        self.0.connection_mut()
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.0.commit().await?;
        assert!(self.1.compare_exchange(PANICS, 0, Ordering::Relaxed, Ordering::Relaxed).is_err());
        match self.1.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
        {
            Ok(_) => Err(Error::new(ErrorKind::OutcomeUnknown, "the reply was lost")),
            Err(_) => Ok(()),
        }
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        self.0.rollback().await
    }
}

#[derive(Debug, thiserror::Error)]
enum TicketError {
    #[error("seat {0} does not exist")]
    NoSuchSeat(i64),
    #[error(transparent)]
    Fenced(#[from] Error),
}

struct Seats;

impl Handler<MemoryDb, TicketError> for Seats {
    type Request = i64;
    type Reply = ();

    async fn handle<'c>(
        &self,
        claim: &'c mut Claim<MemoryDb>,
        seats: &[i64],
    ) -> Result<(Transaction<'c, MemoryDb>, Vec<()>), TicketError> {
        let mut tx = claim.begin().await?;
        for &seat in seats {
            if seat < 0 {
                return Err(TicketError::NoSuchSeat(seat));
            }
            tx.set(format!("seat {seat}"), 1);
        }
        Ok((tx, vec![(); seats.len()]))
    }
}

#[tokio::test(start_paused = true)]
async fn a_handlers_own_error_reaches_the_request_at_fault_alone() {
    let world = World::default();
    world.db.inject(fenced_store::Fault::Stale);
    let batcher = BatcherBuilder::new().attempts(2).build(world.process().await, Seats);
    let replies = join_all([1, -2, 3].map(|seat| batcher.submit(["hall"], seat))).await;
    assert!(matches!(replies[..], [Ok(()), Err(TicketError::NoSuchSeat(-2)), Ok(())]));
    assert_eq!(world.db.snapshot().len(), 2);
}
