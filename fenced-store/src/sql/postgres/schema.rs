//! Finding the store in a Postgres database, and the scripts that set it up.

use std::sync::LazyLock;

use lock_core::sql::Home;
use sqlx::postgres::PgConnectOptions;
use sqlx::{PgConnection, Postgres};

use super::guard::UNSEAL;
use super::{table_id, text};
use crate::sql::dialect::{Dialect, Versions};
use crate::sql::rows::number;
use crate::{ErrorKind, Result};

pub const HOME: Home = Home::new("fenced_store_version");

pub(super) static SCRIPT: LazyLock<String> = LazyLock::new(|| script(&HOME));

const ROUTINES: [&str; 7] = [
    include_str!("incarnation.sql"),
    include_str!("claim.sql"),
    include_str!("entered.sql"),
    include_str!("enter.sql"),
    include_str!("lone.sql"),
    include_str!("seal.sql"),
    include_str!("protect.sql"),
];

/// [`schema`](crate::sql::schema) for the store in a Postgres schema of this name, which clients
/// choose with `fenced_schema` in their URL. The script creates the schema if it is missing.
pub fn schema_in(schema: &str) -> Result<String> {
    Ok(script(&HOME.named(Some(schema))?))
}

/// [`grants`](crate::sql::grants) on what [`schema_in`] creates.
pub fn grants_in(schema: &str, quoted_role: &str) -> Result<String> {
    Ok(grants(&HOME.named(Some(schema))?, quoted_role))
}

pub(super) fn script(home: &Home) -> String {
    let Versions { tables, routines } = Postgres::VERSIONS;
    home.script(&format!(
        include_str!("install.sql"),
        tables = include_str!("tables.sql"),
        tables_version = tables,
        stored_routines = routines_version("'fenced_fences'::regclass").trim(),
        routines = ROUTINES
            .join("\n")
            .replace("$version", &routines.to_string())
            .replace("$unseal", UNSEAL.trim()),
        routines_version = routines,
    ))
}

pub(super) fn grants(home: &Home, quoted_role: &str) -> String {
    let unquoted = quoted_role.strip_prefix('"').and_then(|role| role.strip_suffix('"'));
    let role = unquoted.map_or(quoted_role.to_ascii_lowercase(), |role| role.replace("\"\"", "\""));
    home.grants(&role, &include_str!("grants.sql").replace("$role", quoted_role))
}

fn routines_version(fences: &str) -> String {
    format!(include_str!("routines_version.sql"), fences = fences)
}

/// A condition: no routine that the script creates is missing.
pub(super) fn has_routines(site: &str) -> String {
    let definitions = ROUTINES.iter().flat_map(|sql| sql.split("CREATE OR REPLACE ").skip(1));
    let names: Vec<_> = definitions.filter_map(|it| it.split([' ', '(']).nth(1)).collect();
    format!(
        "('{{{}}}'::name[] <@ ARRAY(SELECT proname FROM pg_catalog.pg_proc \
         WHERE proname ^@ 'fenced_' AND pronamespace = to_regnamespace({})))",
        names.join(","),
        text(site),
    )
}

pub(super) async fn find(
    connection: &mut PgConnection,
    options: &PgConnectOptions,
) -> Result<Option<(String, Versions)>> {
    let Some(site) = HOME.chosen_by(options)?.find(connection).await? else { return Ok(None) };
    let tables = format!("SELECT max(version) FROM {site}.fenced_store_version");
    let tables =
        number::<Postgres>(connection, &tables).await.map_err(|error| match error.kind() {
            ErrorKind::Invalid => error.context(format_args!(
                "this database's store is in the schema {site}, and the role needs the output of \
                 `fencectl schema postgres --grant ROLE`"
            )),
            _ => error,
        })?;
    let routines = routines_version(&table_id(&site, "fenced_fences"));
    let routines = number::<Postgres>(connection, &routines).await?;
    Ok(Some((site, Versions { tables, routines })))
}
