//! The SQL that an administrator runs to set the locks up ahead of their first use.

use std::sync::LazyLock;

use super::routines;
use crate::sql::Home;
use crate::{Error, Result};

pub(super) const HOME: Home = Home::new("fenced_lock_version");
pub(super) const MYSQL: &str = concat!(
    include_str!("mysql/tables.sql"),
    "\n",
    include_str!("mysql/labels.sql"),
    "\n",
    include_str!("mysql/procedures.sql"),
    "\n",
    include_str!("mysql/version.sql")
);
pub(super) const SQLITE: &str =
    concat!(include_str!("sqlite/tables.sql"), "\n", include_str!("sqlite/labels.sql"));

/// A kind of SQL database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// PostgreSQL.
    Postgres,
    /// MySQL and MariaDB.
    MySql,
    /// SQLite.
    Sqlite,
}

/// The script that creates the lock tables and routines. It is safe to run again, also under
/// load, and brings older routines up to date. On Postgres it finds the schema that has the tables.
///
/// It is written for the database's own command-line client: MySQL's has `DELIMITER` lines.
pub fn schema(dialect: Dialect) -> &'static str {
    static POSTGRES: LazyLock<String> = LazyLock::new(|| postgres(&HOME));
    match dialect {
        Dialect::Postgres => &POSTGRES,
        Dialect::MySql => MYSQL,
        Dialect::Sqlite => SQLITE,
    }
}

/// Like [`schema`] on Postgres, for the set that clients choose with `fenced_schema=NAME`.
pub fn schema_in(name: &str) -> Result<String> {
    Ok(postgres(&HOME.named(Some(name))?))
}

pub(super) fn postgres(home: &Home) -> String {
    home.script(&format!(
        include_str!("postgres/install.sql"),
        tables = include_str!("postgres/tables.sql"),
        labels = include_str!("postgres/labels.sql"),
        versions = routines::function_versions(),
        version = routines::VERSION,
        functions = routines::functions(),
    ))
}

/// The statements that let `role` use the locks, once [`schema`] has run, and create nothing.
///
/// `role` is a plain name, which is quoted here. On MySQL it may be `user@host`. Fails on SQLite,
/// which has no roles, and on a name that is empty or has control characters.
pub fn grants(dialect: Dialect, role: &str) -> Result<String> {
    let quoted = quote_role(dialect, role)?;
    match dialect {
        Dialect::MySql => Ok(include_str!("mysql/grants.sql").replace("$role", &quoted)),
        _ => postgres_grants(&HOME, role),
    }
}

/// Like [`grants`] on Postgres, for what [`schema_in`] creates.
pub fn grants_in(name: &str, role: &str) -> Result<String> {
    postgres_grants(&HOME.named(Some(name))?, role)
}

fn postgres_grants(home: &Home, role: &str) -> Result<String> {
    let quoted = quote_role(Dialect::Postgres, role)?;
    Ok(home.grants(role, &include_str!("postgres/grants.sql").replace("$role", &quoted)))
}

/// `role` as it is written in a `GRANT` statement. See [`grants`] for what is accepted.
pub fn quote_role(dialect: Dialect, role: &str) -> Result<String> {
    let quote = |name: &str, mark: &str| {
        if name.is_empty() || name.contains(char::is_control) {
            return Err(Error::invalid("a role name cannot be empty or have control characters"));
        }
        Ok([mark, &name.replace(mark, &mark.repeat(2)), mark].concat())
    };
    match (dialect, role.rsplit_once('@')) {
        (Dialect::Postgres, _) => quote(role, "\""),
        (Dialect::MySql, None) => quote(role, "`"),
        (Dialect::MySql, Some((user, host))) => {
            // Accounts are often copied from MySQL's own output, as 'user'@'host'.
            let part = |part: &str| quote(unquoted(part), "`");
            Ok(format!("{}@{}", part(user)?, part(host)?))
        }
        (Dialect::Sqlite, _) => {
            Err(Error::invalid("SQLite has no roles: give write access to the file's directory"))
        }
    }
}

fn unquoted(part: &str) -> &str {
    let inside = |mark| part.strip_prefix(mark)?.strip_suffix(mark);
    inside('\'').or_else(|| inside('`')).unwrap_or(part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn role_names_stay_names() {
        let quoted = |dialect, role| quote_role(dialect, role).unwrap();
        assert_eq!(quoted(Dialect::Postgres, r#"a"; DROP x@y"#), r#""a""; DROP x@y""#);
        assert_eq!(quoted(Dialect::MySql, "a`b"), "`a``b`");
        assert_eq!(quoted(Dialect::MySql, "app@10.%"), "`app`@`10.%`");
        assert_eq!(quoted(Dialect::MySql, "'app'@'10.%'"), "`app`@`10.%`");
    }

    #[test]
    fn what_cannot_be_a_role_is_refused() {
        assert!(grants(Dialect::Postgres, "").is_err());
        assert!(grants(Dialect::MySql, "a\nb").is_err());
        assert!(grants(Dialect::Sqlite, "app").is_err());
    }
}
