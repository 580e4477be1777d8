//! Set-up for a database whose kind is known at run time alone.

use lock_core::Url;
use lock_core::sql::Dialect as Kind;
use lock_core::url::Scheme;
use sqlx::pool::PoolOptions;

use super::dialect::Dialect;
use super::{Installed, connect_existing, installed};
use crate::{Error, Result};

/// Evaluates `$body` with `$DB` naming the database of this kind, if the build has it.
macro_rules! with_database {
    ($kind:expr, $DB:ident => $body:expr) => {
        match $kind {
            #[cfg(feature = "postgres")]
            Kind::Postgres => {
                type $DB = sqlx::Postgres;
                $body
            }
            #[cfg(feature = "mysql")]
            Kind::MySql => {
                type $DB = sqlx::MySql;
                $body
            }
            #[cfg(feature = "sqlite")]
            Kind::Sqlite => {
                type $DB = sqlx::Sqlite;
                $body
            }
            #[allow(unreachable_patterns, reason = "the arms depend on the features")]
            kind => Err(Error::invalid(format!("this build has no {kind:?} store"))),
        }
    };
}

/// [`installed`] for the database at a URL. It creates no SQLite file, and keeps no connection.
pub async fn installed_at(url: &Url) -> Result<Installed> {
    let kind = match url.scheme() {
        Scheme::Postgres => Kind::Postgres,
        Scheme::MySql => Kind::MySql,
        Scheme::Sqlite => Kind::Sqlite,
        _ => return Err(Error::invalid(format!("{url} is not a SQL database"))),
    };
    with_database!(kind, DB => look::<DB>(url).await)
}

async fn look<DB: Dialect>(url: &Url) -> Result<Installed> {
    let pool = connect_existing(url, PoolOptions::<DB>::new()).await?;
    let found = installed(&pool).await.map_err(|error| error.context(url))?;
    pool.close().await;
    Ok(found)
}

/// [`schema`](super::schema) as a script for the database's own command-line client. On MySQL it
/// also creates `fenced_enter`, and so has `DELIMITER` lines.
pub fn script(kind: Kind) -> Result<String> {
    with_database!(kind, DB => Ok(DB::client_script()))
}

/// [`grants`](super::grants) on what [`script`] creates.
pub fn script_grants(kind: Kind, quoted_role: &str) -> Result<String> {
    with_database!(kind, DB => Ok(DB::client_grants(quoted_role)))
}
