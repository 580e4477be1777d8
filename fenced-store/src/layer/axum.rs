use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::request::Parts;

use super::{Problem, take_claim};
use crate::{Claim, Database};

/// Takes the claim that a [`LockLayer`](super::LockLayer) or [`FenceLayer`](super::FenceLayer)
/// made. Without one the handler does not run, and the answer is 500.
impl<DB: Database, State: Sync> FromRequestParts<State> for Claim<DB> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &State) -> Result<Self, Problem> {
        let missing = "no lock or fence layer has made a claim for this request";
        take_claim(&request.extensions)
            .ok_or_else(|| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, missing))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.to_response()
    }
}
