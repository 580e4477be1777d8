use std::{net::SocketAddr, path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use redis::{AsyncConnectionConfig, FromRedisValue};

use super::{Recipe, Settings, field};
use crate::servers::{Kind, PASSWORD, Server, Tls, USER, programs::find_any, server::PROBE_WITHIN};

/// What the Sentinels call the primary.
pub const PRIMARY_NAME: &str = "fenced";

/// Redis rewrites its configuration after a failover, so that is part of its data.
const CONFIG: &str = "data/redis.conf";

impl Server {
    /// Sends one command to this Redis with every privilege, on a new connection:
    /// `server.redis::<()>(&["FLUSHALL"])`. If cancelled, it may still run.
    pub async fn redis<T: FromRedisValue>(&self, command: &[&str]) -> Result<T> {
        ensure!(self.kind() == Kind::Redis, "{} is not Redis", self.kind());
        let port = match self.options.tls {
            Tls::Off => &self.ports.client,
            Tls::Server | Tls::Mutual => &self.ports.admin,
        };
        let login = if self.options.login { format!("{USER}:{PASSWORD}@") } else { String::new() };
        let patient = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PROBE_WITHIN))
            .set_response_timeout(Some(PROBE_WITHIN));
        let client = redis::Client::open(format!("redis://{login}{}", port.address()))?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
        Ok(redis::Cmd::new().arg(command).query_async(&mut connection).await?)
    }
}

#[derive(Debug)]
pub(super) struct Redis;

fn listening(server: &Server) -> Settings {
    let mut settings = Settings::default();
    settings.set("bind", "127.0.0.1").set("dir", format!("{:?}", server.sandbox.path("data")));
    if server.options.tls == Tls::Off {
        settings.set("port", &server.ports.client);
    } else {
        let quoted = |name| format!("{:?}", server.sandbox.path(name));
        settings
            .set("port", &server.ports.admin)
            .set("tls-port", &server.ports.client)
            .set("tls-ca-cert-file", quoted("ca.pem"))
            .set("tls-cert-file", quoted("server.pem"))
            .set("tls-key-file", quoted("server.key"))
            .set("tls-auth-clients", if server.options.tls == Tls::Mutual { "yes" } else { "no" })
            .set("tls-replication", "yes")
            .set("tls-cluster", "yes");
    }
    settings
}

#[async_trait]
impl Recipe for Redis {
    fn program(&self) -> Result<PathBuf> {
        find_any(&["valkey-server", "redis-server"])
    }

    async fn prepare(&self, server: &Server) -> Result<()> {
        let mut settings = listening(server);
        settings.set("repl-diskless-sync-delay", 0).set("cluster-node-timeout", 3000);
        if server.options.login {
            settings
                .set("user default", "off")
                .set(&format!("user {USER}"), format!("on >{PASSWORD} ~* &* +@all"))
                .set("masteruser", USER)
                .set("masterauth", PASSWORD);
        }
        server.sandbox.write(CONFIG, settings.into_lines(server, " ")).map(drop)
    }

    fn command(&self, server: &Server) -> Result<Command> {
        let mut command = Command::new(self.program()?);
        command.arg(server.sandbox.path(CONFIG));
        Ok(command)
    }

    async fn probe(&self, server: &Server) -> Result<()> {
        server.redis(&["PING"]).await
    }

    async fn version(&self, server: &Server) -> Result<String> {
        let info: String = server.redis(&["INFO", "server"]).await?;
        Ok(match field(&info, "valkey_version:") {
            Ok(number) => format!("Valkey {number}"),
            Err(_) => format!("Redis {}", field(&info, "redis_version:")?),
        })
    }
}

/// One of three Sentinels.
#[derive(Debug)]
pub struct Sentinel {
    pub primary: SocketAddr,
    pub primary_needs_login: bool,
}

#[async_trait]
impl Recipe for Sentinel {
    fn program(&self) -> Result<PathBuf> {
        Redis.program()
    }

    async fn prepare(&self, server: &Server) -> Result<()> {
        let mut settings = listening(server);
        let mut watch = |name: &str, value: &str| {
            settings.set(&format!("sentinel {name} {PRIMARY_NAME}"), value);
        };
        watch("monitor", &format!("{} {} 2", self.primary.ip(), self.primary.port()));
        watch("down-after-milliseconds", "2000");
        // A split vote is repeated after twice this long.
        watch("failover-timeout", "4000");
        if self.primary_needs_login {
            watch("auth-user", USER);
            watch("auth-pass", PASSWORD);
        }
        server.sandbox.write(CONFIG, settings.into_lines(server, " ")).map(drop)
    }

    fn command(&self, server: &Server) -> Result<Command> {
        let mut command = Redis.command(server)?;
        command.arg("--sentinel");
        Ok(command)
    }

    async fn probe(&self, server: &Server) -> Result<()> {
        Redis.probe(server).await
    }

    async fn version(&self, server: &Server) -> Result<String> {
        Redis.version(server).await
    }
}
