//! A guarded transaction on a server where XA would not survive a crash.
//!
//! With a binary log, even a commit in one phase prepares first. After a crash at that point,
//! MariaDB, and MySQL before 8.0.30, leave an XA transaction prepared for good, with the fences
//! locked. Only the log says whether it should commit, so no client can settle it.
//!
//! There the guard uses an ordinary transaction, in a session that is otherwise read-only. Whatever
//! ends it early, the writes that follow are refused or rolled back, and a savepoint shows that it ended.

use sqlx::{MySql, MySqlConnection};

use super::reported;
use crate::Result;
use crate::sql::dialect::{Dialect, Ending};
use crate::sql::rows::number;

const NO_SUCH_SAVEPOINT: u16 = 1305;

/// A condition: whether this is such a server.
pub const NEEDED: &str = "(@@log_bin /*!80030 AND FALSE */)";

/// A deadlock leaves the next transaction writable, so that one must not commit by itself.
pub const SEAL: &str = "SET SESSION TRANSACTION READ ONLY; SET autocommit = 0";
pub const BEGIN: &str = "START TRANSACTION READ WRITE";
pub const UNSEAL: &str = "SET SESSION TRANSACTION READ WRITE; SET autocommit = 1";

/// Runs once the transaction has counted itself in the rows of `fence`, a `FROM` clause.
pub fn sign(fence: &str) -> String {
    format!("SET @fenced_commits = (SELECT commits {fence}); SAVEPOINT fenced_guard")
}

/// Whether the transaction is still the one that was signed. If not, whether that was committed.
pub async fn ending(connection: &mut MySqlConnection, fence: &str) -> Result<Ending> {
    match MySql::run(connection, "RELEASE SAVEPOINT fenced_guard".into()).await {
        Ok(_) => return Ok(Ending::Intact),
        Err(error) if reported(&error) == Some(NO_SUCH_SAVEPOINT) => {}
        Err(error) => return Err(error),
    }
    MySql::run(connection, "ROLLBACK".into()).await?;
    let undone = format!("SELECT COUNT(*) {fence} AND commits < @fenced_commits");
    let undone = number::<MySql>(connection, &undone).await? == 1;
    Ok(if undone { Ending::Early } else { Ending::Unguarded })
}
