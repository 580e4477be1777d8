//! A record as a line of text, as Redis and etcd keep it:
//!
//! ```text
//! 1 NUMBER GRANT COMMITS INCARNATION LAST_COMMIT
//! ```
//!
//! The first field is the format. The number has 19 digits, so that a server can compare two as
//! text. What a commit requires of a record is a prefix of it. A floor is the first two fields.

use super::Record;
use crate::{Error, ErrorKind, Fence, Name, Result};

const NO_GRANT: &str = "-";

/// The start of every record at `number`, and all of a floor.
pub(crate) fn numbered(number: i64) -> String {
    format!("1 {number:019}")
}

/// A record up to its incarnation, with the space before that.
pub(crate) fn head(Fence { number, grant }: Fence, commits: u64) -> String {
    match grant {
        Some(grant) => format!("1 {number:019} {grant} {commits} "),
        None => format!("1 {number:019} {NO_GRANT} {commits} "),
    }
}

pub(crate) fn commit_id(id: u64) -> String {
    format!("{id:016x}")
}

/// The number of a record or a floor.
pub(crate) fn number(stored: &[u8]) -> Result<i64> {
    fields(stored)?.next().and_then(|number| number.parse().ok()).ok_or_else(damaged)
}

/// Reads what is stored for each name, on a server whose incarnation is `here`.
pub(crate) fn records<'a>(
    stored: impl IntoIterator<Item = Option<&'a [u8]>>,
    floor: Option<&[u8]>,
    here: &str,
) -> Result<Vec<Record>> {
    let fence = Fence { number: floor.map_or(Ok(0), number)?, grant: None };
    let missing = Record { fence, ..Record::default() };
    stored.into_iter().map(|stored| stored.map_or(Ok(missing), |it| record(it, here))).collect()
}

fn record(stored: &[u8], here: &str) -> Result<Record> {
    let mut fields = fields(stored)?;
    let mut read = || {
        let [number, grant, commits, incarnation, last] = [(); 5].map(|()| fields.next());
        let grant = match grant? {
            NO_GRANT => None,
            grant => Some(grant.parse().ok()?).filter(|_| incarnation == Some(here)),
        };
        Some(Record {
            fence: Fence { number: number?.parse().ok()?, grant },
            commits: commits?.parse::<i64>().ok()?.try_into().ok()?,
            last_commit: u64::from_str_radix(last?, 16).ok()?,
        })
    };
    read().ok_or_else(damaged)
}

/// The fields that follow the format.
pub(crate) fn fields(stored: &[u8]) -> Result<impl Iterator<Item = &str>> {
    let mut fields = str::from_utf8(stored).map_err(|_| damaged())?.split(' ');
    match fields.next().and_then(|format| format.parse::<u32>().ok()) {
        Some(1) => Ok(fields),
        Some(newer @ 2..) => Err(Error::invalid(format!(
            "the fences are stored in format {newer}, and this version of Fenced reads format 1: \
             upgrade it"
        ))),
        _ => Err(damaged()),
    }
}

pub(crate) fn name(stored: &[u8]) -> Result<Name> {
    str::from_utf8(stored).ok().and_then(|name| Name::new(name).ok()).ok_or_else(damaged)
}

pub(crate) fn damaged() -> Error {
    Error::new(
        ErrorKind::Other,
        "the fences are damaged: something other than Fenced wrote to them",
    )
}
