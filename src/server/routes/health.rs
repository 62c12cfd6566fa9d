//! The health check, for load balancers.

use axum::extract::State;

use crate::server::{ApiError, AppState, Problem, Result};

/// Whether the server takes tasks.
#[utoipa::path(get, path = "/healthz", security(()), responses(
    (status = 200, description = "It does: `ok`, and a line for each model or tool that is unavailable", body = String),
    (status = 503, description = "It is stopping", body = Problem),
))]
pub(super) async fn health(State(app): AppState) -> Result<String> {
    let mut lines = vec!["ok".to_owned()];
    if let Some(service) = &app.service {
        if service.is_draining() {
            return Err(ApiError::stopping("draining"));
        }
        for (name, reason) in service.runtime.stats().unavailable {
            // This route needs no token, and a provider's words may quote a user's prompt.
            if app.users.is_empty() {
                lines.push(format!("unavailable: {name}: {}", reason.replace(char::is_control, " ")));
            } else {
                lines.push(format!("unavailable: {name}"));
            }
        }
    }
    Ok(lines.join("\n"))
}
