//! Guarded reads.

use std::fmt;

use redis::{Arg, Cmd, FromRedisValue};

use super::shard::convert;
use super::steps::Steps;
use super::writes::MAX_ARGS;
use crate::buffered::Session;
use crate::{Error, Result};

/// These read keys that their arguments do not name.
const SEARCHES: [&str; 6] = ["DBSIZE", "KEYS", "RANDOMKEY", "SCAN", "SORT", "SORT_RO"];

/// What a read or a transaction of a [`RedisDb`](crate::RedisDb) dereferences to.
///
/// Each read is one round trip, which also checks the fences. A write is gathered here, and the commit
/// makes them all or none. So a write has no reply, and one that is refused fails the commit too.
pub struct RedisConnection(pub(super) Session<Steps>);

impl RedisConnection {
    /// `GET`, as in `get::<Option<i64>>("stock")` or `get::<Option<Vec<u8>>>("report")`.
    ///
    /// It sees this transaction's [`set`](Self::set) and [`del`](Self::del), and is refused after any
    /// other write to the key. Cancel-safe.
    pub async fn get<T: FromRedisValue>(&mut self, key: impl AsRef<[u8]>) -> Result<T> {
        match self.0.buffer.decided(key.as_ref()) {
            Some(value) => convert(value),
            None => self.read(&[b"GET", key.as_ref()]).await,
        }
    }

    /// Any command that writes nothing, as in `query(&Cmd::lrange("queue", 0, -1))`. The reply has
    /// the shape that it has in RESP2.
    ///
    /// The server has yet to see this transaction's writes. So the command is refused if it names a
    /// key that was written, or searches the keys after any write. Cancel-safe.
    pub async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        let args = command.args_iter().map(|arg| match arg {
            Arg::Simple(bytes) => bytes,
            _ => b"0",
        });
        self.read(&args.collect::<Vec<_>>()).await
    }

    async fn read<T: FromRedisValue>(&mut self, command: &[&[u8]]) -> Result<T> {
        let Some((name, args)) = command.split_first().filter(|it| it.1.len() <= MAX_ARGS) else {
            return Err(Error::invalid(format!(
                "a command has a name and 0 to {MAX_ARGS} arguments"
            )));
        };
        let writes = &self.0.buffer;
        // A module's command, such as FT.SEARCH, may do so too.
        let searches = name.contains(&b'.')
            || SEARCHES.iter().any(|search| name.eq_ignore_ascii_case(search.as_bytes()));
        if args.iter().any(|arg| writes.touches(arg)) || (searches && writes.keys().len() > 0) {
            return Err(Error::invalid(
                "this read would miss a write that the transaction has yet to commit: read first",
            ));
        }
        let found = self.0.store.shard(self.0.namespace())?.read(self.0.names(), command).await;
        convert(self.0.guarded(found).await?)
    }
}

impl From<Session<Steps>> for RedisConnection {
    fn from(session: Session<Steps>) -> Self {
        Self(session)
    }
}

impl AsMut<Session<Steps>> for RedisConnection {
    fn as_mut(&mut self) -> &mut Session<Steps> {
        &mut self.0
    }
}

impl fmt::Debug for RedisConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisConnection").finish_non_exhaustive()
    }
}
