//! How a changed routine reaches a database that has the old one. Routines have versions apart from
//! the tables, and clients of several builds call them side by side.
//!
//! A Postgres function is replaced in place, atomically and with its grants, so a new version must
//! still serve the calls of older builds. Each body starts with its version. An older script that
//! puts its own bodies back thus takes their version back too.
//!
//! MySQL can only drop a procedure and create it again, which fails the calls in between and loses
//! its grants. So there a procedure never changes: the next version gets a name of its own, such as
//! `fenced_lock_renew_2`, and the old one stays for the clients that call it.

/// The version of the Postgres functions. A body with no version has version 1.
pub(super) const VERSION: i64 = 3;

const FUNCTIONS: &str = concat!(
    include_str!("postgres/functions.sql"),
    "\n",
    include_str!("postgres/exchange.sql"),
    "\n",
    include_str!("postgres/older.sql")
);

#[cfg(any(test, feature = "mysql"))]
pub(super) const PROCEDURES: &str = include_str!("mysql/procedures.sql");

/// The statements that create or replace the Postgres functions.
pub(super) fn functions() -> String {
    FUNCTIONS.replace("AS $$", &format!("AS $$ /* version {VERSION} */"))
}

/// A query for the `oldest` and the `newest` version among the Postgres functions.
pub(super) fn function_versions() -> String {
    let names: Vec<_> = defined(FUNCTIONS, "CREATE OR REPLACE FUNCTION ").collect();
    format!(include_str!("postgres/versions.sql"), names = names.join(","))
}

#[cfg(any(test, feature = "mysql"))]
pub(super) fn procedure_names() -> impl Iterator<Item = &'static str> {
    defined(PROCEDURES, "CREATE PROCEDURE IF NOT EXISTS ")
}

fn defined(script: &'static str, opening: &'static str) -> impl Iterator<Item = &'static str> {
    script.split(opening).skip(1).filter_map(|definition| definition.split('(').next())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of the SQL apart from its comments and layout.
    fn fingerprint(sql: &str) -> u32 {
        let code = sql.lines().filter(|line| !line.trim_start().starts_with("--"));
        let bytes = code.flat_map(str::split_whitespace).flat_map(str::bytes);
        bytes.fold(0, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()))
    }

    #[test]
    fn a_changed_function_has_a_new_version() {
        assert_eq!((VERSION, fingerprint(FUNCTIONS)), (3, 0x4e06_f9d1));
        assert_eq!(
            functions().matches("/* version ").count(),
            FUNCTIONS.matches("CREATE ").count()
        );
    }

    #[test]
    fn a_changed_procedure_has_a_new_name() {
        let bodies = PROCEDURES.split("CREATE PROCEDURE").skip(1);
        let bodies = bodies.filter_map(|body| body.split("END //").next()).map(fingerprint);
        let known = [
            ("fenced_lock_renew", 0x3c2e_0a36),
            ("fenced_lock_look", 0x8b0c_087e),
            ("fenced_lock_writable", 0x1f1f_b117),
            ("fenced_lock_in_bulk", 0xf926_6d30),
            ("fenced_lock_exchange_2", 0xd54d_9c96),
            ("fenced_lock_exchange", 0xcb6c_6c90),
            ("fenced_lock_end", 0x7d3b_6ae3),
            ("fenced_lock_raise", 0x20c8_3aef),
        ];
        assert_eq!(procedure_names().zip(bodies).collect::<Vec<_>>(), known);
    }
}
