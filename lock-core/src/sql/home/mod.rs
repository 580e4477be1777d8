//! Which schema of a Postgres database has Fenced's tables.
//!
//! Two clients that share data and not fences exclude nobody. So the tables are looked for in the
//! catalogue, and never along a search path, which differs from role to role.

use crate::{Error, Result};

/// Postgres cuts longer names short.
const MAX_NAME: usize = 63;

/// How to find one set of tables, the locks' or the store's, in a Postgres database.
#[derive(Clone, Debug)]
pub struct Home {
    marker: &'static str,
    schema: Option<String>,
}

impl Home {
    /// The database's one set that includes the table `marker`.
    pub const fn new(marker: &'static str) -> Self {
        Self { marker, schema: None }
    }

    /// The set in `schema`, if one is given. The name is first taken exactly, and then as SQL
    /// would read it.
    pub fn named(self, schema: Option<&str>) -> Result<Self> {
        Ok(Self { schema: schema.map(checked).transpose()?.map(String::from), ..self })
    }

    /// One statement that runs the PL/pgSQL `body` with the set's schema alone on the search path.
    ///
    /// Such statements take turns. If there is no set yet, its schema is the named one or else the
    /// first on the caller's path. In `body`, `home` is that schema's name, `homes` is `NULL` for a
    /// new set, and a function that has `SET search_path FROM CURRENT` stays with its own set.
    pub fn script(&self, body: &str) -> String {
        let turn = "PERFORM pg_advisory_xact_lock(hashtextextended(marker, 0));";
        self.block(turn, &format!(include_str!("install.sql"), body = body.trim()))
    }

    /// One statement that lets `role` into the set's schema, and runs `grants` there.
    pub fn grants(&self, role: &str, grants: &str) -> String {
        let role = literal(Some(role));
        self.block("", &format!(include_str!("grant.sql"), role = role, body = grants.trim()))
    }

    fn block(&self, turn: &str, body: &str) -> String {
        let typed = self.schema.as_deref();
        let block = format!(
            include_str!("find.sql"),
            marker = literal(Some(self.marker)),
            typed = literal(typed),
            as_read = literal(typed.map(as_sql_reads).as_deref()),
            turn = turn,
            body = body.trim(),
        );
        let mut quote = "$fenced".to_owned();
        while block.contains(&quote) {
            quote.push('_');
        }
        format!("DO {quote}$\n{block}{quote}$;\n")
    }
}

/// The name travels at the end of the application name. That is the one option which a pool gives
/// back and which every pooler lets through.
#[cfg(feature = "sqlx-postgres")]
const CARRIER: &str = "fenced_schema=";

/// Makes the locks and the store on these options keep their tables in `schema`, as the URL
/// parameter `fenced_schema` does. Call it after setting `application_name`, which it adds to.
#[cfg(feature = "sqlx-postgres")]
pub fn in_schema(
    options: sqlx::postgres::PgConnectOptions,
    schema: &str,
) -> Result<sqlx::postgres::PgConnectOptions> {
    let name = options.get_application_name().and_then(|name| name.split(CARRIER).next());
    let name = format!("{} {CARRIER}{}", name.unwrap_or_default().trim(), checked(schema)?);
    Ok(options.application_name(name.trim_start()))
}

#[cfg(feature = "sqlx-postgres")]
impl Home {
    /// The set in the schema that `options` name, if they do. See [`in_schema`].
    pub fn chosen_by(self, options: &sqlx::postgres::PgConnectOptions) -> Result<Self> {
        let carried = options.get_application_name().and_then(|name| name.split_once(CARRIER));
        self.named(carried.map(|(_, schema)| schema))
    }

    /// The set's schema, quoted for SQL, or `None` if there is no set. It changes nothing, and
    /// fails if the database has several that it could be.
    pub async fn find(&self, connection: &mut sqlx::PgConnection) -> Result<Option<String>> {
        use sqlx::{AssertSqlSafe, Executor, Row};

        let keep = "PERFORM set_config('fenced.home', concat(quote_ident(homes[1])), true);";
        let sql = self.block("", keep) + "SELECT pg_catalog.current_setting('fenced.home')";
        let rows = connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql))).await?;
        let home: Option<String> = rows.first().map(|row| row.try_get(0)).transpose()?;
        Ok(home.filter(|home| !home.is_empty()))
    }
}

fn checked(schema: &str) -> Result<&str> {
    let schema = schema.trim();
    let fits = (1..=MAX_NAME).contains(&as_sql_reads(schema).len());
    if !fits || schema.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "a schema's name is 1 to {MAX_NAME} bytes with no control characters, not {schema:?}"
        )));
    }
    Ok(schema)
}

fn as_sql_reads(name: &str) -> String {
    match name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => name.to_ascii_lowercase(),
    }
}

fn literal(text: Option<&str>) -> String {
    let escape = |text: &str| format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"));
    text.map_or_else(|| "NULL".to_owned(), escape)
}
