//! How each SQL server is copied, followed and promoted.

mod mysql;
mod postgres;

use std::{fmt::Debug, net::SocketAddr};

use anyhow::Result;
use async_trait::async_trait;

pub(super) use self::{mysql::MySql, postgres::Postgres};
use super::{Link, Replication, Server, server::READY_WITHIN};
use crate::eventually_within;

#[async_trait]
pub(super) trait Replicator: Debug + Send + Sync {
    /// Adds the settings that a server needs in either role.
    fn configure(&self, server: &mut Server);

    /// Ends the server at once, with every session.
    async fn crash(&self, server: &Server) -> Result<()>;

    /// Fills the empty `data` directory of `standby` from a running server.
    async fn copy(&self, primary: &Server, standby: &Server) -> Result<()>;

    /// Makes the server read-only from its next start.
    fn demote(&self, server: &Server) -> Result<()>;

    async fn follow(&self, standby: &Server, primary: SocketAddr) -> Result<()>;

    /// It lasts through a restart.
    async fn set_replication(&self, primary: &Server, replication: Replication) -> Result<()>;

    async fn catch_up(&self, primary: &Server, standby: &Server) -> Result<()>;

    async fn promote(&self, standby: &Server) -> Result<()>;
}

/// Waits until `condition`, which is SQL, is true.
async fn until(link: Link, condition: &str) -> Result<()> {
    let query = format!("SELECT CASE WHEN {condition} THEN 'yes' ELSE 'no' END");
    eventually_within(READY_WITHIN, condition, || async {
        link.query_text(&query).await.map(|answer| answer == "yes")
    })
    .await
}
