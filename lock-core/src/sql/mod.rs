//! What the SQL lock back ends and the SQL stores share: sqlx errors sorted by kind, and
//! connection options from a [`Url`](crate::Url).

mod error;
mod options;

#[allow(unused_imports, reason = "each function needs its driver's feature")]
pub use self::options::*;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
pub use crate::backend::sql::schema::{Dialect, grants, quote_role, schema};
