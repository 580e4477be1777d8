use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

use crate::{Error, ErrorKind};

/// A failure as an RFC 9457 problem document. With the `axum` feature a handler can return it, and
/// use `?` on Fenced's and sqlx's errors.
///
/// | Error | Status |
/// |---|---|
/// | stale | 412; behind a [`LockLayer`](super::LockLayer), 503 |
/// | busy, conflict, unavailable, regressed | 503 with `Retry-After` |
/// | outcome unknown, and the rest | 500 |
///
/// The database's own messages go to the log and not to the client.
#[derive(Clone, Debug)]
pub struct Problem {
    status: StatusCode,
    detail: String,
    /// The kind of the error that it was made from.
    pub(super) kind: Option<ErrorKind>,
}

impl Problem {
    /// A problem of the handler's own.
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), kind: None }
    }

    /// The response that states the problem.
    pub fn to_response<Body: From<String>>(&self) -> Response<Body> {
        let Self { status, detail, .. } = self;
        let document = serde_json::json!({
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "detail": detail,
        });
        let mut response = Response::new(document.to_string().into());
        *response.status_mut() = *status;
        response.extensions_mut().insert(self.clone());
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if *status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }

    pub(super) fn bad_name(error: Error) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error.to_string())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (status, detail) = match error.kind() {
            ErrorKind::Stale => {
                return Self {
                    kind: Some(ErrorKind::Stale),
                    ..Self::new(StatusCode::PRECONDITION_FAILED, error.to_string())
                };
            }
            ErrorKind::Regressed => {
                (StatusCode::SERVICE_UNAVAILABLE, "tokens have regressed: run `fencectl recover`")
            }
            ErrorKind::Busy | ErrorKind::Conflict => {
                (StatusCode::SERVICE_UNAVAILABLE, "the resource is busy")
            }
            ErrorKind::Unavailable => {
                (StatusCode::SERVICE_UNAVAILABLE, "the locks or the store are out of reach")
            }
            ErrorKind::OutcomeUnknown => {
                (StatusCode::INTERNAL_SERVER_ERROR, "the write may or may not have been committed")
            }
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "the request failed"),
        };
        tracing::warn!(error = ?error.to_string(), kind = error.kind().as_str(), "request failed");
        Self { kind: Some(error.kind()), ..Self::new(status, detail) }
    }
}

#[cfg(feature = "sqlx")]
impl From<sqlx::Error> for Problem {
    fn from(error: sqlx::Error) -> Self {
        Error::from(error).into()
    }
}
