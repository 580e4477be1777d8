use std::{path::PathBuf, process::Command};

use anyhow::Result;
use async_trait::async_trait;
use nix::sys::signal::Signal;

use super::{Recipe, Settings};
use crate::servers::{PASSWORD, Server, Tls, USER, find_program};

#[derive(Debug)]
pub(super) struct Postgres;

#[async_trait]
impl Recipe for Postgres {
    fn program(&self) -> Result<PathBuf> {
        find_program("postgres")
    }

    async fn prepare(&self, server: &Server) -> Result<()> {
        let sandbox = &server.sandbox;
        let mut initdb = Command::new(self.program()?.with_file_name("initdb"));
        initdb.args(["--pgdata=data", "--encoding=UTF8", "--locale=C", "--auth=trust"]);
        initdb.args(["--no-sync", "--username", USER]);
        initdb.args(["--pwfile", &sandbox.write("password", PASSWORD)?]);
        sandbox.run(&initdb).await?;

        let method = if server.options.login { "scram-sha-256" } else { "trust" };
        let rule = match server.options.tls {
            Tls::Off => format!("host all all 127.0.0.1/32 {method}\n"),
            Tls::Server => format!("hostssl all all 127.0.0.1/32 {method}\n"),
            Tls::Mutual => format!("hostssl all all 127.0.0.1/32 {method} clientcert=verify-ca\n"),
        };
        let replication = rule.replacen("all", "replication", 1);
        sandbox.write("data/pg_hba.conf", rule + &replication).map(drop)
    }

    fn command(&self, server: &Server) -> Result<Command> {
        let mut settings = Settings::default();
        settings
            .set("listen_addresses", "127.0.0.1")
            .set("port", &server.ports.client)
            .set("unix_socket_directories", "")
            .set("max_connections", 300);
        if !server.options.benchmark {
            // With `mmap`, a killed server leaves nothing in /dev/shm.
            settings.set("shared_buffers", "32MB").set("dynamic_shared_memory_type", "mmap");
        }
        if server.options.tls != Tls::Off {
            settings
                .set("ssl", "on")
                .set("ssl_ca_file", server.sandbox.path("ca.pem"))
                .set("ssl_cert_file", server.sandbox.path("server.pem"))
                .set("ssl_key_file", server.sandbox.path("server.key"));
        }
        let mut command = Command::new(self.program()?);
        command.args(["-D", &server.sandbox.path("data")]).args(settings.into_flags(server));
        Ok(command)
    }

    async fn probe(&self, server: &Server) -> Result<()> {
        server.execute("SELECT 1").await
    }

    async fn version(&self, server: &Server) -> Result<String> {
        server.query_text("SELECT 'Postgres ' || split_part(version(), ' ', 2)").await
    }

    fn stop_signal(&self) -> Signal {
        Signal::SIGINT
    }

    /// SIGKILL would leak a System V segment and leave the back ends to notice by themselves.
    fn last_signal(&self) -> Signal {
        Signal::SIGQUIT
    }

    fn exited_too_soon(&self, log: &str) -> bool {
        log.lines().rev().take(3).any(|line| line.contains("pre-existing shared memory block"))
    }
}
