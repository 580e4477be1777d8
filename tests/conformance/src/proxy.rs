//! A TCP proxy that makes the network between a client and a loopback server misbehave.
//!
//! ```no_run
//! use fenced_conformance::{eventually, proxy::Proxy};
//!
//! # async fn example(server: std::net::SocketAddr) -> anyhow::Result<()> {
//! let proxy = Proxy::start(server).await?;
//! // Connect a client to `proxy.address()`, then:
//! proxy.lose_replies();
//! // Send a request, then:
//! eventually("its reply is lost", || async { proxy.traffic().lost_bytes > 0 }).await?;
//! proxy.heal();
//! # Ok(()) }
//! ```

mod connection;
#[cfg(test)]
mod tests;

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Result, ensure};
use tokio::{
    net::TcpListener,
    sync::watch,
    task::{JoinHandle, JoinSet},
};

/// What has gone through a proxy since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Connections that clients have opened.
    pub connections: u64,
    /// Writes by clients, whatever became of them. Writes that arrive together count as one.
    pub requests: u64,
    /// The bytes in those writes.
    pub request_bytes: u64,
    /// Bytes that reached the clients.
    pub reply_bytes: u64,
    /// Bytes that were discarded, in either direction.
    pub lost_bytes: u64,
    /// Bytes that were held back, delivered since or not.
    pub held_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Fault {
    #[default]
    None,
    BlackHole,
    Refuse,
    LoseReplies,
    HoldRequests,
}

#[derive(Clone, Copy, Debug, Default)]
struct Rules {
    fault: Fault,
    /// Counts changes of fault, so that a connection can tell that the one which hit it is over.
    generation: u64,
    cuts: u64,
    keep_held: bool,
    latency: Duration,
}

/// A running proxy. One fault applies at a time, to present and future connections, until the
/// next replaces it. It runs on the runtime that started it; dropping it closes every connection.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    target: watch::Sender<SocketAddr>,
    rules: watch::Sender<Rules>,
    traffic: watch::Sender<Traffic>,
    listener: JoinHandle<()>,
}

impl Proxy {
    /// Listens on a free loopback port and passes everything to `target`, which must be on
    /// loopback too. Cancelling leaves nothing behind.
    pub async fn start(target: SocketAddr) -> Result<Self> {
        let target = watch::Sender::new(on_loopback(target)?);
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = socket.local_addr()?;
        let (rules, seen) = watch::channel(Rules::default());
        let traffic = watch::Sender::new(Traffic::default());
        let listener = tokio::spawn(accept(socket, target.subscribe(), seen, traffic.clone()));
        Ok(Self { address, target, rules, traffic, listener })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Passes new connections to another loopback `target`, and leaves the present ones where they
    /// are, as a changed DNS record does.
    pub fn repoint(&self, target: SocketAddr) -> Result<()> {
        self.target.send_replace(on_loopback(target)?);
        Ok(())
    }

    /// The counts so far.
    pub fn traffic(&self) -> Traffic {
        *self.traffic.borrow()
    }

    /// Discards everything in both directions, and tells neither side, not even of a close.
    /// New connections are accepted and hear nothing.
    pub fn black_hole(&self) {
        self.inflict(Fault::BlackHole);
    }

    /// Delivers requests and discards what the server sends.
    pub fn lose_replies(&self) {
        self.inflict(Fault::LoseReplies);
    }

    /// Holds back what clients send until [`heal`](Self::heal), which delivers it even if the
    /// client has closed the connection or it was cut in the meantime.
    pub fn hold_requests(&self) {
        self.inflict(Fault::HoldRequests);
    }

    /// Ends the fault, but connections with held requests stay held until [`heal`](Self::heal).
    /// That lets a retry or a clean-up on another connection overtake them.
    pub fn pass_others(&self) {
        self.inflict(Fault::None);
    }

    /// Resets every connection, and each new one as soon as it is made.
    pub fn refuse(&self) {
        self.inflict(Fault::Refuse);
        self.cut();
    }

    /// Resets every present connection, once. The fault stays as it is.
    pub fn cut(&self) {
        self.rules.send_modify(|rules| rules.cuts += 1);
    }

    /// Delays data by at least this much in each direction, on top of any fault.
    pub fn set_latency(&self, latency: Duration) {
        self.rules.send_modify(|rules| rules.latency = latency);
    }

    /// Ends the fault and the latency, and delivers held requests. Connections that lost bytes
    /// are reset, since TCP never delivers a stream with a gap in it; the rest carry on.
    pub fn heal(&self) {
        self.rules.send_modify(|rules| {
            *rules =
                Rules { generation: rules.generation + 1, cuts: rules.cuts, ..Rules::default() };
        });
    }

    fn inflict(&self, fault: Fault) {
        self.rules.send_modify(|rules| {
            rules.generation += u64::from(rules.fault != fault);
            rules.keep_held |= fault == Fault::HoldRequests;
            rules.fault = fault;
        });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

fn on_loopback(target: SocketAddr) -> Result<SocketAddr> {
    ensure!(target.ip().is_loopback(), "the fault proxy serves loopback only, not {target}");
    Ok(target)
}

async fn accept(
    socket: TcpListener,
    target: watch::Receiver<SocketAddr>,
    rules: watch::Receiver<Rules>,
    traffic: watch::Sender<Traffic>,
) {
    let mut connections = JoinSet::new();
    loop {
        // A client that gave up, or a moment without file descriptors, must not end the proxy.
        let Ok((client, _)) = socket.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        // Before the connection is counted, so that whoever sees the count can repoint.
        let target = *target.borrow();
        let connection = connection::Connection::new(rules.clone(), traffic.clone());
        connections.spawn(connection.serve(client, target));
    }
}
