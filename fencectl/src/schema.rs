//! `schema`.

use fenced_store::sql::{self, SqlDatabase};
use lock_core::Result;
use lock_core::sql::Dialect;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The kind of database
    #[arg(ignore_case = true)]
    kind: Kind,
    /// Also let this role use it all (on MySQL: USER or USER@HOST). May be repeated
    #[arg(long, value_name = "ROLE")]
    grant: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    #[value(alias = "postgresql")]
    Postgres,
    #[value(alias = "mariadb")]
    Mysql,
    #[value(alias = "sqlite3")]
    Sqlite,
}

pub fn schema(Args { kind, grant }: Args) -> Result<()> {
    output::print(match kind {
        Kind::Postgres => script::<sqlx::Postgres>(Dialect::Postgres, &grant)?,
        Kind::Mysql => script::<sqlx::MySql>(Dialect::MySql, &grant)?,
        Kind::Sqlite => script::<sqlx::Sqlite>(Dialect::Sqlite, &grant)?,
    })
}

fn script<DB: SqlDatabase>(dialect: Dialect, roles: &[String]) -> Result<String> {
    let mut parts =
        [lock_core::sql::schema(dialect), sql::schema::<DB>()].map(String::from).to_vec();
    for role in roles {
        parts.push(lock_core::sql::grants(dialect, role)?);
        parts.push(sql::grants::<DB>(&lock_core::sql::quote_role(dialect, role)?));
    }
    Ok(parts.join("\n"))
}
