//! A transaction's commands, and the checks under which none of them can fail.
//!
//! Redis keeps what a script wrote before it failed. So this follows each key through the commands.
//! What they would do to each other is refused here. What they need of the stored data becomes a
//! check, which `lua/commit.lua` makes before its first write.

use std::collections::BTreeMap;

use redis::{Cmd, Value};

use super::shard::RESERVED;
use crate::{Error, Result};

/// The server does nothing else while it runs a commit.
const MAX_COMMANDS: usize = 100_000;
const MAX_BYTES: usize = 64 << 20;

/// Lua passes about 8,000 values to one call.
pub(super) const MAX_ARGS: usize = 7000;

#[derive(Default)]
pub(crate) struct Writes {
    keys: BTreeMap<Vec<u8>, Key>,
    /// Each key whose stored value is written to, and the type that this takes.
    types: Vec<(Vec<u8>, &'static str)>,
    counters: Vec<Counter>,
    commands: Vec<Vec<Vec<u8>>>,
    bytes: usize,
    grows: bool,
}

/// A key, after the commands so far.
#[derive(Default)]
struct Key {
    kind: Option<&'static str>,
    /// Whether `SET` or `DEL` has replaced the stored value.
    is_replaced: bool,
    /// The command that did, if no later one has changed the value.
    decided_by: Option<usize>,
    /// What each field would be to a command that counts. A string's has no name.
    fields: BTreeMap<Vec<u8>, Field>,
}

#[derive(Clone, Copy)]
enum Field {
    /// It was set here, to this integer or to something else.
    Set(Option<i64>),
    /// Its place in [`Writes::counters`].
    Counting(usize),
}

struct Counter {
    key: Vec<u8>,
    field: Option<Vec<u8>>,
    /// Where it starts, unless that is at the stored value.
    start: Option<i64>,
    /// The sums of its rises and of its falls, so that no order of them overflows.
    rises: i64,
    falls: i64,
}

/// What a command does to its key.
#[derive(Clone, Copy)]
pub(super) enum Effect<'a> {
    /// Replaces it with this string, or with nothing.
    Replace(Option<&'a [u8]>),
    Expiry,
    /// Adds to a value of this type.
    Add(&'static str),
    /// Takes from one.
    Remove(&'static str),
    /// Sets a field of a hash, or deletes it.
    Field(&'a [u8], Option<&'a [u8]>),
    /// Adds to the integer in a field of a hash, or in a string.
    Count(Option<&'a [u8]>, i64),
}

impl Writes {
    pub(super) fn push(
        &mut self,
        name: &str,
        key: &[u8],
        args: &[&[u8]],
        effect: Effect<'_>,
    ) -> Result<()> {
        let refused = |why: &str| {
            let key = String::from_utf8_lossy(&key[..key.len().min(100)]);
            Error::invalid(format!("cannot run {name} on {key:?}: {why}"))
        };
        if key.starts_with(RESERVED.as_bytes()) {
            return Err(refused("keys that start with `fenced:{` hold the fences and the locks"));
        }
        self.bytes += key.len() + args.iter().map(|arg| arg.len()).sum::<usize>();
        if self.commands.len() >= MAX_COMMANDS || self.bytes > MAX_BYTES || args.len() > MAX_ARGS {
            return Err(refused(&format!(
                "a transaction takes {MAX_COMMANDS} commands of {MAX_ARGS} arguments, and {} MiB",
                MAX_BYTES >> 20
            )));
        }
        self.follow(key, effect).map_err(|why| refused(&why))?;
        self.commands
            .push([name.as_bytes(), key].iter().chain(args).map(|it| it.to_vec()).collect());
        Ok(())
    }

    fn follow(&mut self, name: &[u8], effect: Effect<'_>) -> Result<(), String> {
        use Effect::{Add, Count, Expiry, Remove, Replace};
        self.grows |=
            !matches!(effect, Replace(None) | Expiry | Remove(_) | Effect::Field(_, None));
        let key = self.keys.entry(name.to_vec()).or_default();
        let kind = match effect {
            Expiry => return Ok(()),
            Replace(value) => {
                *key = Key {
                    kind: value.map(|_| "string"),
                    is_replaced: true,
                    decided_by: Some(self.commands.len()),
                    fields: value
                        .map(|it| (Vec::new(), Field::Set(integer(it))))
                        .into_iter()
                        .collect(),
                };
                return Ok(());
            }
            Add(kind) | Remove(kind) => kind,
            Effect::Field(..) | Count(Some(_), _) => "hash",
            Count(None, _) => "string",
        };
        match key.kind.replace(kind) {
            Some(other) if other != kind => {
                return Err(format!("this transaction has used it as a {other}: delete it first"));
            }
            None if !key.is_replaced => self.types.push((name.to_vec(), kind)),
            _ => {}
        }
        key.decided_by = None;
        match effect {
            Effect::Field(field, value) => {
                key.fields.insert(field.to_vec(), Field::Set(value.map_or(Some(0), integer)));
                Ok(())
            }
            Count(field, by) => count(key, &mut self.counters, name, field, by),
            _ => Ok(()),
        }
    }

    pub(super) fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.keys.keys().map(Vec::as_slice)
    }

    pub(super) fn touches(&self, key: &[u8]) -> bool {
        self.keys.contains_key(key)
    }

    /// What `GET` would find after the commit, if that does not depend on the stored value.
    pub(super) fn decided(&self, key: &[u8]) -> Option<Value> {
        let command = &self.commands[self.keys.get(key)?.decided_by?];
        Some(command.get(2).cloned().map_or(Value::Nil, Value::BulkString))
    }

    /// Whether any command can take up memory.
    pub(super) fn grows(&self) -> bool {
        self.grows
    }

    /// Adds the checks, and then the commands.
    pub(super) fn append_to(&self, script: &mut Cmd) {
        for (key, kind) in &self.types {
            script.arg(("0", key, kind, "", "", ""));
        }
        for counter in self.counters.iter().filter(|counter| counter.start.is_none()) {
            let Counter { key, field, rises, falls, .. } = counter;
            let kind = if field.is_some() { "field" } else { "counter" };
            let field = field.as_deref().unwrap_or_default();
            script.arg(("0", key, kind, field, i64::MIN - falls, i64::MAX - rises));
        }
        for command in &self.commands {
            script.arg(command.len()).arg(command);
        }
    }
}

fn count(
    key: &mut Key,
    counters: &mut Vec<Counter>,
    name: &[u8],
    field: Option<&[u8]>,
    by: i64,
) -> Result<(), String> {
    let mut add = |start| {
        let (key, field) = (name.to_vec(), field.map(<[u8]>::to_vec));
        counters.push(Counter { key, field, start, rises: 0, falls: 0 });
        counters.len() - 1
    };
    let index = match key.fields.get(field.unwrap_or_default()) {
        Some(Field::Counting(index)) => *index,
        Some(Field::Set(None)) => return Err("it was set to something that is no integer".into()),
        Some(Field::Set(start)) => add(*start),
        None => add(key.is_replaced.then_some(0)),
    };
    key.fields.insert(field.unwrap_or_default().to_vec(), Field::Counting(index));

    let Counter { start, rises, falls, .. } = &mut counters[index];
    let sum = if by < 0 { falls } else { rises };
    let fits = |sum: &i64| start.unwrap_or(0).checked_add(*sum).is_some();
    *sum = sum.checked_add(by).filter(fits).ok_or("it would overflow")?;
    Ok(())
}

/// Redis counts from an integer in its shortest form alone: not from `+1`, `01` or `-0`.
fn integer(value: &[u8]) -> Option<i64> {
    let number: i64 = str::from_utf8(value.get(..21).unwrap_or(value)).ok()?.parse().ok()?;
    (number.to_string().as_bytes() == value).then_some(number)
}
