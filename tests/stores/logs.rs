//! sqlx logs slow statements by default, and all of them on request. None holds a usable token.

use std::{io, sync::LazyLock};

use anyhow::{Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::{ErrorKind::Stale, Store};
use fenced_tests::{runner::Suite, servers, servers::Kind};
use parking_lot::Mutex;
use sqlx::{ConnectOptions, pool::PoolOptions};
use tracing_subscriber::filter::LevelFilter;

use crate::place::{Place, Sql, stage};

pub fn register<DB: Sql>(suite: &mut Suite) {
    cases!(suite, DB, [no_usable_token_is_logged]);
}

/// What this process has logged as errors, which is the level that this case gives its statements.
static LOG: LazyLock<Mutex<Vec<u8>>> = LazyLock::new(|| {
    tracing_subscriber::fmt().with_max_level(LevelFilter::ERROR).with_writer(|| Writer).init();
    Mutex::default()
});

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn no_usable_token_is_logged<DB: Sql>(place: Place<DB>) -> Result<()> {
    LazyLock::force(&LOG);
    let options = (*place.pool(1).await?.connect_options()).clone();
    let pool = PoolOptions::<DB>::new().connect_lazy_with(options.log_statements("error".parse()?));
    let store = Store::new(pool).await?;

    let name = format!("logged-{}", DB::KIND);
    let (old, new) = (token(&name, 1)?, token(&name, 2)?);
    let mut claim = store.claim(&old).await?;
    drop(claim.read().await?);
    stage(&mut claim, "a").await?.commit().await?;
    // Where it can be evicted, it blocks the next claim until then.
    let frozen = if DB::KIND == Kind::Sqlite { None } else { Some(claim.begin().await?) };
    drop(store.claim(&new).await?);
    drop(frozen);
    fails(Stale, claim.begin().await)?;

    let ours = String::from_utf8_lossy(&LOG.lock()).to_lowercase();
    let name_in_hex: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
    ensure!(ours.contains(&name_in_hex), "the statements were not logged");
    let servers = servers::shared(DB::KIND).await?.log().to_lowercase();
    for grant in [old.grant().to_string(), new.grant().to_string()] {
        ensure!(!ours.contains(&grant), "sqlx logged a grant id");
        ensure!(!servers.contains(&grant), "the server logged a grant id");
    }
    Ok(())
}
