//! The batcher and the tower layers, on the memory lock service and store.

#![allow(clippy::unwrap_used)]

mod batcher;
#[cfg(feature = "axum")]
mod fence_layer;
mod held;
#[cfg(feature = "axum")]
mod lock_layer;
mod mixing;
mod per_call;
mod recipes;
mod retrying;

use fenced_store::{Fenced, MemoryDb, Store};
use lock_core::{Locks, Memory};

/// A lock service and a store, which any number of pretend processes can share.
#[derive(Clone, Default)]
struct World {
    service: Memory,
    db: MemoryDb,
}

impl World {
    async fn process(&self) -> Fenced<MemoryDb> {
        let locks = Locks::connect(self.service.clone()).await.unwrap();
        Fenced::new(locks, Store::new(self.db.clone()).await.unwrap())
    }
}

/// Serves `app` on a free loopback port until the test ends.
#[cfg(feature = "axum")]
async fn serve(app: axum::Router) -> std::net::SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}
