//! Which procedure carries out an exchange.
//!
//! An account may have been granted just the procedures of the first release, and no client can
//! change that. Theirs does the same as today's, more slowly, so such an account goes on with it.

use std::sync::atomic::{AtomicBool, Ordering};

use sqlx::MySqlConnection;
use sqlx::mysql::MySqlRow;

use super::{MySql, send, send_if_writable};
use crate::backend::sql::driver::Fault;
use crate::backend::sql::routines;
use crate::backend::sql::row::only_integer;
use crate::{Error, Result};

const EXCHANGE: &str = "fenced_lock_exchange_2";
const OLDER_EXCHANGE: &str = "fenced_lock_exchange";
const OLDER: &[&str] = &[
    "fenced_lock_renew",
    "fenced_lock_look",
    "fenced_lock_hand_on",
    OLDER_EXCHANGE,
    "fenced_lock_end",
    "fenced_lock_raise",
];

pub(super) struct Procedures {
    /// Whether creating today's is forbidden, or has been tried.
    accepts_older: AtomicBool,
    uses_older: AtomicBool,
}

impl Procedures {
    pub fn new(create: bool) -> Self {
        Self { accepts_older: (!create).into(), uses_older: false.into() }
    }

    pub fn accept_older(&self) {
        self.accepts_older.store(true, Ordering::Relaxed);
    }

    /// Whether the account has procedures that will do.
    pub async fn survey(&self, connection: &mut MySqlConnection) -> Result<bool> {
        let current = has(connection, &Vec::from_iter(routines::procedure_names())).await?;
        let older = !current
            && self.accepts_older.load(Ordering::Relaxed)
            && has(connection, OLDER).await?;
        self.use_older(older);
        Ok(current || older)
    }

    /// Sends `sql`, which ends in a call of today's exchange.
    pub async fn exchange(
        &self,
        connection: &mut MySqlConnection,
        sql: String,
    ) -> Result<Vec<MySqlRow>> {
        if !self.uses_older.load(Ordering::Relaxed) {
            // The procedure looks for a read-only server itself, but only after any label's insert.
            let rows = match sql.starts_with("CALL") {
                true => send(connection, sql.clone()).await,
                false => send_if_writable(connection, &sql).await,
            };
            if !rows.as_ref().is_err_and(was_refused) {
                return rows;
            }
        }
        let older = sql.replace(&format!("CALL {EXCHANGE}"), &format!("CALL {OLDER_EXCHANGE}"));
        let rows = send_if_writable(connection, &older).await;
        // After a refusal of both, today's is the one that an administrator would grant.
        self.use_older(!rows.as_ref().is_err_and(is_denied));
        rows
    }

    fn use_older(&self, older: bool) {
        if !self.uses_older.swap(older, Ordering::Relaxed) && older {
            tracing::warn!("using older, slower lock procedures: apply `fencectl schema --grant`");
        }
    }
}

async fn has(connection: &mut MySqlConnection, names: &[&str]) -> Result<bool> {
    let sql =
        format!(include_str!("installed.sql"), count = names.len(), names = names.join("', '"));
    Ok(only_integer(&send_if_writable(connection, &sql).await?)? == 1)
}

fn is_denied(error: &Error) -> bool {
    Fault::of::<MySql>(error) == Some(Fault::Denied)
}

/// Whether the exchange never began. An account that can read the whole catalogue finds
/// procedures there that it may not call.
fn was_refused(error: &Error) -> bool {
    is_denied(error) && error.to_string().contains(EXCHANGE)
}
