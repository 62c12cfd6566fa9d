//! The health check, for load balancers.

use axum::extract::State;

use crate::server::app::AppState;
use crate::server::error::{ApiError, Problem};

/// Whether the server takes tasks.
#[utoipa::path(get, path = "/healthz", security(()), responses(
    (status = 200, description = "It does", body = String),
    (status = 503, description = "It is stopping", body = Problem),
))]
pub(super) async fn health(State(app): AppState) -> Result<&'static str, ApiError> {
    if app.service.as_ref().is_some_and(|service| service.is_draining()) {
        return Err(ApiError::stopping("draining"));
    }
    Ok("ok")
}
