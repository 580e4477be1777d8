//! The write commands.

use std::time::Duration;

use redis::ToSingleRedisArg;

use super::RedisConnection;
use super::writes::Effect::{self, Add, Count, Expiry, Field, Remove, Replace};
use crate::{Error, Result};

/// Far beyond any use, and far below where the server's sum with its clock overflows.
const MAX_TTL: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

impl RedisConnection {
    /// `SET`. It removes any expiry.
    pub fn set(&mut self, key: impl AsRef<[u8]>, value: impl ToSingleRedisArg) -> Result<()> {
        let value = bytes(value);
        self.push("SET", key, &[&value], Replace(Some(&value)))
    }

    /// `SET` with `PX`.
    pub fn set_ex(
        &mut self,
        key: impl AsRef<[u8]>,
        value: impl ToSingleRedisArg,
        ttl: Duration,
    ) -> Result<()> {
        let (value, ttl) = (bytes(value), self.millis(ttl)?);
        self.push("SET", key, &[&value, b"PX", &ttl], Replace(Some(&value)))
    }

    /// `DEL`.
    pub fn del(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        self.push("DEL", key, &[], Replace(None))
    }

    /// `INCRBY`. To count down, pass a negative number.
    pub fn incr_by(&mut self, key: impl AsRef<[u8]>, by: i64) -> Result<()> {
        self.push("INCRBY", key, &[&bytes(by)], Count(None, by))
    }

    /// `PEXPIRE`. The time counts from the commit.
    pub fn expire(&mut self, key: impl AsRef<[u8]>, ttl: Duration) -> Result<()> {
        let ttl = self.millis(ttl)?;
        self.push("PEXPIRE", key, &[&ttl], Expiry)
    }

    /// `PERSIST`.
    pub fn persist(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        self.push("PERSIST", key, &[], Expiry)
    }

    /// `HSET`.
    pub fn hset(
        &mut self,
        key: impl AsRef<[u8]>,
        field: impl ToSingleRedisArg,
        value: impl ToSingleRedisArg,
    ) -> Result<()> {
        let (field, value) = (bytes(field), bytes(value));
        self.push("HSET", key, &[&field, &value], Field(&field, Some(&value)))
    }

    /// `HDEL`.
    pub fn hdel(&mut self, key: impl AsRef<[u8]>, field: impl ToSingleRedisArg) -> Result<()> {
        let field = bytes(field);
        self.push("HDEL", key, &[&field], Field(&field, None))
    }

    /// `HINCRBY`.
    pub fn hincr_by(
        &mut self,
        key: impl AsRef<[u8]>,
        field: impl ToSingleRedisArg,
        by: i64,
    ) -> Result<()> {
        let field = bytes(field);
        self.push("HINCRBY", key, &[&field, &bytes(by)], Count(Some(&field), by))
    }

    /// `LPUSH`.
    pub fn lpush(&mut self, key: impl AsRef<[u8]>, value: impl ToSingleRedisArg) -> Result<()> {
        self.push("LPUSH", key, &[&bytes(value)], Add("list"))
    }

    /// `RPUSH`.
    pub fn rpush(&mut self, key: impl AsRef<[u8]>, value: impl ToSingleRedisArg) -> Result<()> {
        self.push("RPUSH", key, &[&bytes(value)], Add("list"))
    }

    /// `LPOP`. Read the element first, with `LINDEX`.
    pub fn lpop(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        self.push("LPOP", key, &[], Remove("list"))
    }

    /// `RPOP`. Read the element first, with `LINDEX`.
    pub fn rpop(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        self.push("RPOP", key, &[], Remove("list"))
    }

    /// `LREM`.
    pub fn lrem(
        &mut self,
        key: impl AsRef<[u8]>,
        count: i32,
        value: impl ToSingleRedisArg,
    ) -> Result<()> {
        self.push("LREM", key, &[&bytes(count), &bytes(value)], Remove("list"))
    }

    /// `LTRIM`.
    pub fn ltrim(&mut self, key: impl AsRef<[u8]>, start: i32, stop: i32) -> Result<()> {
        self.push("LTRIM", key, &[&bytes(start), &bytes(stop)], Remove("list"))
    }

    /// `SADD`.
    pub fn sadd(&mut self, key: impl AsRef<[u8]>, member: impl ToSingleRedisArg) -> Result<()> {
        self.push("SADD", key, &[&bytes(member)], Add("set"))
    }

    /// `SREM`.
    pub fn srem(&mut self, key: impl AsRef<[u8]>, member: impl ToSingleRedisArg) -> Result<()> {
        self.push("SREM", key, &[&bytes(member)], Remove("set"))
    }

    /// `ZADD`. The score must be finite.
    pub fn zadd(
        &mut self,
        key: impl AsRef<[u8]>,
        member: impl ToSingleRedisArg,
        score: f64,
    ) -> Result<()> {
        let score = self.score(score)?;
        self.push("ZADD", key, &[&score, &bytes(member)], Add("zset"))
    }

    /// `ZINCRBY`. The amount must be finite.
    pub fn zincr_by(
        &mut self,
        key: impl AsRef<[u8]>,
        member: impl ToSingleRedisArg,
        by: f64,
    ) -> Result<()> {
        let by = self.score(by)?;
        self.push("ZINCRBY", key, &[&by, &bytes(member)], Add("zset"))
    }

    /// `ZREM`.
    pub fn zrem(&mut self, key: impl AsRef<[u8]>, member: impl ToSingleRedisArg) -> Result<()> {
        self.push("ZREM", key, &[&bytes(member)], Remove("zset"))
    }

    /// `XADD`, with an id that the server picks. An entry has at least one field.
    pub fn xadd(
        &mut self,
        key: impl AsRef<[u8]>,
        fields: impl IntoIterator<Item = (impl ToSingleRedisArg, impl ToSingleRedisArg)>,
    ) -> Result<()> {
        let fields = fields.into_iter().flat_map(|(field, value)| [bytes(field), bytes(value)]);
        let args: Vec<_> = [b"*".to_vec()].into_iter().chain(fields).collect();
        self.require(args.len() > 1, "a stream's entry has at least one field")?;
        self.push("XADD", key, &args.iter().map(Vec::as_slice).collect::<Vec<_>>(), Add("stream"))
    }

    /// `XTRIM` with `MAXLEN`.
    pub fn xtrim(&mut self, key: impl AsRef<[u8]>, length: u32) -> Result<()> {
        self.push("XTRIM", key, &[b"MAXLEN", &bytes(length)], Remove("stream"))
    }

    fn push(
        &mut self,
        name: &str,
        key: impl AsRef<[u8]>,
        args: &[&[u8]],
        effect: Effect<'_>,
    ) -> Result<()> {
        self.0.write(|writes| writes.push(name, key.as_ref(), args, effect))
    }

    fn millis(&mut self, ttl: Duration) -> Result<Vec<u8>> {
        let fits = (Duration::from_millis(1)..=MAX_TTL).contains(&ttl);
        self.require(fits, "an expiry is 1 ms to 1,000 years away")?;
        Ok(bytes(ttl.as_millis() as u64))
    }

    /// Two infinities could add up to NaN, which Redis refuses.
    fn score(&mut self, score: f64) -> Result<Vec<u8>> {
        self.require(score.is_finite(), "a score is a finite number")?;
        // Some versions refuse a number so small that it has lost precision.
        Ok(bytes(if score.is_subnormal() { 0.0 } else { score }))
    }

    fn require(&mut self, holds: bool, rule: &str) -> Result<()> {
        self.0.write(|_| if holds { Ok(()) } else { Err(Error::invalid(rule)) })
    }
}

fn bytes(value: impl ToSingleRedisArg) -> Vec<u8> {
    value.to_redis_args().pop().unwrap_or_default()
}
