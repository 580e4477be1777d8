//! Tells a dead server from one that is cut off, by opening a connection and sending nothing.

use std::io::{self, ErrorKind};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::topology::Address;

const PATIENCE: Duration = Duration::from_millis(500);

/// Those whose machine answers that nothing listens there.
pub(super) async fn dead(servers: Vec<Address>) -> Vec<Address> {
    let probes = servers.into_iter().map(|server| async move {
        let refused =
            connect(&server).await.is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused);
        refused.then_some(server)
    });
    join_all(probes).await.into_iter().flatten().collect()
}

/// Whether this client is on the same side of any cut as most of `voters`, if there are some.
pub(super) async fn reaches_majority(voters: &[Address]) -> bool {
    let mut probes: FuturesUnordered<_> = voters.iter().map(connect).collect();
    let mut reached = 0;
    while let Some(probe) = probes.next().await {
        reached += usize::from(probe.is_ok());
        if reached > voters.len() / 2 {
            return true;
        }
    }
    voters.is_empty()
}

async fn connect((host, port): &Address) -> io::Result<()> {
    timeout(PATIENCE, TcpStream::connect((host.as_str(), *port))).await?.map(drop)
}
