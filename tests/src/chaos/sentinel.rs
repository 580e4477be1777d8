//! Keeps Redis clients behind their proxies.
//!
//! A Sentinel tells a client where the primary really is, so a proxy in front of the Sentinels
//! alone would see none of the lock traffic.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use anyhow::Result;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

/// Each server's port, and the port to announce in its place.
pub(super) type Detours = Vec<(u16, u16)>;

/// Relays one Sentinel, and rewrites the ports in its replies. Dropping it ends the relay.
pub(super) struct Relay {
    pub address: SocketAddr,
    _listener: JoinSet<()>,
}

impl Relay {
    pub async fn start(sentinel: SocketAddr, detours: Detours) -> Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = socket.local_addr()?;
        let mut listener = JoinSet::new();
        listener.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = socket.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(relay(client, sentinel, detours.clone()));
            }
        });
        Ok(Self { address, _listener: listener })
    }
}

async fn relay(mut client: TcpStream, sentinel: SocketAddr, detours: Detours) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (replies, mut to_sentinel) = TcpStream::connect(sentinel).await?.into_split();
    let (mut requests, mut to_client) = client.split();
    let rewrite = async {
        let mut lines = BufReader::new(replies).lines();
        while let Some(line) = lines.next_line().await? {
            // A port is a line of its own. Both have five digits, so the length before it holds.
            let detour = detours.iter().find(|(real, _)| line.parse() == Ok(*real));
            let line = detour.map_or(line, |(_, port)| port.to_string());
            to_client.write_all(format!("{line}\r\n").as_bytes()).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = rewrite => ended,
        ended = tokio::io::copy(&mut requests, &mut to_sentinel) => ended.map(drop),
    }
}
