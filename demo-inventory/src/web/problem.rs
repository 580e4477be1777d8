//! Errors as RFC 9457 problem documents.

use std::fmt::Display;

use axum::Json;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use fenced_store::{Error, ErrorKind};
use serde::Serialize;
use utoipa::ToSchema;

use crate::model::{Key, Refusal};

pub const MEDIA_TYPE: &str = "application/problem+json";
pub const OVERLOADED: &str = "overloaded";

/// A detail may quote the request, which may be long.
const MAX_DETAIL: usize = 600;

/// Why a request failed, as an RFC 9457 problem document.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Problem {
    /// Always `about:blank`: `code` tells problems apart.
    r#type: &'static str,
    /// The name of the HTTP status.
    title: &'static str,
    /// The HTTP status.
    status: u16,
    /// A fixed word for programs, such as `out-of-stock`.
    pub(crate) code: &'static str,
    /// The cause, for people.
    pub(crate) detail: String,
    /// With `outcome-unknown`: send the request again under this key to learn its outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, nullable = false)]
    idempotency_key: Option<Key>,
}

impl Problem {
    /// A problem with any status.
    pub fn new(status: StatusCode, code: &'static str, detail: impl Display) -> Self {
        let mut detail = detail.to_string();
        if detail.len() > MAX_DETAIL {
            // Parsers put the cause last, so it is the middle that goes.
            let head = detail.floor_char_boundary(MAX_DETAIL / 2);
            let tail = detail.ceil_char_boundary(detail.len() - MAX_DETAIL / 2);
            detail.replace_range(head..tail, "…");
        }
        Self {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            code,
            detail,
            idempotency_key: None,
        }
    }

    /// 422: a value in the request is not allowed.
    pub fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid", detail)
    }

    pub(crate) fn overloaded() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, OVERLOADED, "too many requests are in progress")
    }

    /// The cause goes to the log and not to the client, as it may quote other people's data.
    pub(crate) fn internal(cause: impl Display) -> Self {
        tracing::error!(%cause, "internal error");
        let detail = "the service failed: its log has the cause under this request's X-Request-Id";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", detail)
    }

    /// The failure of a write that ran under `key`.
    pub(crate) fn of_write(error: Error, key: Key) -> Self {
        let idempotency_key = (error.kind() == ErrorKind::OutcomeUnknown).then_some(key);
        Self { idempotency_key, ..error.into() }
    }
}

/// A failure of the locks or the store. The request's own input was checked before it got there.
impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::OutcomeUnknown => "outcome-unknown",
            ErrorKind::Regressed => "tokens-regressed",
            ErrorKind::Busy | ErrorKind::Stale | ErrorKind::Conflict => "busy",
            ErrorKind::Unavailable => "unavailable",
            _ => return Self::internal(error),
        };
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, error)
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let (status, code) = match refusal {
            Refusal::UnknownItem(_) => (StatusCode::NOT_FOUND, "unknown-item"),
            Refusal::UnknownOrder(_) => (StatusCode::NOT_FOUND, "unknown-order"),
            Refusal::UnknownAccount(_) => (StatusCode::NOT_FOUND, "unknown-account"),
            Refusal::Exists(_) => (StatusCode::CONFLICT, "exists"),
            Refusal::OutOfStock { .. } => (StatusCode::CONFLICT, "out-of-stock"),
            Refusal::InsufficientFunds { .. } => (StatusCode::CONFLICT, "insufficient-funds"),
            Refusal::Overflow(_) => (StatusCode::UNPROCESSABLE_ENTITY, "overflow"),
            Refusal::KeyReused => (StatusCode::UNPROCESSABLE_ENTITY, "key-reused"),
        };
        Self::new(status, code, refusal)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], Json(&self)).into_response();
        let advice = match status {
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        let advice = advice.map(|(name, value)| (name, HeaderValue::from_static(value)));
        response.headers_mut().extend(advice);
        // For the request's log line.
        response.extensions_mut().insert(self);
        response
    }
}
