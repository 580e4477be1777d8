use std::{
    fs::{self, Permissions},
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    process::Command,
};

use anyhow::Result;
use async_trait::async_trait;
use nix::sys::signal::Signal;

use super::{Replicator, until};
use crate::servers::{Replication, Server, USER, find_program};

/// Enough of the log for a standby that was held back, or for a restore.
const KEPT_LOG: &str = "512MB";

#[derive(Debug)]
pub(in crate::servers) struct Postgres;

#[async_trait]
impl Replicator for Postgres {
    fn configure(&self, server: &mut Server) {
        let settings = [("wal_keep_size", KEPT_LOG), ("wal_retrieve_retry_interval", "100ms")];
        server.options.settings.extend(settings.map(|(name, value)| (name.into(), value.into())));
    }

    /// After SIGKILL the back ends would live on for a while, and could still commit.
    async fn crash(&self, server: &Server) -> Result<()> {
        server.end(Signal::SIGQUIT).await
    }

    async fn copy(&self, primary: &Server, standby: &Server) -> Result<()> {
        let postgres = find_program("postgres")?.canonicalize()?;
        let mut backup = Command::new(postgres.with_file_name("pg_basebackup"));
        backup.args(["--pgdata=data", "--checkpoint=fast", "--no-sync", "--no-manifest"]);
        standby.sandbox.run(backup.args(["--dbname", &conninfo(primary.address())])).await?;
        Ok(fs::set_permissions(standby.sandbox.path("data"), Permissions::from_mode(0o700))?)
    }

    fn demote(&self, server: &Server) -> Result<()> {
        server.sandbox.write("data/postgresql.auto.conf", "")?;
        server.sandbox.write("data/standby.signal", "").map(drop)
    }

    async fn follow(&self, standby: &Server, primary: SocketAddr) -> Result<()> {
        set(standby, "primary_conninfo", &conninfo(primary)).await
    }

    async fn set_replication(&self, primary: &Server, replication: Replication) -> Result<()> {
        let (names, state) = match replication {
            Replication::Synchronous => ("*", "sync"),
            Replication::Asynchronous => ("", "async"),
        };
        set(primary, "synchronous_standby_names", names).await?;
        // A new standby counts as synchronous only once it has had something to flush.
        primary.execute("CHECKPOINT").await?;
        let streams = format!("state = 'streaming' AND sync_state = '{state}'");
        until(primary.link(), &format!("EXISTS (SELECT FROM pg_stat_replication WHERE {streams})"))
            .await?;
        // Commits start to wait only once the checkpointer has seen the setting.
        primary.execute("CHECKPOINT").await
    }

    async fn catch_up(&self, primary: &Server, standby: &Server) -> Result<()> {
        let end = primary.query_text("SELECT pg_current_wal_flush_lsn()::text").await?;
        until(standby.link(), &format!("pg_last_wal_replay_lsn() >= '{end}'")).await
    }

    async fn promote(&self, standby: &Server) -> Result<()> {
        standby.execute("SELECT pg_promote(false)").await?;
        until(standby.link(), "NOT pg_is_in_recovery()").await
    }
}

impl Server {
    /// Restores a Postgres primary to the moment at which `pg_create_restore_point(point)` ran,
    /// on the same port. `base` is a standby that was held back before then, and is used up.
    pub async fn restore_to(&self, point: &str, base: &Server) -> Result<()> {
        base.stop().await?;
        self.stop().await?;
        let data = self.sandbox.path("data");
        fs::rename(format!("{data}/pg_wal"), self.sandbox.path("archive"))?;
        fs::remove_dir_all(&data)?;
        fs::rename(base.sandbox.path("data"), &data)?;
        fs::rename(format!("{data}/standby.signal"), format!("{data}/recovery.signal"))?;
        let settings = format!(
            "restore_command = 'cp ../archive/%f %p'\n\
             recovery_target_name = '{point}'\n\
             recovery_target_action = promote\n"
        );
        self.sandbox.write("data/postgresql.auto.conf", settings)?;
        self.restart().await?;
        until(self.link(), "NOT pg_is_in_recovery()").await
    }
}

fn conninfo(address: SocketAddr) -> String {
    format!("host={} port={} user={USER}", address.ip(), address.port())
}

async fn set(server: &Server, name: &str, value: &str) -> Result<()> {
    server.execute(&format!("ALTER SYSTEM SET {name} = '{value}'")).await?;
    server.execute("SELECT pg_reload_conf()").await
}
