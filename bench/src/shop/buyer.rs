//! One keep-alive connection that orders without pause.
//!
//! It shares the processors with what it measures, so it writes its requests by hand and reads no
//! more of an answer than the status and the length.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::load::Worker;

/// Far less than `Retry-After` asks for, yet enough to leave the service a processor.
const BACK_OFF: Duration = Duration::from_millis(100);

pub struct Buyer {
    pub address: SocketAddr,
    pub accepted: i64,
    pub turned_away: i64,
    items: u32,
    stream: TcpStream,
    buffer: Vec<u8>,
}

impl Buyer {
    pub async fn connect(address: SocketAddr, items: u32) -> Result<Self> {
        let stream = TcpStream::connect(address).await.context("cannot connect to the service")?;
        stream.set_nodelay(true)?;
        let buffer = Vec::with_capacity(1024);
        Ok(Self { address, accepted: 0, turned_away: 0, items, stream, buffer })
    }

    async fn order(&mut self, sku: u32) -> Result<u16> {
        let body = format!(r#"{{"items":[{{"sku":"{sku}","quantity":1}}]}}"#);
        self.buffer.clear();
        write!(
            &mut self.buffer,
            "POST /orders HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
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
        let status = self.order(fastrand::u32(..self.items)).await?;
        match status {
            201 => self.accepted += 1,
            503 => {
                self.turned_away += 1;
                tokio::time::sleep(BACK_OFF).await;
            }
            _ => bail!("an order was answered with {}", String::from_utf8_lossy(&self.buffer)),
        }
        Ok(status == 201)
    }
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
