//! The network between one client and the servers.

use std::sync::Arc;
use std::time::Duration;

use lock_core::{Error, ErrorKind, Result};
use tokio::time::sleep;

use crate::process::Process;
use crate::schedule::{Fault, Kind, Step};
use crate::world::World;

#[derive(Clone)]
pub struct Link {
    pub world: Arc<World>,
    pub process: Process,
}

impl Link {
    /// Takes one step, whose effect on the server is `request`.
    pub async fn call<T: Send + 'static>(
        &self,
        step: Step,
        request: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let Some((Fault { kind, after, .. }, span)) = self.world.reach(&self.process, step) else {
            self.travel().await;
            let reply = request.await;
            self.travel().await;
            return reply;
        };
        // In a task of its own, so that it arrives even if its sender has given up.
        let send_late = |request| {
            tokio::spawn(async move {
                sleep(span).await;
                request.await
            })
        };
        match (kind, after) {
            (Kind::Refuse, _) => Err(Error::new(ErrorKind::Busy, "the server is busy")),
            (Kind::Straggle, _) => {
                drop(send_late(request));
                Err(broken_connection(step))
            }
            (Kind::Delay, false) => send_late(request).await.expect("the server panicked"),
            (Kind::Lose, false) => {
                sleep(span).await;
                Err(broken_connection(step))
            }
            (Kind::Delay | Kind::Lose, true) => {
                let reply = request.await;
                sleep(span).await;
                if kind == Kind::Delay { reply } else { Err(broken_connection(step)) }
            }
            (_, false) => {
                self.world.strike(&self.process, kind, span).await;
                request.await
            }
            (_, true) => {
                let reply = request.await;
                self.world.strike(&self.process, kind, span).await;
                reply
            }
        }
    }

    /// Takes a step that asks nothing of a server. Returns `false` if it is a message and was lost.
    pub async fn pass(&self, step: Step) -> bool {
        self.call(step, async { Ok(()) }).await.is_ok()
    }

    /// Uneven latency is what varies the order of steps between faults.
    async fn travel(&self) {
        if let millis @ 1.. = self.world.draw(6).saturating_sub(3) {
            sleep(Duration::from_millis(millis as u64)).await;
        }
    }
}

fn broken_connection(step: Step) -> Error {
    let kind =
        if step == Step::Commit { ErrorKind::OutcomeUnknown } else { ErrorKind::Unavailable };
    Error::new(kind, "the connection broke")
}
