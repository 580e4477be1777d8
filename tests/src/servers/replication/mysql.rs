use std::{net::SocketAddr, process::Command};

use anyhow::Result;
use async_trait::async_trait;
use sqlx::{Connection, MySqlConnection, Row};

use super::{Replicator, until};
use crate::servers::{Replication, Server, USER, recipes};

/// A day, in milliseconds: a synchronous primary never gives up on its standby.
const PATIENCE: u32 = 86_400_000;

#[derive(Debug)]
pub(in crate::servers) struct MySql {
    is_mariadb: bool,
}

impl MySql {
    pub fn installed() -> Result<Self> {
        Ok(Self { is_mariadb: recipes::MySql.is_mariadb()? })
    }

    /// The two products have different words for the two roles.
    fn reword(&self, text: &str) -> String {
        let words = [
            ("SOURCE", "MASTER"),
            ("source", "master"),
            ("REPLICA", "SLAVE"),
            ("replica", "slave"),
        ];
        let words = words.into_iter().filter(|_| self.is_mariadb);
        words.fold(text.into(), |text, (mysql, mariadb)| text.replace(mysql, mariadb))
    }

    /// Sets what the server starts with.
    fn set_role(&self, server: &Server, settings: &str) -> Result<()> {
        let file = format!("[mysqld]\n{}\n", self.reword(settings));
        server.sandbox.write(recipes::MySql::ROLE_FILE, file).map(drop)
    }

    async fn until_applied(&self, standby: &Server, transactions: &str) -> Result<()> {
        let applied = match self.is_mariadb {
            true => format!("MASTER_GTID_WAIT('{transactions}', 0) = 0"),
            false => format!("GTID_SUBSET('{transactions}', @@global.gtid_executed)"),
        };
        until(standby.link(), &applied).await
    }
}

#[async_trait]
impl Replicator for MySql {
    fn configure(&self, server: &mut Server) {
        let id = server.address().port().to_string();
        let mut settings = vec![("server-id", &*id), ("log-bin", "binlog"), ("relay-log", "relay")];
        settings.push(("sync-binlog", "1"));
        let wait = self.reword("loose-rpl-semi-sync-source-timeout");
        let patience = PATIENCE.to_string();
        settings.push((&wait, &patience));
        if self.is_mariadb {
            settings.extend([("binlog-format", "ROW"), ("log-slave-updates", "ON")]);
            settings.push(("rpl-semi-sync-master-wait-point", "AFTER_SYNC"));
        } else {
            settings.extend([("gtid-mode", "ON"), ("enforce-gtid-consistency", "ON")]);
            settings.push(("plugin-load", "semisync_source.so;semisync_replica.so"));
        }
        let settings = settings.into_iter().map(|(name, value)| (name.into(), value.into()));
        server.options.settings.extend(settings);
    }

    async fn crash(&self, server: &Server) -> Result<()> {
        server.kill().await
    }

    /// The files of a frozen server are as a crash would leave them, and the copy recovers so.
    async fn copy(&self, primary: &Server, standby: &Server) -> Result<()> {
        let script =
            r#"cp -a "$1/data" "$1/accounts.sql" . && rm -f data/auto.cnf data/mysql.sock*"#;
        let mut copy = Command::new("sh");
        copy.args(["-c", script, "copy"]).arg(primary.directory());
        primary.sandbox.suspend().await?;
        let copied = standby.sandbox.run(&copy).await;
        primary.thaw().and(copied)
    }

    fn demote(&self, server: &Server) -> Result<()> {
        self.set_role(server, "read-only")
    }

    async fn follow(&self, standby: &Server, primary: SocketAddr) -> Result<()> {
        let (change, position) = match self.is_mariadb {
            true => (
                "SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos; CHANGE MASTER",
                "MASTER_USE_GTID = slave_pos",
            ),
            false => (
                "CHANGE REPLICATION SOURCE",
                "SOURCE_AUTO_POSITION = 1, SOURCE_RETRY_COUNT = 0, GET_SOURCE_PUBLIC_KEY = 1",
            ),
        };
        let (host, port) = (primary.ip(), primary.port());
        let follow = format!(
            "SET GLOBAL rpl_semi_sync_replica_enabled = ON;
             {change} TO SOURCE_HOST = '{host}', SOURCE_PORT = {port}, SOURCE_USER = '{USER}',
                 SOURCE_CONNECT_RETRY = 1, {position};
             START REPLICA"
        );
        standby.execute(&self.reword(&follow)).await
    }

    async fn set_replication(&self, primary: &Server, replication: Replication) -> Result<()> {
        let follows = "EXISTS (SELECT 1 FROM information_schema.processlist
                               WHERE command LIKE 'Binlog Dump%')";
        until(primary.link(), follows).await?;
        let waits = u8::from(replication == Replication::Synchronous);
        let setting = format!("rpl_semi_sync_source_enabled = {waits}");
        self.set_role(primary, &setting)?;
        primary.execute(&self.reword(&format!("SET GLOBAL {setting}"))).await
    }

    async fn catch_up(&self, primary: &Server, standby: &Server) -> Result<()> {
        let all = if self.is_mariadb { "gtid_binlog_pos" } else { "gtid_executed" };
        let all = primary.query_text(&format!("SELECT @@global.{all}")).await?;
        self.until_applied(standby, &all).await
    }

    async fn promote(&self, standby: &Server) -> Result<()> {
        standby.execute(&self.reword("STOP REPLICA IO_THREAD")).await?;
        let mut connection = MySqlConnection::connect(&standby.link().for_sqlx()).await?;
        let status = sqlx::raw_sql("SHOW REPLICA STATUS").fetch_one(&mut connection).await?;
        connection.close().await?;
        let received = if self.is_mariadb { "Gtid_IO_Pos" } else { "Retrieved_Gtid_Set" };
        self.until_applied(standby, status.try_get_unchecked(received)?).await?;
        self.set_role(standby, "")?;
        let lead = "STOP REPLICA; RESET REPLICA ALL;
                    SET GLOBAL rpl_semi_sync_replica_enabled = OFF, GLOBAL read_only = OFF";
        standby.execute(&self.reword(lead)).await
    }
}
