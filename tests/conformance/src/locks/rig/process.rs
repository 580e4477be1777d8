use std::sync::mpsc;

use anyhow::Result;
use lock_core::Locks;
use tokio::{runtime::Handle, sync::oneshot, task::JoinHandle};

use super::{Rig, Tap};

/// A client on a thread and a runtime of its own. Blocking that thread stops its renewal, its
/// timers and its driver, and leaves its sockets open, as SIGSTOP would.
pub struct Process {
    pub locks: Locks,
    pub tap: Tap,
    runtime: Handle,
    _alive: oneshot::Sender<()>,
}

/// Dropping it thaws the process.
#[must_use]
pub struct Frozen {
    _thaw: mpsc::Sender<()>,
}

impl Process {
    pub(super) async fn start(rig: Rig) -> Result<Self> {
        let (alive, dropped) = oneshot::channel();
        let own = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let runtime = own.handle().clone();
        std::thread::spawn(move || own.block_on(dropped));
        let (locks, tap) = runtime.spawn(async move { rig.tapped(rig.mortal()).await }).await??;
        Ok(Self { locks, tap, runtime, _alive: alive })
    }

    /// Starts a task that freezes with the process.
    pub fn spawn<F>(&self, task: impl FnOnce(Locks) -> F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.runtime.spawn(task(self.locks.clone()))
    }

    /// Freezes it between two requests: on SQLite, one frozen in mid-write stops every writer.
    pub async fn freeze(&self) -> Result<Frozen> {
        let (thaw, thawed) = mpsc::channel();
        let (stopped, has_stopped) = oneshot::channel();
        let tap = self.tap.clone();
        self.runtime.spawn(async move {
            tap.idle().await;
            _ = stopped.send(());
            _ = thawed.recv();
        });
        has_stopped.await?;
        Ok(Frozen { _thaw: thaw })
    }
}
