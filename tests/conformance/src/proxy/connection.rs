//! One client's connection through the proxy.

use std::{future::pending, io, net::SocketAddr, sync::OnceLock, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    time::{sleep, timeout},
};

use super::{Fault, Rules, Traffic};

const CHUNK: usize = 64 * 1024;
/// Past this, the client is made to wait, as it would on a stalled network.
const MOST_HELD: usize = 16 * 1024 * 1024;
/// Some servers abandon a request when its connection closes, so a late one gets this long.
const LINGER: Duration = Duration::from_secs(5);

pub(super) struct Connection {
    rules: watch::Receiver<Rules>,
    traffic: watch::Sender<Traffic>,
    opened_under: Rules,
    /// The generation in which this connection first lost something.
    damaged_in: OnceLock<u64>,
}

impl Connection {
    pub fn new(rules: watch::Receiver<Rules>, traffic: watch::Sender<Traffic>) -> Self {
        let opened_under = *rules.borrow();
        traffic.send_modify(|traffic| traffic.connections += 1);
        Self { rules, traffic, opened_under, damaged_in: OnceLock::new() }
    }

    pub async fn serve(self, mut client: TcpStream, target: SocketAddr) -> io::Result<()> {
        match self.opened_under.fault {
            Fault::Refuse => return client.set_zero_linger(),
            Fault::BlackHole => return self.swallow(client).await,
            _ => {}
        }
        let Ok(mut server) = TcpStream::connect(target).await else {
            return client.set_zero_linger();
        };
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;

        let mut held = Vec::new();
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let outcome = tokio::select! {
            () = self.until(|rules| self.is_severed(rules)) => Err(reset()),
            outcome = self.requests(from_client, to_server, &mut held) => outcome,
            outcome = self.replies(from_server, to_client) => outcome,
        };
        if outcome.is_err() {
            client.set_zero_linger()?;
        }
        drop(client);

        if !held.is_empty() {
            self.until(|rules| !rules.keep_held).await;
            server.write_all(&held).await?;
            timeout(LINGER, tokio::io::copy(&mut server, &mut tokio::io::sink())).await??;
        }
        Ok(())
    }

    /// The server never hears of a connection that was opened into a black hole.
    async fn swallow(&self, mut client: TcpStream) -> io::Result<()> {
        self.damaged_in.get_or_init(|| self.opened_under.generation);
        let mut buffer = vec![0; CHUNK];
        loop {
            tokio::select! {
                () = self.until(|rules| self.is_severed(rules)) => return client.set_zero_linger(),
                read = client.read(&mut buffer) => match read? {
                    0 => return Ok(()),
                    count => {
                        self.count_request(count);
                        self.lose(count, &self.opened_under)?;
                    }
                },
            }
        }
    }

    async fn requests(
        &self,
        mut client: ReadHalf<'_>,
        mut server: WriteHalf<'_>,
        held: &mut Vec<u8>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        loop {
            let read = tokio::select! {
                biased;
                () = self.until(|rules| !rules.keep_held), if !held.is_empty() => {
                    server.write_all(&std::mem::take(held)).await?;
                    continue;
                }
                read = client.read(&mut buffer), if held.len() < MOST_HELD => read,
            };
            let rules = self.rules_on_arrival().await?;
            match read {
                Ok(count @ 1..) => {
                    self.count_request(count);
                    if rules.fault == Fault::BlackHole {
                        self.lose(count, &rules)?;
                    } else if rules.fault == Fault::HoldRequests || !held.is_empty() {
                        held.extend_from_slice(&buffer[..count]);
                        self.traffic.send_modify(|traffic| traffic.held_bytes += count as u64);
                    } else {
                        server.write_all(&buffer[..count]).await?;
                    }
                }
                _ if rules.fault == Fault::BlackHole => return self.hide_close(&rules).await,
                Ok(0) if held.is_empty() => {
                    // The client may still be reading, so the server's close ends the connection.
                    server.shutdown().await?;
                    return pending().await;
                }
                closed => return closed.map(drop),
            }
        }
    }

    async fn replies(&self, mut server: ReadHalf<'_>, mut client: WriteHalf<'_>) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        loop {
            let read = server.read(&mut buffer).await;
            let rules = self.rules_on_arrival().await?;
            let losing = matches!(rules.fault, Fault::BlackHole | Fault::LoseReplies);
            match read {
                Ok(count @ 1..) if losing => self.lose(count, &rules)?,
                Ok(count @ 1..) => {
                    self.traffic.send_modify(|traffic| traffic.reply_bytes += count as u64);
                    client.write_all(&buffer[..count]).await?;
                }
                _ if losing => return self.hide_close(&rules).await,
                closed => return closed.map(drop),
            }
        }
    }

    /// Waits out the latency, and gives the rules that decide the fate of what was just read.
    async fn rules_on_arrival(&self) -> io::Result<Rules> {
        let latency = self.rules.borrow().latency;
        if !latency.is_zero() {
            sleep(latency).await;
        }
        let rules = *self.rules.borrow();
        // Checked here as well, or bytes from after a gap could slip out just ahead of the reset.
        if self.is_severed(&rules) { Err(reset()) } else { Ok(rules) }
    }

    fn is_severed(&self, rules: &Rules) -> bool {
        rules.cuts != self.opened_under.cuts
            || self.damaged_in.get().is_some_and(|generation| *generation != rules.generation)
    }

    async fn until(&self, condition: impl FnMut(&Rules) -> bool) {
        // An error means that the proxy is gone, and this task is about to be aborted.
        let _ = self.rules.clone().wait_for(condition).await;
    }

    async fn hide_close(&self, rules: &Rules) -> io::Result<()> {
        self.lose(0, rules)?;
        self.until(|rules| self.is_severed(rules)).await;
        Err(reset())
    }

    fn lose(&self, count: usize, rules: &Rules) -> io::Result<()> {
        self.damaged_in.get_or_init(|| rules.generation);
        self.traffic.send_modify(|traffic| traffic.lost_bytes += count as u64);
        // The fault may have ended just now, before the damage was on record.
        if self.is_severed(&self.rules.borrow()) { Err(reset()) } else { Ok(()) }
    }

    fn count_request(&self, count: usize) {
        self.traffic.send_modify(|traffic| {
            traffic.requests += 1;
            traffic.request_bytes += count as u64;
        });
    }
}

fn reset() -> io::Error {
    io::ErrorKind::ConnectionReset.into()
}
