//! Runs scripts on the primary, over a connection that is replaced when a request on it fails.

use std::sync::Arc;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisResult, ToRedisArgs, Value};

use super::error::{cause, classify, code};
use super::primary::{Connection, Primary};
use super::scripts::{Call, Keys, SWEEP, Script};
use crate::backend::retry;
use crate::timeouts::WAIT_IN_EXCHANGE;
use crate::{Error, Result};

const WAIT_MILLIS: u64 = WAIT_IN_EXCHANGE.as_millis() as u64;

/// The requests of one runner never hold up those of another.
pub(super) struct Runner {
    pub primary: Arc<Primary>,
    connection: Mutex<Option<Connection>>,
}

impl Runner {
    pub fn new(primary: &Arc<Primary>) -> Self {
        Self { primary: primary.clone(), connection: Mutex::default() }
    }

    pub async fn beside(primary: &Arc<Primary>, first: &Connection) -> Result<Self> {
        let connection = Mutex::new(Some(primary.connect_beside(first).await?));
        Ok(Self { primary: primary.clone(), connection })
    }

    pub async fn wire(&self) -> Result<MultiplexedConnection> {
        let kept = self.connection.lock().clone();
        if let Some(connection) = kept.filter(|kept| self.primary.is_current(kept)) {
            return Ok(connection.wire);
        }
        // Boxed, or every request would carry the large future of a rare event.
        let connection = Box::pin(self.primary.connect(&AsyncConnectionConfig::new())).await?;
        Ok(self.connection.lock().insert(connection).wire.clone())
    }

    /// Runs a script once, and waits for `replicas` to have its writes. The inner result says
    /// whether they do.
    pub async fn run_once<T: FromRedisValue>(
        &self,
        script: impl Into<Call>,
        args: impl Fn(&mut Cmd),
        replicas: usize,
    ) -> Result<(T, Result<()>)> {
        let mut wire = self.wire().await?;
        let discard = DiscardOnDrop(self);
        let ran = evaluate(&mut wire, &self.primary.keys, script.into(), args, replicas).await;
        // A new connection would be refused in the same way.
        if ran.as_ref().err().is_none_or(|error| matches!(error.code(), Some("OOM" | "NOPERM"))) {
            std::mem::forget(discard);
        }
        let (reply, acknowledged) = ran.map_err(classify)?;
        if acknowledged >= replicas {
            return Ok((reply, Ok(())));
        }
        Ok((reply, Err(shortfall(acknowledged, replicas))))
    }

    /// Like [`run_once`](Self::run_once) for a script that is safe to repeat, which it does if the
    /// connection had been closed, or the primary or the slot had moved, since the last request.
    pub async fn run_replicated<T: FromRedisValue>(
        &self,
        script: impl Into<Call>,
        args: impl ToRedisArgs,
        replicas: usize,
    ) -> Result<T> {
        let script = script.into();
        let run = || self.run_once(script, |command| _ = command.arg(&args), replicas);
        let outdated = |error: &Error| {
            code(error) == Some("READONLY")
                || cause(error)
                    .is_some_and(|cause| cause.is_connection_dropped() || cause.is_cluster_error())
        };
        let (reply, replicated) = retry::on_dead_connection(run, outdated).await?;
        replicated.map(|()| reply)
    }

    /// Runs a script that is safe to repeat.
    pub async fn run<T: FromRedisValue>(
        &self,
        script: impl Into<Call>,
        args: impl ToRedisArgs,
    ) -> Result<T> {
        self.run_replicated(script, args, 0).await
    }

    /// Runs a script that writes nothing. An account for locking may lack `EVAL_RO`, and one
    /// that may only read the keys cannot do without it.
    pub async fn read<T: FromRedisValue>(
        &self,
        script: &'static Script,
        args: impl ToRedisArgs,
    ) -> Result<T> {
        match self.run(script, &args).await {
            Err(error) if code(&error) == Some("NOPERM") => {}
            outcome => return outcome,
        }
        self.run(Call::ReadOnly(script), &args).await
    }

    /// Ends a lease and removes its entries, a page at a time so that the server stays responsive.
    pub async fn sweep(&self, lease: &str) -> Result<()> {
        while self.run(&SWEEP, lease).await? {}
        Ok(())
    }
}

/// Discards the runner's connection if a request fails or is cancelled.
struct DiscardOnDrop<'a>(&'a Runner);

impl Drop for DiscardOnDrop<'_> {
    fn drop(&mut self) {
        self.0.connection.lock().take();
    }
}

pub(super) fn shortfall(acknowledged: usize, replicas: usize) -> Error {
    Error::unavailable(format!(
        "{acknowledged} of the {replicas} Redis replicas needed acknowledged the write \
         within {WAIT_MILLIS} ms"
    ))
}

/// Returns a script's reply, and how many replicas have its writes.
pub(super) async fn evaluate<T: FromRedisValue>(
    wire: &mut MultiplexedConnection,
    keys: &Keys,
    script: Call,
    args: impl Fn(&mut Cmd),
    replicas: usize,
) -> RedisResult<(T, usize)> {
    let command = |cached| {
        let mut command = script.command(keys, cached);
        args(&mut command);
        command
    };
    let (reply, acknowledged) = send(wire, command, replicas).await?;
    let reply = redis::from_redis_value(reply.extract_error()?)?;
    Ok((reply, redis::from_redis_value(acknowledged.extract_error()?)?))
}

/// One round trip for a script and its `WAIT`, or two if the server has forgotten the script. The
/// server's errors are left in the two replies.
pub(super) async fn send(
    wire: &mut MultiplexedConnection,
    command: impl Fn(bool) -> Cmd,
    replicas: usize,
) -> RedisResult<(Value, Value)> {
    let mut cached = true;
    loop {
        let replies = if replicas == 0 {
            (wire.send_packed_command(&command(cached)).await?, Value::Int(0))
        } else {
            let mut both = redis::pipe();
            both.add_command(command(cached)).cmd("WAIT").arg(replicas).arg(WAIT_MILLIS);
            let mut replies = wire.send_packed_commands(&both, 0, 2).await?.into_iter();
            (replies.next().unwrap_or_default(), replies.next().unwrap_or_default())
        };
        match &replies.0 {
            Value::ServerError(error) if cached && error.code() == "NOSCRIPT" => cached = false,
            _ => return Ok(replies),
        }
    }
}
