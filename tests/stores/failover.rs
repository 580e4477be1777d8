//! The guard on a primary with a standby.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use fenced_store::{Claim, ErrorKind, Fenced, Store, Token, sql::Job};
use fenced_tests::{
    eventually,
    proxy::Proxy,
    runner::Suite,
    servers::{Kind, Pair, Replication, Server},
};
use lock_core::{Locks, Namespace, Severity};
use sqlx::Pool;

use crate::place::{Place, Sql, get, stage};

/// Adds cases as `kind::failover::case`. Each is an `async fn(Rig<DB>) -> Result<()>`.
macro_rules! on_a_pair {
    ($suite:expr, [$($case:ident),+ $(,)?]) => {{$(
        let name = format!("{}::failover::{}", DB::KIND, stringify!($case));
        $suite.case(name, &[DB::KIND.into()], || async { $case(Rig::<DB>::start().await?).await });
    )+}};
}

pub fn register<DB: Sql>(suite: &mut Suite) {
    if DB::KIND == Kind::Sqlite {
        return;
    }
    on_a_pair!(
        suite,
        [
            a_read_passes_over_a_standby_that_lacks_the_holders_own_write,
            a_new_claim_cannot_read_on_an_old_primary_that_still_takes_writes,
            a_stale_holder_stays_stale_when_its_successors_claim_is_lost,
            a_claim_whose_first_commit_was_lost_cannot_make_its_second,
            a_promotion_ends_every_claim_and_new_grants_work,
            failing_back_revives_no_claim,
            a_standby_is_never_believed,
            an_asynchronous_standby_is_reported,
        ]
    );
    if DB::KIND == Kind::Postgres {
        on_a_pair!(suite, [a_point_in_time_restore_ends_every_claim]);
    }
}

/// An asynchronous pair, and a store that reaches it at an address which can move.
struct Rig<DB: Sql> {
    pair: Pair,
    address: Proxy,
    pool: Pool<DB>,
    store: Store<DB>,
}

impl<DB: Sql> Rig<DB> {
    async fn start() -> Result<Self> {
        let pair = Pair::start(DB::KIND, Replication::Asynchronous).await?;
        let primary = pair.primary();
        primary.execute("CREATE TABLE cells (k VARCHAR(40) PRIMARY KEY, v BIGINT)").await?;
        let address = Proxy::start(primary.address()).await?;
        let pool = Place::<DB>::at(primary.link()).via(address.address()).pool(4).await?;
        Ok(Self { store: Store::new(pool.clone()).await?, pair, address, pool })
    }

    async fn claim(&self, name: &str, number: i64) -> Result<Claim<DB>> {
        let grant = u128::try_from(number)?.into();
        let token = Token::new(Namespace::default(), name.parse()?, number, grant)?;
        Ok(self.store.claim(token).await?)
    }

    /// The standby gets what is committed so far, and no more.
    async fn lag(&self) -> Result<()> {
        self.pair.catch_up().await.map(|()| self.pair.hold_back())
    }

    /// Takes every connection to `server`.
    fn reach(&self, server: &Server) -> Result<()> {
        self.address.repoint(server.address()).map(|()| self.address.cut())
    }

    async fn fail_over(&self) -> Result<()> {
        self.pair.fail_over().await?;
        self.reach(self.pair.primary())
    }

    /// Reads while the address leads to the other server, and moves it once that has been reached.
    async fn read_astray(&self, claim: &mut Claim<DB>, key: &str) -> Result<i64> {
        self.reach(self.pair.standby())?;
        let before = self.address.traffic().connections;
        let read = async { anyhow::Ok(get::<DB>(&mut *claim.read().await?, key).await?) };
        let follow = async {
            let reached = || async { self.address.traffic().connections > before };
            eventually("the read reaches the other server", reached).await?;
            self.address.repoint(self.pair.primary().address())
        };
        Ok(tokio::try_join!(read, follow)?.0)
    }

    async fn expect(&self, server: &Server, cells: &[(&str, i64)]) -> Result<()> {
        Place::<DB>::at(server.link()).expect(cells).await
    }

    /// One claim for each way in, so that none is refused on the strength of another's refusal.
    async fn holders(&self, label: &str, number: i64) -> Result<Vec<Claim<DB>>> {
        let mut claims = Vec::new();
        for way in ["begin", "read", "resume", "claim", "enter"] {
            claims.push(self.claim(&format!("{label}/{way}"), number).await?);
        }
        Ok(claims)
    }

    async fn expect_shut_out(&self, holders: &mut [Claim<DB>]) -> Result<()> {
        let [begin, read, resume, claim, enter] = holders else { unreachable!() };
        fails(ErrorKind::Stale, begin.begin().await)?;
        fails(ErrorKind::Stale, read.read().await)?;
        let stranger = Store::new(self.pool.clone()).await?;
        fails(ErrorKind::Stale, stranger.resume(resume.tokens()).await)?;
        fails(ErrorKind::Stale, stranger.claim(claim.tokens()).await)?;
        if DB::KIND == Kind::Postgres {
            let sql = format!("SELECT fenced_enter('{}')", enter.tokens()[0]);
            let refusal = self.pair.primary().execute(&sql).await.err().context("it entered")?;
            ensure!(refusal.to_string().contains("stale"), "{refusal}");
        }
        Ok(())
    }

    /// Holders that were refused, for successors whose claims the standby lacks.
    async fn superseded(&self) -> Result<Vec<Claim<DB>>> {
        let mut holders = self.holders("superseded", 1).await?;
        self.lag().await?;
        drop(self.holders("superseded", 2).await?);
        self.expect_shut_out(&mut holders).await.map(|()| holders)
    }
}

fn fails<T: Debug>(kind: ErrorKind, outcome: fenced_store::Result<T>) -> Result<()> {
    ensure!(outcome.as_ref().is_err_and(|it| it.kind() == kind), "not {kind:?}: {outcome:?}");
    Ok(())
}

async fn write<DB: Sql>(claim: &mut Claim<DB>, key: &str) -> Result<()> {
    Ok(stage(claim, key).await?.commit().await?)
}

async fn a_read_passes_over_a_standby_that_lacks_the_holders_own_write<DB: Sql>(
    rig: Rig<DB>,
) -> Result<()> {
    let mut claim = rig.claim("x", 1).await?;
    rig.lag().await?;
    write(&mut claim, "own").await?;
    rig.expect(rig.pair.standby(), &[("own", 0)]).await?;
    assert_eq!(rig.read_astray(&mut claim, "own").await?, 1);
    Ok(())
}

async fn a_new_claim_cannot_read_on_an_old_primary_that_still_takes_writes<DB: Sql>(
    rig: Rig<DB>,
) -> Result<()> {
    drop(rig.claim("x", 1).await?);
    rig.lag().await?;
    rig.pair.promote().await?;
    rig.reach(rig.pair.primary())?;
    let mut claim = rig.claim("x", 2).await?;
    write(&mut claim, "new").await?;
    rig.reach(rig.pair.standby())?;
    ensure!(claim.read().await.is_err(), "it read on the old primary");
    Ok(())
}

async fn a_stale_holder_stays_stale_when_its_successors_claim_is_lost<DB: Sql>(
    rig: Rig<DB>,
) -> Result<()> {
    let mut holders = rig.superseded().await?;
    rig.fail_over().await?;
    rig.expect_shut_out(&mut holders).await
}

async fn a_claim_whose_first_commit_was_lost_cannot_make_its_second<DB: Sql>(
    rig: Rig<DB>,
) -> Result<()> {
    let mut claim = rig.claim("transfer", 1).await?;
    rig.lag().await?;
    write(&mut claim, "debit").await?;
    rig.fail_over().await?;
    rig.expect(rig.pair.primary(), &[("debit", 0)]).await?;
    fails(ErrorKind::Stale, claim.begin().await)
}

async fn a_promotion_ends_every_claim_and_new_grants_work<DB: Sql>(rig: Rig<DB>) -> Result<()> {
    rig.pair.set_replication(Replication::Synchronous).await?;
    let fenced = Fenced::new(Locks::connect("memory://").await?, rig.store.clone());
    let guard = fenced.locks().lock("x").await?;
    write(&mut fenced.claim(guard.token()).await?, "old").await?;
    let mut holders = rig.holders("idle", 1).await?;
    rig.fail_over().await?;

    rig.expect_shut_out(&mut holders).await?;
    // It still holds its lock, and that is no sign of a damaged lock service.
    fails(ErrorKind::Stale, fenced.claim(guard.token()).await)?;
    guard.release().await?;
    let work = async |claim: &mut Claim<DB>| {
        write(claim, "new").await?;
        assert_eq!(get::<DB>(&mut *claim.read().await?, "old").await?, 1);
        write(claim, "newer").await
    };
    fenced.run("x", work).await?;
    rig.expect(rig.pair.primary(), &[("new", 1), ("newer", 1)]).await
}

async fn failing_back_revives_no_claim<DB: Sql>(rig: Rig<DB>) -> Result<()> {
    let mut refused = rig.holders("refused", 1).await?;
    let mut halfway = rig.claim("halfway", 1).await?;
    let mut superseded = rig.superseded().await?;
    write(&mut halfway, "lost").await?;
    rig.fail_over().await?;
    rig.expect_shut_out(&mut refused).await?;
    crate::place::until_a_later_second().await?;
    rig.pair.rebuild_standby(Replication::Synchronous).await?;
    rig.fail_over().await?;

    rig.expect_shut_out(&mut refused).await.context("refused by the second server")?;
    fails(ErrorKind::Stale, halfway.begin().await).context("its commit was lost")?;
    rig.expect_shut_out(&mut superseded).await.context("refused by the first server")?;
    write(&mut rig.claim("halfway", 2).await?, "new").await
}

async fn a_point_in_time_restore_ends_every_claim<DB: Sql>(rig: Rig<DB>) -> Result<()> {
    let primary = rig.pair.primary();
    rig.lag().await?;
    let mut holders = rig.holders("holder", 1).await?;
    write(&mut holders[0], "kept").await?;
    primary.execute("SELECT pg_create_restore_point('point')").await?;
    write(&mut rig.claim("holder/begin", 2).await?, "undone").await?;
    primary.restore_to("point", rig.pair.standby()).await?;

    rig.expect(primary, &[("kept", 1), ("undone", 0)]).await?;
    rig.expect_shut_out(&mut holders).await?;
    write(&mut rig.claim("holder/begin", 3).await?, "new").await
}

async fn a_standby_is_never_believed<DB: Sql>(rig: Rig<DB>) -> Result<()> {
    let fenced = Fenced::new(Locks::connect("memory://").await?, rig.store.clone());
    fenced.run("idle", async |_| anyhow::Ok(())).await?;
    rig.lag().await?;
    // The standby has no record of the job, no claim to revoke, and a lower highest fence.
    let job = Job::new(Namespace::default(), "job".parse()?, "today")?;
    let mut claim = rig.claim("job", 100).await?;
    let mut tx = claim.begin().await?;
    job.record(&mut tx).await?;
    tx.commit().await?;

    rig.reach(rig.pair.standby())?;
    // Or each would fail for the cut alone.
    let reconnect = async || {
        let works = || async { rig.pool.begin().await?.rollback().await.map(|()| true) };
        eventually("the pool reaches the standby", works).await
    };
    reconnect().await?;
    fails(ErrorKind::Unavailable, job.is_done(&rig.pool).await)?;
    reconnect().await?;
    fails(ErrorKind::Unavailable, fenced.break_lock("job").await)?;
    reconnect().await?;
    fails(ErrorKind::Unavailable, fenced.recover().await)?;
    reconnect().await?;
    fails(ErrorKind::Unavailable, fenced.prune().await)?;
    let fences = rig.pair.standby().link().query_text("SELECT COUNT(*) FROM fenced_fences").await?;
    assert_eq!(fences, "1");

    // No connection to the standby is left in the pool.
    rig.address.repoint(rig.pair.primary().address())?;
    eventually("the job is done", || job.is_done(&rig.pool)).await
}

async fn an_asynchronous_standby_is_reported<DB: Sql>(rig: Rig<DB>) -> Result<()> {
    let warns = async || {
        let findings = rig.store.check().await?;
        anyhow::Ok(findings.iter().any(|it| it.topic == "replicas" && it.severity != Severity::Ok))
    };
    ensure!(warns().await?, "{:?}", rig.store.check().await?);
    rig.pair.set_replication(Replication::Synchronous).await?;
    ensure!(!warns().await?, "{:?}", rig.store.check().await?);
    Ok(())
}
