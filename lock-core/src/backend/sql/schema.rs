//! The SQL that an administrator runs to set the locks up ahead of their first use.

use crate::{Error, Result};

pub(super) const POSTGRES: &str = concat!(
    include_str!("postgres/tables.sql"),
    "\n",
    include_str!("postgres/functions.sql"),
    "\n",
    include_str!("postgres/shortcuts.sql")
);
pub(super) const MYSQL: &str =
    concat!(include_str!("mysql/tables.sql"), "\n", include_str!("mysql/procedures.sql"));
pub(super) const SQLITE: &str = include_str!("sqlite/tables.sql");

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

/// The script that creates the lock tables and routines. It is safe to run again.
///
/// It is written for the database's own command-line client: MySQL's has `DELIMITER` lines.
pub fn schema(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Postgres => POSTGRES,
        Dialect::MySql => MYSQL,
        Dialect::Sqlite => SQLITE,
    }
}

/// The statements that let `role` use the locks, once [`schema`] has run, and create nothing.
///
/// `role` is a plain name, which is quoted here. On MySQL it may be `user@host`. Fails on SQLite,
/// which has no roles, and on a name that is empty or has control characters.
pub fn grants(dialect: Dialect, role: &str) -> Result<String> {
    let script = match dialect {
        Dialect::MySql => include_str!("mysql/grants.sql"),
        _ => include_str!("postgres/grants.sql"),
    };
    Ok(script.replace("$role", &quote_role(dialect, role)?))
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
