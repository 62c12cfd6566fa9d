//! Changes to the live run.

use std::num::NonZeroUsize;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::limit::Control;
use crate::server::{ApiError, AppState, Caller, Problem, Result};
use crate::usage::Usd;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Controls {
    #[schema(value_type = Option<f64>)]
    budget_usd: Option<Usd>,
    #[schema(value_type = Option<u64>, minimum = 1)]
    concurrency: Option<NonZeroUsize>,
    paused: Option<bool>,
}

/// Does what `regie set`, `pause` and `resume` do. It needs an admin.
#[utoipa::path(post, path = "/v1/controls", request_body = Controls, responses(
    (status = 204, description = "It is changed"),
    (status = "4XX", description = "Not allowed, or no run is live or it refuses (409)", body = Problem),
))]
pub(super) async fn control(State(app): AppState, user: Caller, Json(request): Json<Controls>) -> Result<StatusCode> {
    if !user.is_admin {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "changing the run needs a user with `admin = true`"));
    }
    // The budget first, since it alone may be refused, and nothing has then changed.
    let controls = [
        request.budget_usd.map(Control::Budget),
        request.concurrency.map(Control::Concurrency),
        request.paused.map(|paused| if paused { Control::Pause } else { Control::Resume }),
    ];
    for control in controls.into_iter().flatten() {
        let outcome = app.read(move |archive| Ok(archive.control(control))).await?;
        outcome.map_err(|error| ApiError::new(StatusCode::CONFLICT, error))?;
    }
    Ok(StatusCode::NO_CONTENT)
}
