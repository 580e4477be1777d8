use sqlx::pool::PoolConnection;

use super::dialect::{Conn, Dialect};
use crate::Result;

/// A pooled connection that is closed when dropped, unless it is known to be clean.
///
/// A request that was cut short can leave a connection dead, mid-reply or holding locks, and the
/// caller's pool must never hand that to anyone else.
pub(super) struct Borrowed<DB: Dialect> {
    connection: Option<PoolConnection<DB>>,
    pub clean: bool,
}

impl<DB: Dialect> Borrowed<DB> {
    pub async fn from(pool: &sqlx::Pool<DB>) -> Result<Self> {
        Ok(Self { connection: Some(pool.acquire().await?), clean: false })
    }

    pub fn get(&self) -> &Conn<DB> {
        self.connection.as_deref().expect("the connection is here until `self` is dropped")
    }

    pub fn get_mut(&mut self) -> &mut Conn<DB> {
        self.connection.as_deref_mut().expect("the connection is here until `self` is dropped")
    }

    pub fn give_back(mut self) {
        self.clean = true;
    }
}

impl<DB: Dialect> Drop for Borrowed<DB> {
    fn drop(&mut self) {
        if !self.clean {
            drop(self.connection.take().map(PoolConnection::detach));
        }
    }
}
