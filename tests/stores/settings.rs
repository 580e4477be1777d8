//! No setting of the server or the session changes a result.

use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::{
    ErrorKind::{Invalid, Stale, Unavailable},
    Fenced, Store,
    sql::{self, Enforcement, Job},
};
use fenced_tests::{
    runner::Suite,
    servers::{Kind, Server},
};
use lock_core::Locks;
use sqlx::{MySql, Postgres, Sqlite, SqlitePool};

use crate::place::{Place, Sql, get, run, says, stage};

pub fn register<DB: Sql>(suite: &mut Suite) {
    let kind = DB::KIND;
    cases!(suite, DB, [a_sessions_settings_change_no_result]);
    if kind == Kind::Sqlite {
        return cases!(
            suite,
            Sqlite,
            [commits_are_flushed_on_a_plain_pool, a_file_with_no_journal_is_refused]
        );
    }
    let name = format!("{kind}::a_read_only_server_is_refused_until_it_takes_writes");
    suite.case(name, &[kind.into()], a_read_only_server_is_refused_until_it_takes_writes::<DB>);
    if kind == Kind::Postgres {
        cases!(suite, Postgres, [a_lock_name_that_depends_on_settings_is_refused]);
    }
    if kind == Kind::MySql {
        let name = "mysql::a_server_whose_crash_loses_commits_is_refused";
        suite.case(name, &[kind.into()], a_server_whose_crash_loses_commits_is_refused);
    }
}

async fn a_sessions_settings_change_no_result<DB: Sql>(place: Place<DB>) -> Result<()> {
    let settings: &[&str] = match DB::KIND {
        Kind::Sqlite => &["CREATE TEMP TABLE fenced_fences (x); CREATE TEMP TABLE fenced_jobs (x)"],
        Kind::Postgres => &[
            "SET bytea_output = escape; SET standard_conforming_strings = off; SET array_nulls = off",
            "SET default_transaction_isolation = serializable; SET default_transaction_deferrable = on",
        ],
        _ => &[
            "SET autocommit = 0",
            "SET completion_type = CHAIN",
            "SET sql_select_limit = 0, sql_safe_updates = 1",
            "SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES', time_zone = '+05:00'",
        ],
    };
    let fenced = Fenced::new(Locks::connect("memory://").await?, place.store().await?);
    for (round, setting) in settings.iter().enumerate() {
        let (odd, key) = (place.with_session(setting), format!("cell-{round}"));
        let (pool, locks) = (odd.pool(2).await?, fenced.locks().clone());
        let odd = Fenced::new(locks.clone(), Store::new(pool.clone()).await?);
        let job = Job::new(locks.namespace().clone(), "a".parse()?, &key)?;

        let guards = locks.lock_all(["a", "b"]).await?;
        let mut claim = odd.claim(guards.tokens()).await?;
        ensure!(!job.is_done(&pool).await? && !job.is_done_under(&mut claim).await?);
        let mut tx = stage(&mut claim, &key).await?;
        ensure!(job.record(&mut tx).await? && !job.record(&mut tx).await?, "{setting}: record");
        tx.commit().await?;
        ensure!(
            job.is_done(&pool).await? && job.is_done_under(&mut claim).await?,
            "{setting}: done"
        );
        place.expect(&[(&key, 1)]).await?;
        drop(fenced.store().resume(guards.tokens()).await?);

        odd.store().admin().revoke(&guards.tokens()[0]).await?;
        guards.release().await?;
        let pruned = odd.prune().await?;
        ensure!(pruned == 2, "{setting}: {pruned} pruned");
        fails(Stale, claim.read().await)?;
        odd.store().check().await?;
        ensure!(
            fenced.recover().await?.fence
                == claim.tokens()[0].number().max(claim.tokens()[1].number())
        );
    }
    Ok(())
}

async fn a_lock_name_that_depends_on_settings_is_refused(place: Place<Postgres>) -> Result<()> {
    place.link.execute("CREATE TABLE t (day date, rate float8, bytes bytea, id uuid)").await?;
    let (_, pool, namespace) = (place.store().await?, place.pool(1).await?, Default::default());
    let protect = |name| sql::protect(&pool, "t", name, &namespace, Enforcement::Reject);
    for name in ["{day}", "{rate}", "{bytes}"] {
        says(&fails(Invalid, protect(name).await)?, "settings")?;
    }
    Ok(protect("{id}").await.map(drop)?)
}

async fn commits_are_flushed_on_a_plain_pool(_: Place<Sqlite>) -> Result<()> {
    const LEVEL: &str = "SELECT synchronous FROM pragma_synchronous";
    const EXTRA: i64 = 3;
    let directory = tempfile::tempdir()?;
    let url = format!("sqlite://{}/plain.db?mode=rwc", directory.path().display());
    let pool = sqlx::pool::PoolOptions::<Sqlite>::new().max_connections(1).connect(&url).await?;
    let store = Store::new(pool.clone()).await?;
    let witness = format!(
        "PRAGMA synchronous = OFF; CREATE TABLE cells (k, v); \
         CREATE TEMP TRIGGER witness AFTER INSERT ON main.fenced_fences \
         BEGIN INSERT INTO cells SELECT 'claim', ({LEVEL}); END"
    );
    run::<Sqlite>(&mut *pool.acquire().await?, &witness).await?;

    let mut claim = store.claim(token("a", 1)?).await?;
    let mut tx = claim.begin().await?;
    ensure!(get::<Sqlite>(&mut tx, "claim").await? == EXTRA);
    ensure!(run::<Sqlite>(&mut tx, LEVEL).await? == EXTRA);
    tx.commit().await?;
    ensure!(run::<Sqlite>(&mut *pool.acquire().await?, LEVEL).await? == 0, "the setting leaked");
    Ok(())
}

async fn a_file_with_no_journal_is_refused(_: Place<Sqlite>) -> Result<()> {
    let directory = tempfile::tempdir()?;
    for mode in ["off", "memory"] {
        let options = sqlx::sqlite::SqliteConnectOptions::new().create_if_missing(true);
        let options = options.filename(directory.path().join(mode)).journal_mode(mode.parse()?);
        let pool = SqlitePool::connect_with(options).await?;
        says(&fails(Invalid, Store::new(pool).await)?, "journal")?;
    }
    Ok(())
}

/// The tests' user has every privilege, so on MySQL `read_only` itself would not stop it.
async fn a_read_only_server_is_refused_until_it_takes_writes<DB: Sql>() -> Result<()> {
    let server = Server::start(DB::KIND).await?;
    let place = Place::<DB>::create(server.link()).await?;
    let pool = place.pool(1).await?;
    let store = Store::new(pool.clone()).await?.evict_after(Duration::ZERO);
    let mut claim = store.claim(token("a", 1)?).await?;
    stage(&mut claim, "a").await?.commit().await?;

    place.set_read_only(&pool, true).await?;
    let next = token("a", 2)?;
    let (claimed, read, opened) = tokio::join!(store.claim(&next), claim.read(), place.store());
    says(&fails(Unavailable, claimed)?, "read-only")?;
    fails(Unavailable, read)?;
    fails(Unavailable, opened)?;
    fails(Unavailable, claim.begin().await)?;

    place.set_read_only(&pool, false).await?;
    stage(&mut claim, "b").await?.commit().await?;
    place.expect(&[("a", 1), ("b", 1)]).await
}

impl<DB: Sql> Place<DB> {
    /// Switches the whole server, and waits until `pool` has heard of it.
    async fn set_read_only(&self, pool: &sqlx::Pool<DB>, on: bool) -> Result<()> {
        if DB::KIND == Kind::MySql {
            return self.link.execute(&format!("SET GLOBAL read_only = {on}")).await;
        }
        self.link
            .execute(&format!("ALTER SYSTEM SET default_transaction_read_only = {on}"))
            .await?;
        self.link.execute("SELECT pg_reload_conf()").await?;
        fenced_tests::eventually("the session has reloaded its settings", || async {
            let sql = "SELECT current_setting('default_transaction_read_only')::boolean::int";
            anyhow::Ok(run::<DB>(&mut *pool.acquire().await?, sql).await? == i64::from(on))
        })
        .await
    }
}

async fn a_server_whose_crash_loses_commits_is_refused() -> Result<()> {
    let server = Server::builder(Kind::MySql).setting("innodb-flush-log-at-trx-commit", 0);
    let server = server.start().await?;
    let error = fails(Invalid, Place::<MySql>::at(server.link()).store().await)?;
    says(&error, "innodb_flush_log_at_trx_commit")
}
