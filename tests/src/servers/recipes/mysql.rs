use std::{path::PathBuf, process::Command};

use anyhow::Result;
use async_trait::async_trait;

use super::{Recipe, Settings};
use crate::servers::{Server, Tls, USER, find_program, programs::find_any};

#[derive(Debug)]
pub(in crate::servers) struct MySql;

impl MySql {
    /// The settings of a server in a pair that change with its role.
    pub const ROLE_FILE: &str = "role.cnf";

    pub fn is_mariadb(&self) -> Result<bool> {
        Ok(self.program()?.ends_with("mariadbd"))
    }

    /// What creating the data directory and serving from it must agree on.
    fn storage(&self, server: &Server) -> Result<Settings> {
        let mut settings = Settings::default();
        settings
            .set("datadir", server.sandbox.path("data"))
            // A starting server deletes every temporary table that it finds, its neighbours' too.
            .set("tmpdir", server.directory().display());
        if !server.options.benchmark {
            let redo_log = if self.is_mariadb()? { "log-file-size" } else { "redo-log-capacity" };
            settings.set("innodb-buffer-pool-size", "32M");
            settings.set(&format!("innodb-{redo_log}"), "16M");
        }
        Ok(settings)
    }
}

#[async_trait]
impl Recipe for MySql {
    fn program(&self) -> Result<PathBuf> {
        find_any(&["mariadbd", "mysqld"])
    }

    async fn prepare(&self, server: &Server) -> Result<()> {
        let (program, mode) = if self.is_mariadb()? {
            (find_program("mariadb-install-db")?, "--skip-test-db")
        } else {
            (self.program()?, "--initialize-insecure")
        };
        let mut install = Command::new(program);
        install.args(["--no-defaults", mode]).args(self.storage(server)?.into_flags(server));
        server.sandbox.run(&install).await?;

        let password = server.options.password();
        let transport = match server.options.tls {
            Tls::Off => "NONE",
            Tls::Server => "SSL",
            Tls::Mutual => "X509",
        };
        let accounts = format!(
            include_str!("mysql-accounts.sql"),
            user = USER,
            password = password,
            transport = transport,
        );
        server.sandbox.write("accounts.sql", accounts).map(drop)
    }

    fn command(&self, server: &Server) -> Result<Command> {
        let mut settings = self.storage(server)?;
        settings
            .set("bind-address", "127.0.0.1")
            .set("port", &server.ports.client)
            // Relative to the data directory, since the path of a socket must be short.
            .set("socket", "mysql.sock")
            .set("init-file", server.sandbox.path("accounts.sql"))
            .set("skip-name-resolve", "ON")
            .set("character-set-server", "utf8mb4")
            .set("max-connections", 500);
        if !self.is_mariadb()? {
            settings.set("mysqlx", "OFF");
        }
        if server.options.tls != Tls::Off {
            settings
                .set("ssl-ca", server.sandbox.path("ca.pem"))
                .set("ssl-cert", server.sandbox.path("server.pem"))
                .set("ssl-key", server.sandbox.path("server.key"));
        }
        let mut command = Command::new(self.program()?);
        let role = server.directory().join(Self::ROLE_FILE);
        match role.exists() {
            true => command.arg(format!("--defaults-file={}", role.display())),
            false => command.arg("--no-defaults"),
        };
        command.args(settings.into_flags(server));
        Ok(command)
    }

    async fn probe(&self, server: &Server) -> Result<()> {
        server.execute("SELECT 1").await
    }

    async fn version(&self, server: &Server) -> Result<String> {
        let product = if self.is_mariadb()? { "MariaDB" } else { "MySQL" };
        let number = server.query_text("SELECT SUBSTRING_INDEX(VERSION(), '-', 1)").await?;
        Ok(format!("{product} {number}"))
    }
}
