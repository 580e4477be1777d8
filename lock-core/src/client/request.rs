//! A time limit on one request, and the error for running into it.

use std::time::Duration;

use crate::runtime::Runtime;
use crate::{Error, Result};

/// Bounds one request to the lock service.
pub(crate) async fn within<T>(
    runtime: &dyn Runtime,
    limit: Duration,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    runtime.timeout(limit, request).await.unwrap_or_else(|| Err(silent(limit)))
}

pub(super) fn silent(limit: Duration) -> Error {
    Error::unavailable(format!("the lock service did not answer within {limit:?}"))
}
