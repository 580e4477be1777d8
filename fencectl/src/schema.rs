//! `schema`.

use fenced_store::sql;
use lock_core::sql::{self as locks, Dialect};
use lock_core::{Error, Result};

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The kind of database
    #[arg(ignore_case = true)]
    kind: Kind,
    /// Also let this role use it all (on MySQL: USER or USER@HOST). May be repeated
    #[arg(long, value_name = "ROLE")]
    grant: Vec<String>,
    /// Set up one half alone [default: both]
    #[arg(long, value_name = "HALF", ignore_case = true)]
    only: Option<Half>,
    /// On Postgres: the set of tables that URLs choose with fenced_schema=NAME
    #[arg(long, value_name = "NAME")]
    schema: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Half {
    Locks,
    Store,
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

pub fn schema(args: Args) -> Result<()> {
    let dialect = match args.kind {
        Kind::Postgres => Dialect::Postgres,
        Kind::Mysql => Dialect::MySql,
        Kind::Sqlite => Dialect::Sqlite,
    };
    output::print(script(dialect, &args)?)
}

fn script(dialect: Dialect, args: &Args) -> Result<String> {
    let named = args.schema.as_deref();
    if named.is_some() && dialect != Dialect::Postgres {
        return Err(Error::invalid("--schema is for Postgres: elsewhere a database has one set"));
    }
    let halves = args.only.as_ref().map_or(&[Half::Locks, Half::Store][..], std::slice::from_ref);
    let mut parts = Vec::new();
    for half in halves {
        parts.push(match (half, named) {
            (Half::Locks, None) => locks::schema(dialect).to_owned(),
            (Half::Locks, Some(name)) => locks::schema_in(name)?,
            (Half::Store, None) => sql::script(dialect)?,
            (Half::Store, Some(name)) => sql::schema_in(name)?,
        });
    }
    for role in &args.grant {
        let quoted = locks::quote_role(dialect, role)?;
        for half in halves {
            parts.push(match (half, named) {
                (Half::Locks, None) => locks::grants(dialect, role)?,
                (Half::Locks, Some(name)) => locks::grants_in(name, role)?,
                (Half::Store, None) => sql::script_grants(dialect, &quoted)?,
                (Half::Store, Some(name)) => sql::grants_in(name, &quoted)?,
            });
        }
    }
    Ok(parts.join("\n"))
}
