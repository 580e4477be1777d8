//! The parts of the OpenAPI document that come from the middleware rather than from one handler.

use utoipa::openapi::path::{Operation, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Header, OpenApi, Ref, RefOr, Response};
use utoipa::{IntoParams, OpenApi as _};

use super::access::PUBLIC;
use crate::web::problem::{MEDIA_TYPE, Problem};

#[derive(utoipa::OpenApi)]
#[openapi(components(schemas(Problem)))]
struct Outline;

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "it only describes the header")]
struct WriteHeaders {
    /// The same request under this key gets the first answer again, and any other gets 422.
    #[param(rename = "Idempotency-Key", min_length = 1, max_length = 255, pattern = "^[ -~]+$")]
    #[param(nullable = false)]
    key: Option<String>,
}

pub fn outline() -> OpenApi {
    Outline::openapi()
}

pub fn complete(mut document: OpenApi, keyed: bool) -> OpenApi {
    if keyed {
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        document.components.get_or_insert_default().add_security_scheme("api_key", bearer);
    }
    for (path, item) in &mut document.paths.paths {
        for operation in [&mut item.put, &mut item.post].into_iter().flatten() {
            let headers = WriteHeaders::into_params(|| Some(ParameterIn::Header));
            operation
                .parameters
                .get_or_insert_default()
                .extend(headers.into_iter().map(Into::into));
        }
        for operation in [&mut item.get, &mut item.put, &mut item.post].into_iter().flatten() {
            if keyed && !PUBLIC.contains(&path.as_str()) {
                operation.security = Some(vec![SecurityRequirement::new("api_key", [""; 0])]);
            }
            add_problems(operation);
        }
    }
    document
}

fn add_problems(operation: &mut Operation) {
    let (has_input, has_body) = (operation.parameters.is_some(), operation.request_body.is_some());
    let common = [
        (has_input, "400", "The request cannot be parsed"),
        (operation.security.is_some(), "401", "The API key is missing or wrong"),
        (true, "403", "It comes from another origin, or asks for a fault that is not allowed"),
        (has_body, "408", "The body came too slowly"),
        (has_body, "413", "The body is over 1 MiB"),
        (has_body, "415", "The body is not labelled as JSON"),
        (has_input, "422", "A value is not allowed, or the key was used for another request"),
        (true, "503", "Overloaded, or the lock or the store cannot be had in time"),
    ];
    let responses = &mut operation.responses.responses;
    for (_, status, description) in common.into_iter().filter(|(applies, ..)| *applies) {
        responses.insert(status.to_owned(), Response::new(description).into());
    }
    for (status, response) in responses.iter_mut().filter(|(status, _)| !status.starts_with('2')) {
        let RefOr::T(response) = response else { continue };
        let problem = Content::new(Some(Ref::from_schema_name("Problem")));
        response.content.insert(MEDIA_TYPE.to_owned(), problem.into());
        if status == "503" {
            response.headers.insert("Retry-After".to_owned(), Header::default().into());
        }
    }
}
