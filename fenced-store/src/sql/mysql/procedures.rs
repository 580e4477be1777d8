//! `fenced_enter` and the procedures that it calls. The store opens and works without them.

use lock_core::Finding;
use sqlx::{MySql, MySqlConnection};

use super::site::Site;
use super::{READ_ONLY, incarnation};
use crate::Result;
use crate::sql::dialect::{Dialect, list};
use crate::sql::rows::{finding, number_in, select_number};

const NAMES: [&str; 4] = ["fenced_transaction", "fenced_abort", "fenced_enter_one", "fenced_enter"];

/// For the `mysql` program.
pub fn script() -> String {
    let script = include_str!("procedures.sql").replace("$read_only", READ_ONLY);
    script.replace("$incarnation", &incarnation("DATABASE()"))
}

/// For the server, which has no `DELIMITER` and needs none.
pub fn statements() -> String {
    let script = script().replace("END //", "END;");
    list(script.lines().filter(|line| !line.starts_with("DELIMITER")), "\n", str::to_owned)
}

pub fn grants(quoted_role: &str) -> String {
    list(NAMES, "", |name| format!("GRANT EXECUTE ON PROCEDURE {name} TO {quoted_role};\n"))
}

/// A condition. The catalogue shows the procedures that this account has rights to, and no others.
pub fn are_there(site: &Site) -> String {
    format!(
        "(SELECT COUNT(*) FROM information_schema.routines WHERE routine_schema = {} \
         AND routine_name IN ('{}')) = {}",
        site.literal(),
        NAMES.join("', '"),
        NAMES.len(),
    )
}

pub async fn check(connection: &mut MySqlConnection, site: &Site) -> Result<Finding> {
    let lacking = Finding::ok(
        "fenced_enter",
        "this user cannot call it, which Rust does not need: `fencectl schema mysql --grant USER` adds it",
    );
    finding::<MySql>(connection, &are_there(site), "this user can call it", lacking).await
}

/// Whether `fenced_transaction` has an answer on this server.
pub async fn can_tell_transactions(connection: &mut MySqlConnection, site: &Site) -> Result<bool> {
    let told = select_number("@fenced_told IS NOT NULL");
    let sql = format!(
        "START TRANSACTION; CALL {site}.fenced_transaction(@fenced_told); ROLLBACK; {told}"
    );
    Ok(number_in(MySql::run(connection, sql).await?.0) == 1)
}
