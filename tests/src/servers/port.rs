//! Loopback ports that no other test can take.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    ops::Range,
};

use anyhow::{Context, Result};

/// Below the ephemeral ports, or an outgoing connection could take the port of a stopped server.
const CANDIDATES: Range<u16> = 15_000..32_000;

/// A free TCP port on loopback, reserved among all test processes until this is dropped.
///
/// Nothing listens on it yet, so it also serves as the address of an unreachable server.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is the reservation. It leaves the TCP port to the server,
    /// holds across users, and the kernel frees it when this process dies.
    _reservation: UdpSocket,
}

impl Port {
    /// Reserves a port.
    pub fn reserve() -> Result<Self> {
        let attempt = |_| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(CANDIDATES)));
            let _reservation = UdpSocket::bind(address).ok()?;
            TcpListener::bind(address).ok()?;
            Some(Self { address, _reservation })
        };
        (0..1000).find_map(attempt).context("found no free loopback port")
    }

    /// `127.0.0.1` and this port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// Prints the number alone.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.port().fmt(f)
    }
}

/// The ports of one server. Not every kind listens on all of them.
#[derive(Debug)]
pub(super) struct Ports {
    pub client: Port,
    /// Never has TLS, so that probes are the same for every variant.
    pub admin: Port,
    pub peer: Port,
    pub election: Port,
}

impl Ports {
    pub fn reserve() -> Result<Self> {
        Ok(Self {
            client: Port::reserve()?,
            admin: Port::reserve()?,
            peer: Port::reserve()?,
            election: Port::reserve()?,
        })
    }
}
