//! However a transaction ends, what `write_on` says is true, and a retry repeats no write.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::{error::Error as StdError, time::Duration};

use anyhow::{Result, bail, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::ErrorKind::{Conflict, Other, OutcomeUnknown, Stale};
use fenced_store::driver::{BoxError, Work};
use fenced_store::{AnyDb, Error, Fenced, Locks, Retry, Store};
use fenced_tests::{eventually, runner::Suite};
use sqlx::{PgPool, Postgres};

use super::{Pg, Tx, add, claim_and_pool, on, read, sql, without_codes, write};
use crate::place::{get, run, says, set};

pub fn register(suite: &mut Suite) {
    cases!(
        suite,
        Postgres,
        [
            another_driver_is_evicted_and_retried,
            another_driver_is_retried_after_a_conflict,
            another_driver_reports_no_swallowed_error_as_a_commit,
            another_driver_reports_an_early_ending_and_is_not_retried,
            another_driver_is_not_retried_after_a_lost_commit_reply,
            another_driver_reads_after_its_abandoned_commit,
            another_driver_rolls_back_when_cancelled,
        ]
    );
}

async fn fenced(place: &Pg) -> Result<Fenced<AnyDb>> {
    Ok(Fenced::new(Locks::connect("memory://").await?, Store::new(place.link.to_string()).await?))
}

/// An error type that has no sources, and so tells a retry nothing.
#[derive(Debug)]
struct Opaque(Error);

impl std::fmt::Display for Opaque {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl StdError for Opaque {}

impl From<Error> for Opaque {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

/// Adds one to "a" under a retrying run, in whose first attempt `mishap` comes next. Returns the
/// outcome and the number of attempts.
async fn retried<W>(fenced: &Fenced<AnyDb>, pool: &PgPool, mishap: W) -> (Result<(), Error>, u32)
where
    W: AsyncFnOnce(&mut Tx) -> Result<(), BoxError> + for<'t> Work<&'t mut Tx, ()>,
{
    let mishap = parking_lot::Mutex::new(Some(mishap));
    let attempts = AtomicU32::new(0);
    let outcome = fenced.retrying(Retry::default()).run("a", async |claim| {
        attempts.fetch_add(1, SeqCst);
        let mishap = mishap.lock().take();
        let written = claim.write_on(on(pool), async |tx| {
            add(tx, "a").await?;
            let Some(mishap) = mishap else { return Ok(()) };
            mishap.start(tx).await
        });
        written.await.map_err(Opaque)
    });
    (outcome.await.map_err(|error| error.0), attempts.load(SeqCst))
}

async fn another_driver_is_evicted_and_retried(place: Pg) -> Result<()> {
    let (fenced, pool) = (fenced(&place).await?, place.pool(1).await?);
    for (round, at_commit) in [(1, false), (2, true)] {
        let (outcome, attempts) = retried(&fenced, &pool, async |tx| {
            fenced.locks().break_lock("a").await?;
            fenced.lock("a").await?.release().await?;
            if at_commit { Ok(()) } else { add(tx, "b").await }
        })
        .await;
        outcome?;
        ensure!(attempts == 2);
        place.expect(&[("a", round), ("b", 0)]).await?;
    }

    let mut held = fenced.lock("a").await?;
    let evicted = held.write_on(without_codes(&pool), async |tx| {
        add(tx, "a").await?;
        fenced.locks().break_lock("a").await?;
        Ok(fenced.lock("a").await?.release().await?)
    });
    fails(Stale, evicted.await)?;
    place.expect(&[("a", 2)]).await
}

async fn another_driver_is_retried_after_a_conflict(place: Pg) -> Result<()> {
    let fenced = fenced(&place).await?;
    let serializable = place.with_session("SET default_transaction_isolation = serializable");
    let pool = serializable.pool(2).await?;
    let (outcome, attempts) = retried(&fenced, &pool, async |tx| {
        place.link.execute("INSERT INTO cells VALUES ('b', 1)").await?;
        add(tx, "b").await
    })
    .await;
    outcome?;
    ensure!(attempts == 2);

    // Each reads what the other writes, which shows at the second commit alone.
    let skewed = async |tx: &mut Tx| {
        add(tx, "c").await?;
        get::<Postgres>(tx, "d").await?;
        let rival = "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT v FROM cells WHERE k = 'c'; \
                     INSERT INTO cells VALUES ('d', 1); COMMIT";
        Ok(place.link.execute(rival).await?)
    };
    fails(Conflict, fenced.lock("c").await?.write_on(on(&pool), skewed).await)?;
    place.expect(&[("a", 1), ("b", 1), ("c", 0)]).await
}

async fn another_driver_reports_no_swallowed_error_as_a_commit(place: Pg) -> Result<()> {
    let (mut claim, pool) = claim_and_pool(&place).await?;
    let swallow = async |tx: &mut Tx| {
        add(tx, "a").await?;
        let _ = sql(tx, "INSERT INTO cells VALUES ('a', 2)").await;
        Ok(())
    };
    says(&fails(Other, claim.write_on(on(&pool), swallow).await)?, "not committed")?;
    fails(Other, claim.write_on(without_codes(&pool), swallow).await)?;

    let own = claim.write_on(on(&pool), async |tx| {
        add(tx, "a").await?;
        Err::<(), _>(std::fmt::Error.into())
    });
    ensure!(fails(Other, own.await)?.get_ref().is_some_and(|it| it.is::<std::fmt::Error>()));
    write(&mut claim, on(&pool)).await?;
    place.expect(&[("a", 1)]).await
}

async fn another_driver_reports_an_early_ending_and_is_not_retried(place: Pg) -> Result<()> {
    let (fenced, pool) = (fenced(&place).await?, place.pool(1).await?);
    let conflict = "DO $$ BEGIN RAISE serialization_failure; END $$";
    for ending in ["COMMIT", "ROLLBACK", "ROLLBACK; BEGIN"] {
        for last in ["SELECT 1", conflict] {
            let end_early = async |tx: &mut Tx| {
                let _ = sql(tx, ending).await;
                sql(tx, last).await.map(drop)
            };
            let (outcome, attempts) = retried(&fenced, &pool, end_early).await;
            fails(OutcomeUnknown, outcome)?;
            ensure!(attempts == 1, "{ending}; {last}");
            let mut held = fenced.lock("a").await?;
            fails(OutcomeUnknown, held.write_on(without_codes(&pool), end_early).await)?;
        }
    }
    let mut held = fenced.lock("a").await?;
    let chained = held.write_on(on(&pool), async |tx| sql(tx, "CLOSE ALL; COMMIT AND CHAIN").await);
    fails(OutcomeUnknown, chained.await)?;
    place.expect(&[("a", 0)]).await
}

async fn another_driver_is_not_retried_after_a_lost_commit_reply(place: Pg) -> Result<()> {
    let (proxy, proxied) = place.proxied().await?;
    let (fenced, pool) = (fenced(&place).await?, proxied.pool(1).await?);
    // The latency leaves time to spoil the link between the last request and its reply.
    let last = AtomicU64::new(u64::MAX);
    let work = retried(&fenced, &pool, async |_| {
        last.store(proxy.traffic().requests + 2, SeqCst);
        proxy.set_latency(Duration::from_secs(2));
        Ok(())
    });
    let sabotage = async {
        let sent = || async { proxy.traffic().requests >= last.load(SeqCst) };
        eventually("the commit is sent", sent).await?;
        proxy.lose_replies();
        eventually("its reply is lost", || async { proxy.traffic().lost_bytes > 0 }).await?;
        proxy.heal();
        anyhow::Ok(())
    };
    let ((outcome, attempts), sabotage) = tokio::join!(work, sabotage);
    sabotage?;
    fails(OutcomeUnknown, outcome)?;
    ensure!(attempts == 1);
    place.expect(&[("a", 1)]).await
}

async fn another_driver_reads_after_its_abandoned_commit(place: Pg) -> Result<()> {
    let (mut claim, pool) = claim_and_pool(&place).await?;
    // The commit waits in a deferred trigger, for as long as the gate is locked.
    let slow_commits = "CREATE TABLE gate (); \
        CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS \
            'BEGIN LOCK gate; RETURN NULL; END'; \
        CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON cells INITIALLY DEFERRED \
            FOR EACH ROW EXECUTE FUNCTION pass()";
    place.link.execute(slow_commits).await?;
    let others = place.pool(2).await?;
    let mut gate = others.begin_with("BEGIN; LOCK gate").await?;
    tokio::select! {
        outcome = write(&mut claim, on(&pool)) => bail!("the commit ended: {outcome:?}"),
        waits = eventually("the commit waits", || place.has_waiter()) => waits?,
    }

    let waiters = "SELECT count(*) FROM pg_stat_activity \
                   WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let both_wait = || async { anyhow::Ok(place.link.query_text(waiters).await? == "2") };
    let mut look = std::pin::pin!(read(&mut claim, on(&others)));
    tokio::select! {
        found = &mut look => bail!("the read ran ahead of the commit: {found:?}"),
        waits = eventually("the read waits", both_wait) => waits?,
    }
    run::<Postgres>(&mut gate, "ROLLBACK").await?;
    ensure!(look.await? == 1);
    Ok(())
}

async fn another_driver_rolls_back_when_cancelled(place: Pg) -> Result<()> {
    let (mut claim, pool) = claim_and_pool(&place).await?;
    let staged = tokio::sync::Notify::new();
    let stuck = claim.write_on(on(&pool), async |tx| {
        add(tx, "a").await?;
        staged.notify_one();
        std::future::pending::<Result<(), _>>().await
    });
    tokio::select! {
        outcome = stuck => bail!("the work ended: {outcome:?}"),
        () = staged.notified() => {}
    }
    // The pool's next user finds the session as it was, and the fence is free.
    set::<Postgres>(&mut *pool.acquire().await?, "plain", 1).await?;
    drop(place.store().await?.evict_after(Duration::MAX).claim(token("a", 2)?).await?);
    place.expect(&[("a", 0), ("plain", 1)]).await
}
