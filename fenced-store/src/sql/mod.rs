//! The guard on sqlx pools.
//!
//! [`Store::new`](crate::Store::new) takes a pool directly. This module is for programs that start
//! from a URL, and for those whose schema is managed elsewhere.

mod dialect;
pub(crate) mod errors;
mod install;
mod jobs;
mod kinds;
mod mending;
#[cfg(feature = "mysql")]
mod mysql;
mod pages;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres")]
mod protect;
mod rows;
mod sessions;
#[cfg(feature = "sqlite")]
mod sqlite;
mod storage;
mod transaction;

use lock_core::Url;
use sqlx::pool::PoolOptions;
use sqlx::{ConnectOptions, Connection, Pool};

use self::dialect::Dialect;
pub use self::install::{Installed, installed};
pub use self::kinds::{installed_at, script, script_grants};
use self::pool::{Companion, find_primary};
pub use self::pool::{UnguardedRead, unguarded_read};
#[cfg(feature = "postgres")]
pub use self::postgres::schema::{grants_in, schema_in};
#[cfg(feature = "postgres")]
#[doc(hidden)]
pub use self::protect::{check_protection, protect, unprotect};
use crate::timeouts::CONNECT_TIMEOUT;
#[doc(hidden)]
pub use crate::{Enforcement, Job};
use crate::{Error, Result};

/// `sqlx::Postgres`, `sqlx::MySql` or `sqlx::Sqlite`. It cannot be implemented elsewhere.
pub trait SqlDatabase: Dialect {}

impl<DB: Dialect> SqlDatabase for DB {}

/// Opens a pool on a URL as Fenced reads it, or says within 8 s why it cannot.
///
/// Of several Postgres hosts it takes the first that accepts writes. When one of Fenced's calls on
/// the pool finds that server gone or read-only, the pool moves to the new primary.
///
/// A SQLite file is created if missing, and switched to write-ahead logging. Cancel-safe.
pub async fn connect<DB: SqlDatabase>(url: &Url, pool: PoolOptions<DB>) -> Result<Pool<DB>> {
    open(url, pool, true).await
}

/// Like [`connect`], but it neither creates nor changes a SQLite file.
pub async fn connect_existing<DB: SqlDatabase>(
    url: &Url,
    pool: PoolOptions<DB>,
) -> Result<Pool<DB>> {
    open(url, pool, false).await
}

async fn open<DB: Dialect>(url: &Url, pool: PoolOptions<DB>, create: bool) -> Result<Pool<DB>> {
    let connect = async {
        let servers = DB::servers(url, create)?;
        let [options] = &servers[..] else {
            let pool = pool.connect_lazy_with(find_primary::<DB>(servers.clone()).await?);
            Companion::of(&pool).set_servers(servers);
            return Ok(pool);
        };
        // A pool would retry a refused connection, and then report only that it had timed out.
        let mut connection = options.connect().await?;
        if create {
            DB::prepare(&mut connection).await?;
        }
        connection.close().await?;
        Ok(pool.connect_lazy_with(options.clone()))
    };
    tokio::time::timeout(CONNECT_TIMEOUT, connect)
        .await
        .unwrap_or_else(|_| Err(Error::unavailable(format!("no answer in {CONNECT_TIMEOUT:?}"))))
        .map_err(|error| error.context(format_args!("cannot use the store at {url}")))
}

/// The statements that create or upgrade the guard's tables and functions. They are safe to run
/// again, and on Postgres they find an existing store whatever the search path.
pub fn schema<DB: SqlDatabase>() -> &'static str {
    DB::schema()
}

/// The statements that let a role use what [`schema`] creates. None on SQLite, which has no roles.
///
/// `quoted_role` is SQL, as `lock_core::sql::quote_role` writes it.
pub fn grants<DB: SqlDatabase>(quoted_role: &str) -> String {
    DB::grants(quoted_role)
}

/// The tables in [`schema`]. A role needs `SELECT`, `INSERT`, `UPDATE` and `DELETE` on them.
pub const TABLES: [&str; 4] =
    ["fenced_store_version", "fenced_floors", "fenced_fences", "fenced_jobs"];

/// Bounds a step that runs outside a `Store`.
async fn bounded<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    crate::store::within(&*lock_core::runtime::tokio(), step).await
}
