//! What every route that writes has in common.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use super::app::App;
use crate::Service;
use crate::model::{Command, Key, Pause, Receipt, Request};
use crate::web::extract::malformed;
use crate::web::problem::Problem;

pub type Reply = Result<Response, Problem>;

/// The service, and the headers that shape a write.
pub struct Submit {
    pub service: Service,
    key: Option<Key>,
    pause_after_read: Pause,
    pause_before_commit: Pause,
}

impl Submit {
    pub async fn run(self, command: Command) -> Reply {
        let Self { service, key, pause_after_read, pause_before_commit } = self;
        let request = Request { pause_after_read, pause_before_commit, ..Request::new(command) };
        let key = key.unwrap_or_else(|| request.key.clone());
        let outcome = service.submit(Request { key: key.clone(), ..request }).await;
        Ok(outcome.map_err(|error| Problem::of_write(error, key))??.into_response())
    }
}

impl FromRequestParts<App> for Submit {
    type Rejection = Problem;

    async fn from_request_parts(
        Parts { headers, .. }: &mut Parts,
        app: &App,
    ) -> Result<Self, Problem> {
        let pause = |name| match header(headers, name)? {
            None => Ok(Pause::default()),
            Some(text) if app.options.allow_faults => pause(name, text),
            Some(_) => Err(Problem::new(
                StatusCode::FORBIDDEN,
                "faults-not-allowed",
                format!("{name} needs a service that was started with --allow-faults"),
            )),
        };
        Ok(Self {
            service: app.service.clone(),
            key: header(headers, "Idempotency-Key")?.map(key).transpose()?,
            pause_after_read: pause("Fault-Pause")?,
            pause_before_commit: pause("Fault-Pause-Commit")?,
        })
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Problem> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(value), None) => (value.to_str().map(Some))
            .map_err(|_| Problem::invalid(format!("{name} must be ASCII"))),
        _ => Err(malformed(format!("{name} is given twice"))),
    }
}

/// Some clients send the key as a quoted string.
fn key(text: &str) -> Result<Key, Problem> {
    let unquoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let key = unquoted.unwrap_or(text).parse();
    key.map_err(|error| Problem::invalid(format!("Idempotency-Key: {error}")))
}

fn pause(name: &str, text: &str) -> Result<Pause, Problem> {
    match humantime::parse_duration(text) {
        Ok(length) if length <= Pause::MAX => Ok(Pause::new(length)),
        _ => Err(Problem::invalid(format!(
            "{name} is a duration such as 500ms or 3s, and at most {:?}",
            Pause::MAX
        ))),
    }
}

impl IntoResponse for Receipt {
    fn into_response(self) -> Response {
        let body = match self {
            Self::Cancellation(order) => return Json(order).into_response(),
            Self::Item(item) => Json(item).into_response(),
            Self::Restock(restock) => Json(restock).into_response(),
            Self::Order(order) => Json(order).into_response(),
            Self::Account(account) => Json(account).into_response(),
            Self::Entry(entry) => Json(entry).into_response(),
            Self::Transfer(transfer) => Json(transfer).into_response(),
        };
        (StatusCode::CREATED, body).into_response()
    }
}
