//! One namespace's keys, and the primary that has them.

use lock_core::for_store::RedisPrimary;
use lock_core::{Name, Namespace, Url};
use redis::{Cmd, FromRedisValue, RedisError, ToRedisArgs, Value};

use super::check::refuse_eviction;
use super::scripts::{READ, Script};
use crate::buffered::{Found, Record, repeated, text};
use crate::{Error, ErrorKind, Job, Result};

/// How the keys of the fences, and those of the locks, begin.
pub(super) const RESERVED: &str = "fenced:{";

/// The incarnation. Then the floor, and each name's record.
pub(super) type Stored = (String, Vec<Option<Vec<u8>>>);

pub(super) struct Shard {
    pub primary: RedisPrimary,
    /// The hash tag, braces included.
    tag: String,
    pub fences: String,
    pub jobs: String,
}

impl Shard {
    pub fn new(url: &Url, namespace: &Namespace) -> Result<Self> {
        let key = |suffix| format!("{RESERVED}{namespace}}}:{suffix}");
        Ok(Self {
            primary: RedisPrimary::new(url, namespace, refuse_eviction)?,
            tag: format!("{{{namespace}}}"),
            fences: key("fences"),
            jobs: key("jobs"),
        })
    }

    /// Runs a command once.
    pub async fn send(&self, command: impl Fn(bool) -> Cmd, writes: bool) -> Result<Value> {
        self.primary.run(command, writes, |error| self.explain(error)).await
    }

    /// Runs a command that is safe to repeat.
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        convert(repeated(|| self.send(|_| command.clone(), false)).await?)
    }

    /// Runs a script that is safe to repeat, and whose one key is the fences.
    pub async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        args: impl ToRedisArgs + Sync,
    ) -> Result<T> {
        let command = |cached| script.command(cached).arg(1).arg(&self.fences).arg(&args).take();
        convert(repeated(|| self.send(command, script.writes)).await?)
    }

    /// Runs `command`, which may be empty, in one step with a look at the records of `names`.
    pub async fn read(&self, names: &[Name], command: &[&[u8]]) -> Result<Found<Value>> {
        let names: Vec<_> = names.iter().map(Name::as_str).collect();
        let read = self.run(&READ, (names.len(), &names, command)).await;
        let is_tagged =
            |arg: &&[u8]| arg.windows(self.tag.len()).any(|it| it == self.tag.as_bytes());
        let (stored, value) = read.map_err(|error| {
            let text = error.to_string();
            match text.contains("non local key") || text.contains("same slot") {
                false => error,
                true if !command.iter().any(is_tagged) => self.elsewhere(),
                true => error.recast(ErrorKind::Unavailable, "the slot may be migrating"),
            }
        })?;
        Ok((records(&stored)?, value))
    }

    fn explain(&self, error: &RedisError) -> Option<Error> {
        let detail = || error.detail().unwrap_or_default().replace(char::is_control, "?");
        match error.code()? {
            "CROSSSLOT" => Some(self.elsewhere()),
            "REFUSED" => Some(Error::invalid(format!("nothing was written: {}", detail()))),
            "PARTIAL" => Some(Error::new(
                ErrorKind::OutcomeUnknown,
                format!("Redis has kept a part of the transaction: {}", detail()),
            )),
            _ => None,
        }
    }

    fn elsewhere(&self) -> Error {
        let tag = &self.tag;
        Error::invalid(format!(
            "on a Cluster, a guarded key must be in the slot of its fences: start it with {tag}"
        ))
    }
}

pub(super) fn records((here, stored): &Stored) -> Result<Vec<Record>> {
    let (floor, stored) = stored.split_first().ok_or_else(text::damaged)?;
    text::records(stored.iter().map(Option::as_deref), floor.as_deref(), here)
}

/// A job's field in [`Shard::jobs`]. No name contains NUL.
pub(super) fn job_field(job: &Job) -> String {
    format!("{}\0{}", job.name(), job.key())
}

/// The driver's error would quote the reply, which may have a grant id or the user's data in it.
pub(super) fn convert<T: FromRedisValue>(value: Value) -> Result<T> {
    T::from_redis_value(value).map_err(|_| {
        let wanted = std::any::type_name::<T>();
        Error::invalid(format!("what Redis replied cannot be read as {wanted}"))
    })
}
