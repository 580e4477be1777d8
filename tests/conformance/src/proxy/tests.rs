use std::sync::{Arc, Mutex};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::Instant,
};

use super::*;
use crate::eventually;

/// A proxy in front of a server that echoes single bytes and remembers them.
struct Rig {
    proxy: Proxy,
    received: Arc<Mutex<Vec<u8>>>,
}

impl Rig {
    async fn start() -> Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let rig =
            Self { proxy: Proxy::start(socket.local_addr()?).await?, received: Arc::default() };
        let received = rig.received.clone();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = socket.accept().await {
                let received = received.clone();
                tokio::spawn(async move {
                    while let Ok(byte) = stream.read_u8().await {
                        received.lock().unwrap().push(byte);
                        let _ = stream.write_u8(byte).await;
                    }
                });
            }
        });
        Ok(rig)
    }

    /// Connects, and proves the connection with one round trip.
    async fn client(&self, greeting: u8) -> Result<TcpStream> {
        let mut client = TcpStream::connect(self.proxy.address()).await?;
        echo(&mut client, greeting).await?;
        Ok(client)
    }

    async fn counts(&self, expected: impl Fn(Traffic) -> bool) -> Result<()> {
        eventually("the proxy has seen it", || async { expected(self.proxy.traffic()) }).await
    }

    fn received(&self) -> Vec<u8> {
        self.received.lock().unwrap().clone()
    }
}

async fn echo(client: &mut TcpStream, byte: u8) -> Result<()> {
    client.write_u8(byte).await?;
    ensure!(client.read_u8().await? == byte);
    Ok(())
}

async fn assert_reset(client: &mut TcpStream) {
    let read = tokio::time::timeout(Duration::from_secs(30), client.read_u8()).await;
    assert_eq!(read.unwrap().unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn passes_and_counts_requests() -> Result<()> {
    let rig = Rig::start().await?;
    echo(&mut rig.client(1).await?, 2).await?;
    let expected = Traffic {
        connections: 1,
        requests: 2,
        request_bytes: 2,
        reply_bytes: 2,
        ..Traffic::default()
    };
    assert_eq!(rig.proxy.traffic(), expected);
    Ok(())
}

#[tokio::test]
async fn healing_a_black_hole_resets_only_connections_that_lost_bytes() -> Result<()> {
    let rig = Rig::start().await?;
    let (mut busy, mut idle) = (rig.client(1).await?, rig.client(2).await?);
    rig.proxy.black_hole();
    let mut late = TcpStream::connect(rig.proxy.address()).await?;
    busy.write_u8(3).await?;
    late.write_u8(4).await?;
    rig.counts(|traffic| traffic.lost_bytes == 2).await?;

    rig.proxy.heal();
    assert_reset(&mut busy).await;
    assert_reset(&mut late).await;
    echo(&mut idle, 5).await?;
    assert_eq!(rig.received(), [1, 2, 5]);
    Ok(())
}

#[tokio::test]
async fn a_request_lands_although_its_reply_is_lost() -> Result<()> {
    let rig = Rig::start().await?;
    let mut client = rig.client(1).await?;
    rig.proxy.lose_replies();
    client.write_u8(2).await?;
    rig.counts(|traffic| traffic.lost_bytes == 1).await?;
    assert_eq!(rig.received(), [1, 2]);
    rig.proxy.heal();
    assert_reset(&mut client).await;
    Ok(())
}

#[tokio::test]
async fn a_held_request_is_answered_after_healing() -> Result<()> {
    let rig = Rig::start().await?;
    let mut client = rig.client(1).await?;
    rig.proxy.hold_requests();
    client.write_u8(2).await?;
    rig.counts(|traffic| traffic.held_bytes == 1).await?;
    assert_eq!(rig.received(), [1]);
    rig.proxy.heal();
    assert_eq!(client.read_u8().await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_held_request_is_overtaken_and_lands_after_its_client_has_gone() -> Result<()> {
    let rig = Rig::start().await?;
    let mut client = rig.client(1).await?;
    rig.proxy.hold_requests();
    client.write_u8(2).await?;
    drop(client);
    rig.counts(|traffic| traffic.held_bytes == 1).await?;

    rig.proxy.pass_others();
    rig.client(3).await?;
    rig.proxy.heal();
    eventually("it lands last", || async { rig.received() == [1, 3, 2] }).await
}

#[tokio::test]
async fn a_cut_happens_once_and_a_refusal_lasts() -> Result<()> {
    let rig = Rig::start().await?;
    let mut client = rig.client(1).await?;
    rig.proxy.cut();
    assert_reset(&mut client).await;

    let mut client = rig.client(2).await?;
    rig.proxy.refuse();
    assert_reset(&mut client).await;
    assert!(rig.client(3).await.is_err());
    rig.proxy.heal();
    rig.client(4).await?;
    assert_eq!(rig.received(), [1, 2, 4]);
    Ok(())
}

#[tokio::test]
async fn repointing_moves_new_connections_only() -> Result<()> {
    let (old, new) = (Rig::start().await?, Rig::start().await?);
    let mut early = old.client(1).await?;
    old.proxy.repoint(new.proxy.address())?;
    old.client(2).await?;
    echo(&mut early, 3).await?;
    assert_eq!((old.received(), new.received()), (vec![1, 3], vec![2]));
    Ok(())
}

#[tokio::test]
async fn latency_applies_in_both_directions() -> Result<()> {
    let rig = Rig::start().await?;
    rig.proxy.set_latency(Duration::from_millis(50));
    let start = Instant::now();
    rig.client(1).await?;
    assert!(start.elapsed() >= Duration::from_millis(100));
    Ok(())
}
