use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{Recipe, Settings, field};
use crate::servers::{Kind, Server, Tls, find_program};

/// Debian's jar names its dependencies itself, except for a logger and Netty's TLS helpers.
const DEBIAN_CLASSPATH: &str = "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar:\
    /usr/share/java/netty-codec.jar:/usr/share/java/netty-resolver.jar";

impl Server {
    /// Sends this ZooKeeper a four-letter command, such as `srvr`, `mntr` or `dump`, and returns
    /// the answer. Safe to cancel.
    pub async fn four_letters(&self, command: &str) -> Result<String> {
        ensure!(self.kind() == Kind::ZooKeeper, "{} is not ZooKeeper", self.kind());
        let port = match self.options.tls {
            Tls::Off => &self.ports.client,
            Tls::Server | Tls::Mutual => &self.ports.admin,
        };
        let mut stream = TcpStream::connect(port.address()).await?;
        stream.write_all(command.as_bytes()).await?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await?;
        Ok(answer)
    }
}

#[derive(Debug)]
pub struct ZooKeeper {
    /// Its number in an ensemble.
    pub id: usize,
}

/// The jars of the installation that `zkServer.sh` belongs to.
fn classpath() -> Result<String> {
    let script = find_program("zkServer.sh")?.canonicalize()?;
    let jars = script.ancestors().nth(2).unwrap_or(Path::new("/")).join("lib");
    Ok(if jars.is_dir() { jars.join("*").display().to_string() } else { DEBIAN_CLASSPATH.into() })
}

#[async_trait]
impl Recipe for ZooKeeper {
    fn program(&self) -> Result<PathBuf> {
        classpath().and(find_program("java"))
    }

    async fn prepare(&self, server: &Server) -> Result<()> {
        let Server { sandbox, ports, options, .. } = server;
        let mut settings = Settings::default();
        settings
            .set("dataDir", sandbox.path("data"))
            .set("clientPortAddress", "127.0.0.1")
            .set("admin.enableServer", false)
            .set("4lw.commands.whitelist", "*")
            .set("maxClientCnxns", 0)
            // Sessions expire on a tick, so a short one keeps expiry close to the TTL.
            .set("tickTime", 100)
            .set("minSessionTimeout", 200)
            .set("maxSessionTimeout", 600_000)
            .set("initLimit", 200)
            .set("syncLimit", 40);
        if options.tls == Tls::Off {
            settings.set("clientPort", &ports.client);
        } else {
            let identity =
                [fs::read(sandbox.path("server.key"))?, fs::read(sandbox.path("server.pem"))?];
            settings
                .set("clientPort", &ports.admin)
                .set("secureClientPortAddress", "127.0.0.1")
                .set("secureClientPort", &ports.client)
                .set("serverCnxnFactory", "org.apache.zookeeper.server.NettyServerCnxnFactory")
                .set("ssl.keyStore.location", sandbox.write("identity.pem", identity.concat())?)
                .set("ssl.trustStore.location", sandbox.path("ca.pem"))
                .set("ssl.clientAuth", if options.tls == Tls::Mutual { "need" } else { "none" });
        }
        sandbox.write("data/myid", self.id.to_string())?;
        sandbox.write("zoo.cfg", settings.into_lines(server, "=")).map(drop)
    }

    fn command(&self, server: &Server) -> Result<Command> {
        let mut command = Command::new(self.program()?);
        // Without this, a killed JVM leaves a file in the system's temporary directory.
        command.arg("-XX:-UsePerfData");
        if server.options.benchmark {
            command.arg("-Xmx3g");
        } else {
            command.args(["-Xmx192m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]);
            command.arg("-Dzookeeper.preAllocSize=1024");
        }
        command.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", &classpath()?]);
        command.args(["org.apache.zookeeper.server.quorum.QuorumPeerMain"]);
        command.arg(server.sandbox.path("zoo.cfg"));
        Ok(command)
    }

    /// A node that is not serving yet leaves its mode out.
    async fn probe(&self, server: &Server) -> Result<()> {
        field(&server.four_letters("srvr").await?, "Mode:")?;
        // The TLS port opens after the plain one.
        TcpStream::connect(server.address()).await?;
        Ok(())
    }

    async fn version(&self, server: &Server) -> Result<String> {
        let status = server.four_letters("srvr").await?;
        let build = field(&status, "Zookeeper version:")?;
        Ok(format!("ZooKeeper {}", build.split(['-', ',']).next().unwrap_or(build)))
    }
}
