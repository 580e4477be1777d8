//! One keep-alive connection that sends requests without pause.
//!
//! It shares the processors with what it measures, so it writes its requests by hand and reads no
//! more of an answer than the status and the length.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::books::Accepted;
use crate::load::Worker;
use crate::traffic::{Ask, Traffic};

/// Far less than `Retry-After` asks for, yet enough to leave the service a processor.
const BACK_OFF: Duration = Duration::from_millis(100);

/// The service closes a connection that has been idle for 10 s, as one is while a shop is stocked.
const MAX_IDLE: Duration = Duration::from_secs(5);

pub struct Buyer {
    pub address: SocketAddr,
    pub accepted: Accepted,
    pub turned_away: i64,
    traffic: Arc<Traffic>,
    rng: Rng,
    stream: TcpStream,
    last_used: Instant,
    buffer: Vec<u8>,
}

impl Buyer {
    pub async fn connect(address: SocketAddr, traffic: &Arc<Traffic>, rng: Rng) -> Result<Self> {
        let (stream, last_used) = (dial(address).await?, Instant::now());
        let (accepted, traffic, buffer) = (Accepted::default(), traffic.clone(), Vec::new());
        Ok(Self { address, accepted, turned_away: 0, traffic, rng, stream, last_used, buffer })
    }

    /// The next request's path and body, and the items or the money that it moves.
    fn next(&mut self) -> (&'static str, String, i64) {
        let names = &self.traffic.names;
        match self.traffic.next(&mut self.rng) {
            Ask::Order(items) => {
                let mut body = String::from(r#"{"items":["#);
                for item in &items {
                    body.extend([r#"{"sku":""#, &names[*item], r#"","quantity":1},"#]);
                }
                body.pop();
                ("/orders", body + "]}", items.len() as i64)
            }
            Ask::Transfer { from, to, amount } => {
                let (from, to) = (&names[from], &names[to]);
                let body = format!(r#"{{"from":"{from}","to":"{to}","amount":{amount}}}"#);
                ("/transfers", body, amount)
            }
        }
    }

    async fn post(&mut self, path: &str, body: &str) -> Result<u16> {
        if std::mem::replace(&mut self.last_used, Instant::now()).elapsed() > MAX_IDLE {
            self.stream = dial(self.address).await?;
        }
        self.buffer.clear();
        write!(
            &mut self.buffer,
            "POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        )?;
        self.stream.write_all(&self.buffer).await?;
        self.buffer.clear();
        loop {
            ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "the service hung up");
            if let Some(status) = status_if_whole(&self.buffer)? {
                return Ok(status);
            }
        }
    }
}

impl Worker for Buyer {
    async fn step(&mut self) -> Result<bool> {
        let (path, body, units) = self.next();
        let status = self.post(path, &body).await?;
        match status {
            201 => {
                self.accepted.requests += 1;
                self.accepted.units += units;
            }
            503 => {
                self.turned_away += 1;
                tokio::time::sleep(BACK_OFF).await;
            }
            _ => bail!("a request was answered with {}", String::from_utf8_lossy(&self.buffer)),
        }
        Ok(status == 201)
    }
}

async fn dial(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(address).await.context("cannot connect to the service")?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

fn status_if_whole(received: &[u8]) -> Result<Option<u16>> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head) = response.parse(received)? else { return Ok(None) };
    let length = response.headers.iter().find(|h| h.name.eq_ignore_ascii_case("content-length"));
    let length: usize =
        str::from_utf8(length.context("an answer has no length")?.value)?.parse()?;
    Ok(response.code.filter(|_| received.len() >= head + length))
}
