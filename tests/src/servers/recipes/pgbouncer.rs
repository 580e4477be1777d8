use std::{net::SocketAddr, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use nix::sys::signal::Signal;

use super::{Recipe, Settings, field, output};
use crate::servers::{Kind, PASSWORD, Server, Tls, USER, find_program};

/// The first version that can track prepared statements in transaction mode.
const TRACKS_STATEMENTS: (u32, u32) = (1, 21);

#[derive(Debug)]
struct PgBouncer {
    postgres: SocketAddr,
}

impl Server {
    /// Starts PgBouncer in transaction mode in front of this Postgres, which must not need TLS.
    ///
    /// The result acts as a Postgres server with the same databases and the one user. From
    /// version 1.21 it tracks prepared statements; before that a client must not name any.
    /// Cancelling removes it.
    pub async fn pgbouncer(&self) -> Result<Server> {
        ensure!(self.kind() == Kind::Postgres, "PgBouncer cannot front {}", self.kind());
        ensure!(self.options.tls == Tls::Off, "PgBouncer is not set up for TLS");
        let mut options = self.options.clone();
        options.settings.clear();
        let bouncer = Server::new(Some(Box::new(PgBouncer { postgres: self.address() })), options)?;
        bouncer.wipe_and_restart().await?;
        Ok(bouncer)
    }

    /// Whether the installed PgBouncer tracks prepared statements. Safe to cancel.
    pub async fn pgbouncer_tracks_statements() -> Result<bool> {
        let version = installed_version().await?;
        let mut numbers = version.split('.').map_while(|number| number.parse::<u32>().ok());
        let release = numbers.next().zip(numbers.next());
        Ok(release.with_context(|| format!("odd version {version:?}"))? >= TRACKS_STATEMENTS)
    }
}

async fn installed_version() -> Result<String> {
    let mut command = tokio::process::Command::new(find_program("pgbouncer")?);
    Ok(field(&output(command.arg("--version")).await?, "PgBouncer")?.into())
}

#[async_trait]
impl Recipe for PgBouncer {
    fn program(&self) -> Result<PathBuf> {
        find_program("pgbouncer")
    }

    async fn prepare(&self, server: &Server) -> Result<()> {
        let users = server.sandbox.write("users.txt", format!("{USER:?} {PASSWORD:?}\n"))?;
        let mut settings = Settings::default();
        settings
            .set("listen_addr", "127.0.0.1")
            .set("listen_port", &server.ports.client)
            .set("unix_socket_dir", "")
            .set("pool_mode", "transaction")
            .set("max_client_conn", 500)
            .set("auth_type", if server.options.login { "scram-sha-256" } else { "trust" })
            .set("auth_file", users)
            // sqlx sends this on every connection.
            .set("ignore_startup_parameters", "extra_float_digits");
        if Server::pgbouncer_tracks_statements().await? {
            settings.set("max_prepared_statements", 200);
        }
        let config = format!(
            "[databases]\n* = host={} port={}\n[pgbouncer]\n{}",
            self.postgres.ip(),
            self.postgres.port(),
            settings.into_lines(server, " = "),
        );
        server.sandbox.write("pgbouncer.ini", config).map(drop)
    }

    fn command(&self, _server: &Server) -> Result<Command> {
        let mut command = Command::new(self.program()?);
        command.arg("pgbouncer.ini");
        Ok(command)
    }

    async fn probe(&self, server: &Server) -> Result<()> {
        server.execute("SELECT 1").await
    }

    async fn version(&self, _server: &Server) -> Result<String> {
        Ok(format!("PgBouncer {}", installed_version().await?))
    }

    /// From 1.23, SIGTERM waits for every client to leave.
    fn stop_signal(&self) -> Signal {
        Signal::SIGQUIT
    }
}
