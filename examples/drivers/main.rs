//! Runs each driver's withdrawal on a throw-away Postgres, with a holder that freezes.
//!
//! `tests/run --test drivers`

mod with_diesel;
mod with_sea_orm;
mod with_tokio_postgres;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use fenced_store::{AnyDb, Fenced, Locks, Store};
use fenced_tests::servers::{self, Kind, Link};
use fenced_tests::{eventually, runner::Suite};
use sqlx::{Connection, PgConnection};

fn main() -> ExitCode {
    let mut suite = Suite::new();
    register(&mut suite, "tokio_postgres", |fenced, url| {
        with_tokio_postgres::withdraw(fenced, url, 7, 70)
    });
    register(&mut suite, "diesel", |fenced, url| with_diesel::withdraw(fenced, url, 7, 70));
    register(&mut suite, "sea_orm", |fenced, url| async {
        with_sea_orm::withdraw(fenced, sea_orm::Database::connect(url).await?, 7, 70).await
    });
    suite.run()
}

/// Withdraws 70 from an account of 100.
type Withdraw<F> = fn(Fenced<AnyDb>, String) -> F;

fn register<F>(suite: &mut Suite, driver: &str, withdraw: Withdraw<F>)
where
    F: Future<Output = Result<bool>> + Send + 'static,
{
    let needs = [Kind::Postgres.into()];
    // The first lock stops the holder's SELECT, and the second lets it get as far as its UPDATE.
    for (step, lock) in
        [("read", "BEGIN; LOCK accounts"), ("write", "BEGIN; LOCK accounts IN SHARE MODE")]
    {
        let name = format!("{driver}::a_holder_frozen_in_its_{step}_overdraws_nothing");
        suite.case(name, &needs, move || frozen_holder(withdraw, lock));
    }
    suite.case(format!("{driver}::a_conflict_is_retried"), &needs, move || conflict(withdraw));
}

async fn bank() -> Result<(Link, Fenced<AnyDb>)> {
    let link = servers::shared(Kind::Postgres).await?.database_link().await?;
    link.execute("CREATE TABLE accounts AS SELECT 7::bigint AS id, 100::bigint AS balance").await?;
    let fenced =
        Fenced::new(Locks::connect(link.to_string()).await?, Store::new(link.to_string()).await?);
    Ok((link, fenced))
}

async fn frozen_holder<F>(withdraw: Withdraw<F>, lock: &'static str) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    let (link, fenced) = bank().await?;
    let mut blocker = PgConnection::connect(&link.to_string()).await?;
    let blocking = blocker.begin_with(lock).await?;

    // It freezes by being polled no more, from the moment that it waits for the table.
    let mut frozen = Box::pin(withdraw(fenced.clone(), link.to_string()));
    let waiters = "SELECT count(*) FROM pg_locks WHERE relation = 'accounts'::regclass AND NOT granted \
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    let waits = || async { anyhow::Ok(link.query_text(waiters).await? == "1") };
    tokio::select! {
        outcome = &mut frozen => bail!("the holder was not stopped: {outcome:?}"),
        waiting = eventually("the holder waits", waits) => waiting?,
    }
    blocking.rollback().await?;
    fenced.locks().admin().break_lock("account/7").await?;

    ensure!(withdraw(fenced, link.to_string()).await?, "the successor was refused");
    let fence = || link.query_text("SELECT number FROM fenced_fences");
    let successors = fence().await?;
    ensure!(!frozen.await?, "the thawed holder withdrew as well");
    ensure!(fence().await? != successors, "the thawed holder did not start again from the lock");
    ensure!(link.query_text("SELECT balance FROM accounts").await? == "30");
    Ok(())
}

/// Shows that the driver's SQLSTATE is found.
async fn conflict<F: Future<Output = Result<bool>>>(withdraw: Withdraw<F>) -> Result<()> {
    let (link, fenced) = bank().await?;
    let fail_once = "CREATE SEQUENCE attempts; \
        CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
            IF nextval('attempts') = 1 THEN RAISE deadlock_detected; END IF; RETURN NEW; END $$; \
        CREATE TRIGGER fail_once BEFORE UPDATE ON accounts FOR EACH ROW EXECUTE FUNCTION fail_once()";
    link.execute(fail_once).await?;
    ensure!(withdraw(fenced, link.to_string()).await?);
    ensure!(
        link.query_text("SELECT balance || '/' || last_value FROM accounts, attempts").await?
            == "30/2"
    );
    Ok(())
}
