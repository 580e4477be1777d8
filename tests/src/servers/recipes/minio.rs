use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use async_trait::async_trait;

use super::{Recipe, Settings, field, output};
use crate::servers::{PASSWORD, Server, USER, find_program};

/// The one bucket. Tests keep apart by their prefixes.
pub(in crate::servers) const BUCKET: &str = "fenced";

#[derive(Debug)]
pub(super) struct Minio;

#[async_trait]
impl Recipe for Minio {
    fn program(&self) -> Result<PathBuf> {
        find_program("minio")
    }

    async fn prepare(&self, server: &Server) -> Result<()> {
        Ok(fs::create_dir(server.sandbox.path(&format!("data/{BUCKET}")))?)
    }

    fn command(&self, server: &Server) -> Result<Command> {
        let mut settings = Settings::default();
        settings.set("address", server.address()).set("certs-dir", server.sandbox.path("certs"));
        let mut command = Command::new(self.program()?);
        command.arg("server").args(settings.into_flags(server)).arg(server.sandbox.path("data"));
        command.env("MINIO_ROOT_USER", USER).env("MINIO_ROOT_PASSWORD", PASSWORD);
        // The first two would reach out to its maker, and the third would listen on every address.
        command
            .envs(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"].map(|it| (it, "off")));
        command.env("HOME", server.directory());
        Ok(command)
    }

    async fn probe(&self, server: &Server) -> Result<()> {
        let url = format!("http://{}/minio/health/cluster", server.address());
        crate::http_client().build()?.get(url).send().await?.error_for_status()?;
        Ok(())
    }

    async fn version(&self, _server: &Server) -> Result<String> {
        let text = output(tokio::process::Command::new(self.program()?).arg("--version")).await?;
        let release = field(&text, "minio version")?.split(' ').next().context("no release")?;
        Ok(format!("MinIO {release}"))
    }
}
