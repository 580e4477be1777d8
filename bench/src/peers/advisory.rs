//! Postgres's advisory locks, which have no lease and no token, and write nothing to disk.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use sqlx::{Connection, PgConnection, query, query_scalar};

use super::{Client, Lock};

/// The database's URL.
pub struct Advisory(pub String);

#[async_trait]
impl Client for Advisory {
    async fn prepare(&self, name: &str) -> Result<Box<dyn Lock>> {
        // The lock belongs to the connection, so tasks cannot share one.
        let mut connection = PgConnection::connect(&self.0).await?;
        let hash = query_scalar("SELECT hashtextextended($1, 0)").bind(name);
        let key = hash.fetch_one(&mut connection).await?;
        Ok(Box::new(Keyed { connection, key }))
    }
}

struct Keyed {
    connection: PgConnection,
    key: i64,
}

#[async_trait]
impl Lock for Keyed {
    async fn acquire(&mut self) -> Result<Option<i64>> {
        query("SELECT pg_advisory_lock($1)").bind(self.key).execute(&mut self.connection).await?;
        Ok(None)
    }

    async fn release(&mut self) -> Result<()> {
        let unlock = query_scalar::<_, bool>("SELECT pg_advisory_unlock($1)").bind(self.key);
        ensure!(unlock.fetch_one(&mut self.connection).await?, "the lock was not held");
        Ok(())
    }
}
