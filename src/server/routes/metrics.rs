//! The route that Prometheus scrapes.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use crate::server::{ApiError, AppState, Caller, Problem, Result};

/// Prometheus metrics, for an admin.
#[utoipa::path(get, path = "/metrics", responses(
    (status = 200, description = "OpenMetrics text", content_type = "application/openmetrics-text", body = String),
    (status = "4XX", description = "Not allowed", body = Problem),
))]
pub(super) async fn metrics(State(app): AppState, user: Caller) -> Result<impl IntoResponse> {
    if !user.is_admin {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "metrics need a user with `admin = true`"));
    }
    let service = app.service()?;
    let text = service.metrics.encode(&service.runtime.stats());
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
