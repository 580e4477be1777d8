//! Who may call: holders of the API key, and never another site's page.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;

use super::app::App;
use super::key::ApiKey;
use crate::web::problem::Problem;

/// These need no API key, and show none of the service's data.
pub const PUBLIC: [&str; 4] = ["/", "/healthz", "/readyz", "/openapi.json"];

pub async fn admit(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    check_origin(&request)?;
    match &app.options.api_key {
        Some(_) if PUBLIC.contains(&request.uri().path()) => {}
        Some(_) if crate::page::is_file(request.uri().path()) => {}
        Some(key) => check_key(&request, key)?,
        None => check_host(&request)?,
    }
    Ok(next.run(request).await)
}

/// A browser says whose page made a request. Other clients say nothing, and pass.
fn check_origin(request: &Request) -> Result<(), Problem> {
    let follows_link =
        request.method() == Method::GET && header(request, "sec-fetch-dest") == Some("document");
    let own_site = matches!(header(request, "sec-fetch-site"), None | Some("same-origin" | "none"));
    let own_origin = header(request, "origin").is_none_or(|origin| {
        let hosts = origin.split_once("://").zip(header(request, "host"));
        hosts.is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
    });
    if own_origin && (own_site || follows_link) {
        return Ok(());
    }
    let detail = "a page from another origin may not call this service";
    Err(Problem::new(StatusCode::FORBIDDEN, "cross-origin", detail))
}

/// A site that points its own name at 127.0.0.1 passes for the same origin, but the browser still
/// sends that name. With an API key this check is not needed, as the site does not have the key.
fn check_host(request: &Request) -> Result<(), Problem> {
    let is_loopback = |host: Authority| {
        let name = host.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
    };
    if header(request, "host").is_none_or(|host| host.parse().is_ok_and(is_loopback)) {
        return Ok(());
    }
    let detail = "without --api-key, the Host must be localhost or a loopback address";
    Err(Problem::new(StatusCode::FORBIDDEN, "foreign-host", detail))
}

fn check_key(request: &Request, key: &ApiKey) -> Result<(), Problem> {
    let given = header(request, "authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let detail = match given {
        Some((_, given)) if given.parse().is_ok_and(|given: ApiKey| given == *key) => return Ok(()),
        Some(_) => "the API key is wrong",
        None => "send the API key as `Authorization: Bearer KEY`",
    };
    Err(Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail))
}

/// A value that is not text counts as present, and matches nothing.
fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}
