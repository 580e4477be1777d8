//! Calls whose work grows with the namespace. They are bounded by silence, and not as a whole.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use crate::Result;
use crate::client::within;
use crate::runtime::Runtime;

tokio::task_local! {
    static HEARD: Arc<Notify>;
}

/// Says that the server has answered one page of a call that inspects or repairs, which starts that
/// call's time limit anew. Call it from the call's own future, and not from a spawned task.
pub fn note_progress() {
    let _ = HEARD.try_with(|heard| heard.notify_one());
}

/// Fails once `call` has gone for `limit` without [progress](note_progress).
pub(crate) async fn until_silent<T>(
    runtime: &dyn Runtime,
    limit: Duration,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let heard = Arc::new(Notify::new());
    let mut call = std::pin::pin!(HEARD.scope(heard.clone(), call));
    loop {
        let next = async {
            tokio::select! {
                biased;
                answer = &mut call => answer.map(Some),
                () = heard.notified() => Ok(None),
            }
        };
        if let Some(answer) = within(runtime, limit, next).await? {
            return Ok(answer);
        }
    }
}
