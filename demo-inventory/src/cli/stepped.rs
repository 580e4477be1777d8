//! A service process that `race` leads step by step, through its standard input and output.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::say;
use crate::{Observer, Progress, Stage};

/// One line of output.
#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub stage: Stage,
    pub token: i64,
    /// The stock that the attempt read.
    pub stock: i64,
}

#[derive(Default)]
struct Stepped {
    has_read: AtomicBool,
    go: Notify,
}

/// Also ties this process's life to its parent's.
pub fn observer() -> Result<Arc<dyn Observer>> {
    // A frozen process cannot see its input end. Elsewhere it gets SIGHUP, as a stopped orphan.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;

    let stepped = Arc::new(Stepped::default());
    let led = stepped.clone();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).for_each(|_| led.go.notify_one());
        std::process::exit(1);
    });
    Ok(stepped)
}

#[async_trait]
impl Observer for Stepped {
    async fn observe(&self, Progress { stage, tokens, books, .. }: Progress<'_>) {
        if let (Some(token), Some(item)) = (tokens.first(), books.items.values().next()) {
            say(serde_json::json!(Step { stage, token: token.number(), stock: item.stock }));
        }
        if !self.has_read.swap(true, Ordering::Relaxed) {
            self.go.notified().await;
        }
    }
}
