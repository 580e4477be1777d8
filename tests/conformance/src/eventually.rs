//! Waiting for a condition instead of sleeping.

use std::{fmt::Display, time::Duration};

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep, timeout_at};

/// Long enough for a busy machine. Only a failing test waits it out.
const PATIENCE: Duration = Duration::from_secs(30);
const INTERVAL: Duration = Duration::from_millis(25);

/// What a condition may return: `true`, `Some(value)`, or either of them in an `Ok`.
/// Anything else, an error included, means "not yet".
pub trait Observation {
    /// What the wait returns.
    type Value;

    /// The value, or what was seen in its place.
    fn into_value(self) -> Result<Self::Value, String>;
}

impl Observation for bool {
    type Value = ();

    fn into_value(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".into())
    }
}

impl<T> Observation for Option<T> {
    type Value = T;

    fn into_value(self) -> Result<T, String> {
        self.ok_or_else(|| "nothing".into())
    }
}

impl<T: Observation, E: Display> Observation for Result<T, E> {
    type Value = T::Value;

    fn into_value(self) -> Result<T::Value, String> {
        self.map_err(|error| format!("{error:#}"))?.into_value()
    }
}

/// Asks `condition` again and again until it holds, for up to 30 seconds. The error quotes
/// `what` and the last answer. Cancelling drops the attempt in progress.
///
/// ```
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let task = tokio::spawn(async {});
/// fenced_conformance::eventually("the task ends", || async { task.is_finished() }).await?;
/// # Ok(()) }
/// ```
pub async fn eventually<F, O>(what: &str, condition: impl FnMut() -> F) -> Result<O::Value>
where
    F: Future<Output = O>,
    O: Observation,
{
    eventually_within(PATIENCE, what, condition).await
}

/// [`eventually`] with a time limit of the caller's.
pub async fn eventually_within<F, O>(
    limit: Duration,
    what: &str,
    mut condition: impl FnMut() -> F,
) -> Result<O::Value>
where
    F: Future<Output = O>,
    O: Observation,
{
    let deadline = Instant::now() + limit;
    let mut last = String::from("no answer");
    while Instant::now() < deadline {
        match timeout_at(deadline, condition()).await.map(O::into_value) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(seen)) => last = seen,
            Err(_) => break,
        }
        sleep(INTERVAL).await;
    }
    bail!("waited {limit:?} until {what}, and last saw: {last}")
}
