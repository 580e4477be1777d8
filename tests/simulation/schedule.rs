//! What proptest generates and shrinks: some jobs, and the faults that strike while they run.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::recipes::{MOST_PERMITS, Recipe};

pub const CLIENTS: usize = 3;

/// Every lock name, in byte order, with its opening quantity. They are small enough to run out.
pub const OPENING: [(&str, i64); 3] = [("account/a", 3), ("account/b", 2), ("item/x", 2)];

/// Everything that decides a run.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// Seeds latencies, jitter and grant ids.
    pub noise: u64,
    pub work: Work,
    /// Whether leases are short.
    pub is_brief: bool,
    pub max_hold: Option<Span>,
    /// Whether the batcher's handler recognises an order that it has already committed.
    pub idempotent: bool,
    /// Whether it takes orders for different names in one batch.
    pub mixed: bool,
    pub jobs: Vec<Job>,
    pub faults: Vec<Fault>,
}

/// A length of time in thousandths of the TTL.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span(pub u32);

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub client: usize,
    pub start: Span,
    /// The time between its read and its write.
    pub think: Span,
    pub way: Way,
    /// What it adds to each name of [`OPENING`].
    pub amounts: [i64; 3],
}

/// Which part of the public API a job uses.
#[derive(Clone, Copy, Debug)]
pub enum Way {
    Run,
    Batch,
    /// Lock, claim and release as separate calls, with a limit on the wait.
    ByHand(Option<Span>),
    /// Keep the locks after the work, until they are wanted or lost, or for this long.
    Keep(Span),
    /// Commit as the holder of a recipe. The job's amounts are not used.
    Recipe(Recipe),
}

/// A request to the lock service or the store, a notification, or a point in the caller's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Open,
    Renew,
    Join,
    Try,
    Check,
    Release,
    Entries,
    Wanted,
    Close,
    Notify,
    Inspect,
    Remove,
    Watermark,
    Raise,
    Claim,
    Evict,
    Read,
    Begin,
    Fences,
    Rollback,
    Commit,
    Highest,
    Prune,
    /// Between the read and the transaction that writes.
    Decide,
    /// Inside the open transaction that writes.
    Write,
}

impl Step {
    /// Each step, with about how often a run takes it. Faults are aimed in proportion.
    pub const ALL: [(Self, u8); 25] = [
        (Self::Open, 1),
        (Self::Renew, 3),
        (Self::Join, 4),
        (Self::Try, 3),
        (Self::Check, 2),
        (Self::Release, 4),
        (Self::Entries, 2),
        (Self::Wanted, 2),
        (Self::Close, 1),
        (Self::Notify, 3),
        (Self::Inspect, 1),
        (Self::Remove, 1),
        (Self::Watermark, 1),
        (Self::Raise, 1),
        (Self::Claim, 4),
        (Self::Evict, 1),
        (Self::Read, 4),
        (Self::Begin, 4),
        (Self::Fences, 1),
        (Self::Rollback, 1),
        (Self::Commit, 4),
        (Self::Highest, 1),
        (Self::Prune, 1),
        (Self::Decide, 4),
        (Self::Write, 4),
    ];
}

/// Strikes whichever client takes a step for the nth time in the run.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub at: (Step, u8),
    /// Whether the step takes effect first, so that the fault meets its reply.
    pub after: bool,
    pub kind: Kind,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The whole client stops, renewal included.
    Pause,
    /// The message is lost, and the connection fails at the end of the span.
    Lose,
    Delay,
    /// The connection fails at once, and the request still arrives at the end of the span.
    Straggle,
    /// The server is too busy to do anything.
    Refuse,
    /// The client never runs again. Its lease and its open transactions stay as they are.
    Crash,
    /// The futures of the client's running jobs are dropped.
    Cancel,
    ClockForward,
    Prune,
    Break,
    /// A second server of the store stops following. For the span, half of all reads reach it.
    Lag,
    /// A second server that has every commit takes over the store.
    StoreFailover,
    ClockBack,
    /// A pause that the client's clock does not count.
    Suspend,
    /// The lock service's clock jumps forward, which ends every lease early.
    ServerClockForward,
    /// The issuer goes back by several numbers.
    Rewind,
    /// A replica that has missed the latest grant takes over, and issues its number again.
    Failover,
}

impl Kind {
    /// Each kind, with its weight.
    pub const ALL: [(Self, u8); 17] = [
        (Self::Pause, 12),
        (Self::Lose, 4),
        (Self::Delay, 3),
        (Self::Straggle, 3),
        (Self::Refuse, 1),
        (Self::Crash, 1),
        (Self::Cancel, 2),
        (Self::ClockForward, 1),
        (Self::Prune, 2),
        (Self::Break, 2),
        (Self::Lag, 6),
        (Self::StoreFailover, 2),
        (Self::ClockBack, 1),
        (Self::Suspend, 1),
        (Self::ServerClockForward, 1),
        (Self::Rewind, 2),
        (Self::Failover, 2),
    ];

    /// Whether the locks alone still promise exclusion and rising tokens.
    pub fn is_honest(self) -> bool {
        use Kind::{ClockBack, Failover, Rewind, ServerClockForward, Suspend};
        !matches!(self, ClockBack | Suspend | ServerClockForward | Rewind | Failover)
    }
}

impl Schedule {
    /// Mostly long enough for faults to outlast the product's timeouts.
    pub fn ttl(&self) -> Duration {
        Duration::from_millis(if self.is_brief { 400 } else { 15_000 })
    }

    pub fn time(&self, span: Span) -> Duration {
        self.ttl() * span.0 / 1000
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Orders,
    Recipes,
}

/// Schedules whose faults are of the `allowed` kinds.
pub fn schedules(work: Work, allowed: fn(Kind) -> bool) -> impl Strategy<Value = Schedule> {
    let settings = (
        any::<u64>().no_shrink(),
        prop::bool::weighted(0.1),
        prop::option::weighted(0.1, (100..1500_u32).prop_map(Span)),
        any::<bool>(),
        prop::bool::weighted(0.8),
    );
    let jobs = match work {
        Work::Orders => prop_oneof![2 => vec(jobs(), 1..=7), 1 => vec(rush(), 3..=9)].boxed(),
        Work::Recipes => prop_oneof![
            holders(&[
                Recipe::Permit { of: MOST_PERMITS },
                Recipe::Permit { of: MOST_PERMITS - 1 }
            ]),
            holders(&[Recipe::Read, Recipe::Read, Recipe::Write]),
            holders(&[Recipe::Lead]),
        ]
        .boxed(),
    };
    (settings, jobs, vec(faults(allowed), 0..=10)).prop_map(
        move |((noise, is_brief, max_hold, idempotent, mixed), jobs, faults)| Schedule {
            noise,
            work,
            is_brief,
            max_hold,
            idempotent,
            mixed,
            jobs,
            faults,
        },
    )
}

fn jobs() -> impl Strategy<Value = Job> {
    let span = |most: u32| prop_oneof![5 => 0..2_u32, 1 => 0..most].prop_map(Span);
    let way = prop_oneof![
        4 => Just(Way::Run),
        4 => Just(Way::Batch),
        3 => Just(Way::ByHand(None)),
        2 => span(2000).prop_map(|wait| Way::ByHand(Some(wait))),
        1 => (1..20_u32).prop_map(|keep| Way::Keep(Span(keep))),
    ];
    (0..CLIENTS, span(1500), span(500), way, amounts())
        .prop_map(|(client, start, think, way, amounts)| Job { client, start, think, way, amounts })
}

/// Jobs that come close together, most to one batcher, so that they share batches and grants.
fn rush() -> impl Strategy<Value = Job> {
    let client = prop_oneof![2 => Just(0), 1 => 0..CLIENTS];
    let start = prop_oneof![2 => Just(0), 1 => 0..8_u32].prop_map(Span);
    let (think, way) = ((0..3_u32).prop_map(Span), Way::Batch);
    (client, start, think, amounts()).prop_map(move |(client, start, think, amounts)| Job {
        client,
        start,
        think,
        way,
        amounts,
    })
}

/// Jobs that compete for one recipe.
fn holders(recipes: &'static [Recipe]) -> impl Strategy<Value = Vec<Job>> {
    let span = || prop_oneof![0..2_u32, 0..60_u32].prop_map(Span);
    let job =
        (0..CLIENTS, span(), span(), select(recipes)).prop_map(|(client, start, think, recipe)| {
            Job { client, start, think, way: Way::Recipe(recipe), amounts: [0; 3] }
        });
    vec(job, 2..=6)
}

/// Two sales, two transfers, a sale that is paid from an account, and a debit.
fn amounts() -> impl Strategy<Value = [i64; 3]> {
    select(&[[0, 0, -1], [0, 0, -2], [-2, 2, 0], [1, -1, 0], [0, -1, -1], [-1, 0, 0]][..])
}

fn faults(allowed: fn(Kind) -> bool) -> impl Strategy<Value = Fault> {
    let places = Step::ALL.into_iter().flat_map(|(step, times)| (0..times).map(move |n| (step, n)));
    let kinds = Kind::ALL.into_iter().filter(|(kind, _)| allowed(*kind));
    let kinds = kinds.flat_map(|(kind, weight)| std::iter::repeat_n(kind, weight.into()));
    (
        select(places.collect::<Vec<_>>()),
        any::<bool>(),
        select(kinds.collect::<Vec<_>>()),
        prop_oneof![1 => 0..10_u32, 1 => 900..1100_u32, 3 => 0..2500_u32],
    )
        .prop_map(|(at, after, kind, span)| Fault { at, after, kind, span: Span(span) })
}
