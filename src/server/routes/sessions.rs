//! Listing and deleting sessions.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use crate::server::{ApiError, AppState, Caller, Kind, Problem, Result};
use crate::store::Session;

#[derive(Serialize, ToSchema)]
pub(super) struct Sessions {
    /// Each has `name`, `tasks`, `last_at` and `cost_usd`.
    #[schema(value_type = Vec<Object>)]
    sessions: Vec<Session>,
}

/// Lists sessions. A session's tasks are listed by `/v1/tasks?session=NAME`.
#[utoipa::path(get, path = "/v1/sessions", operation_id = "list_sessions", responses(
    (status = 200, description = "The sessions", body = Sessions),
    (status = "4XX", description = "Not allowed", body = Problem),
))]
pub(super) async fn list(State(app): AppState, user: Caller) -> Result<Json<Sessions>> {
    let owner = user.owner_filter();
    let mut sessions = app.read(move |archive| archive.sessions(owner.as_deref())).await?;
    for session in &mut sessions {
        session.name = user.visible_name(&session.name, session.owner.as_deref());
    }
    Ok(Json(Sessions { sessions }))
}

/// Erases all that was said in a session. What it cost still counts against caps, and its ids and keys stay used.
#[utoipa::path(delete, path = "/v1/sessions/{name}", operation_id = "delete_session", params(("name" = String, Path)), responses(
    (status = 204, description = "It is erased"),
    (status = "4XX", description = "There is no such session, or one of its tasks is open (409)", body = Problem),
))]
pub(super) async fn delete(State(app): AppState, user: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    // A server that only views a store erases nothing.
    app.service()?;
    let key = app.find_to_change(&user, Kind::Session, &name).await?.key;
    let erasing = Arc::clone(&app.erasing).write_owned().await;
    let erased = app.read(move |archive| {
        // The guard goes with the query, which runs on if the caller leaves.
        let _erasing = erasing;
        archive.delete_session(&key, false)
    });
    match erased.await? {
        None => Err(ApiError::new(StatusCode::CONFLICT, "one of the session's tasks is open; cancel it first")),
        Some(0) => Err(ApiError::not_found("session", &name)),
        Some(_) => Ok(StatusCode::NO_CONTENT),
    }
}
