//! Reading a row from any of the databases.

use std::time::Duration;

use sqlx::{ColumnIndex, Decode, Row};

use crate::{Error, ErrorKind, GrantId, Name, Result};

pub(super) trait Columns {
    fn integer(&self, column: usize) -> Result<Option<i64>>;

    fn bytes(&self, column: usize) -> Result<Option<Vec<u8>>>;

    /// Reads milliseconds. NULL and negative values count as none.
    fn duration(&self, column: usize) -> Result<Duration> {
        Ok(Duration::from_millis(self.integer(column)?.unwrap_or(0).try_into().unwrap_or(0)))
    }

    fn id(&self, column: usize) -> Result<Option<[u8; 16]>> {
        self.bytes(column)?.map(|id| id.try_into().map_err(|_| malformed())).transpose()
    }

    /// Reads a name and a grant id from the first two columns.
    fn entry(&self) -> Result<(Name, GrantId)> {
        let name = self.bytes(0)?.and_then(|name| Name::new(str::from_utf8(&name).ok()?).ok());
        name.zip(self.id(1)?.map(GrantId::from_bytes)).ok_or_else(malformed)
    }
}

// Unchecked, as the databases disagree on the types of computed columns.
impl<R: Row> Columns for R
where
    usize: ColumnIndex<R>,
    for<'r> i64: Decode<'r, R::Database>,
    for<'r> Vec<u8>: Decode<'r, R::Database>,
{
    fn integer(&self, column: usize) -> Result<Option<i64>> {
        Ok(self.try_get_unchecked(column)?)
    }

    fn bytes(&self, column: usize) -> Result<Option<Vec<u8>>> {
        Ok(self.try_get_unchecked(column)?)
    }
}

pub(super) fn only_integer(rows: &[impl Columns]) -> Result<i64> {
    rows.first().ok_or_else(malformed)?.integer(0)?.ok_or_else(malformed)
}

pub(super) fn malformed() -> Error {
    Error::new(ErrorKind::Other, "the lock tables hold something that Fenced did not write")
}
