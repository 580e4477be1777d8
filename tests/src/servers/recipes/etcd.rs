use std::{path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use async_trait::async_trait;

use super::{Recipe, Settings, field, output};
use crate::servers::{Kind, PASSWORD, Server, Tls, USER, certificates, find_program};

impl Server {
    /// Runs `etcdctl` against this etcd as its root user, and returns what it printed:
    /// `server.etcdctl(&["compact", "42"])`. If cancelled, the request may still run.
    pub async fn etcdctl(&self, args: &[&str]) -> Result<String> {
        ensure!(self.kind() == Kind::Etcd, "{} is not etcd", self.kind());
        let mut command = tokio::process::Command::new(find_program("etcdctl")?);
        // ETCDCTL_ variables meant for a real cluster must not apply here.
        command.env_clear().args(["--endpoints", &client_url(self)]);
        command.args(["--dial-timeout=20s", "--command-timeout=20s"]);
        if self.options.login {
            command.arg(format!("--user=root:{PASSWORD}"));
        }
        if self.options.tls != Tls::Off {
            let files = certificates()?;
            command.args(["--cacert", &files.ca]);
            command.args(["--cert", &files.client_cert, "--key", &files.client_key]);
        }
        output(command.args(args)).await
    }

    /// Fetches `/health` or `/metrics` from this etcd.
    pub async fn etcd_page(&self, path: &str) -> Result<String> {
        let client = crate::http_client().build()?;
        let url = format!("http://{}{path}", self.ports.admin.address());
        Ok(client.get(url).send().await?.error_for_status()?.text().await?)
    }

    /// This node's entry in `initial-cluster`.
    pub(in crate::servers) fn etcd_member(&self) -> String {
        format!("{}={}", name(self), peer_url(self))
    }

    /// Creates the users and turns authentication on. In a group, one member does it for all.
    pub async fn enable_etcd_login(&self) -> Result<()> {
        let steps: [&[&str]; 7] = [
            &["user", "add", &format!("root:{PASSWORD}")],
            &["user", "grant-role", "root", "root"],
            &["user", "add", &format!("{USER}:{PASSWORD}")],
            &["role", "add", USER],
            &["role", "grant-permission", USER, "--prefix", "readwrite", ""],
            &["user", "grant-role", USER, USER],
            &["auth", "enable"],
        ];
        for step in steps {
            self.etcdctl(step).await?;
        }
        Ok(())
    }
}

fn name(server: &Server) -> String {
    format!("node{}", server.ports.client)
}

fn client_url(server: &Server) -> String {
    let scheme = if server.options.tls == Tls::Off { "http" } else { "https" };
    format!("{scheme}://{}", server.address())
}

fn peer_url(server: &Server) -> String {
    format!("http://{}", server.ports.peer.address())
}

#[derive(Debug)]
pub(super) struct Etcd;

#[async_trait]
impl Recipe for Etcd {
    fn program(&self) -> Result<PathBuf> {
        find_program("etcdctl").and(find_program("etcd"))
    }

    fn command(&self, server: &Server) -> Result<Command> {
        let mut settings = Settings::default();
        settings
            .set("name", name(server))
            .set("data-dir", server.sandbox.path("data/etcd"))
            .set("listen-client-urls", client_url(server))
            .set("advertise-client-urls", client_url(server))
            .set("listen-peer-urls", peer_url(server))
            .set("initial-advertise-peer-urls", peer_url(server))
            .set("initial-cluster", server.etcd_member())
            .set("listen-metrics-urls", format!("http://{}", server.ports.admin.address()))
            .set("bcrypt-cost", 4);
        if server.options.tls != Tls::Off {
            settings
                .set("cert-file", server.sandbox.path("server.pem"))
                .set("key-file", server.sandbox.path("server.key"));
        }
        if server.options.tls == Tls::Mutual {
            settings
                .set("trusted-ca-file", server.sandbox.path("ca.pem"))
                .set("client-cert-auth", true);
        }
        let mut command = Command::new(self.program()?);
        command.args(settings.into_flags(server));
        if cfg!(target_arch = "aarch64") {
            // etcd 3.4 does not start on Arm without it.
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        Ok(command)
    }

    async fn probe(&self, server: &Server) -> Result<()> {
        server.etcd_page("/health").await.map(drop)
    }

    async fn provision(&self, server: &Server) -> Result<()> {
        let alone = server.options.settings.iter().all(|(name, _)| name != "initial-cluster");
        if server.options.login && alone {
            server.enable_etcd_login().await?;
        }
        Ok(())
    }

    async fn version(&self, _server: &Server) -> Result<String> {
        let text = output(tokio::process::Command::new(self.program()?).arg("--version")).await?;
        Ok(format!("etcd {}", field(&text, "etcd Version:")?))
    }
}
