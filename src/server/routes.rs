//! The routes, and the OpenAPI document that is made from them.

use std::sync::Arc;

use axum::extract::State;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::app::{App, Shared};
use super::error::{self, ApiError};
use super::users::User;
use super::{approvals, events, guard, metrics, openai, overview, page, sessions, tasks};

pub(super) type Caller = Extension<Arc<User>>;

#[derive(OpenApi)]
#[openapi(info(title = "Regie", description = "Runs the agents of one job. A bearer token is needed if the job has users."), security((), ("token" = [])))]
struct Document;

pub(super) fn router(app: Arc<App>) -> Router {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(tasks::submit, tasks::list))
        .routes(routes!(tasks::get))
        .routes(routes!(tasks::steps))
        .routes(routes!(tasks::cancel))
        .routes(routes!(events::events))
        .routes(routes!(sessions::list))
        .routes(routes!(sessions::delete))
        .routes(routes!(approvals::list))
        .routes(routes!(approvals::decide))
        .routes(routes!(overview::overview))
        .routes(routes!(openai::complete))
        .routes(routes!(openai::models))
        .routes(routes!(metrics::metrics))
        .route_layer(from_fn_with_state(Arc::clone(&app), guard::authenticate))
        .routes(routes!(health))
        .split_for_parts();
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    router
        .route("/openapi.json", get(async move || Json(document)))
        .merge(page::router())
        .layer(map_response(error::as_json))
        .layer(from_fn_with_state(Arc::clone(&app), guard::same_origin))
        .with_state(app)
}

/// Whether the server takes tasks.
#[utoipa::path(get, path = "/healthz", security(()), responses(
    (status = 200, description = "It does", body = String),
    (status = 503, description = "It is stopping", body = error::Problem),
))]
async fn health(State(app): Shared) -> Result<&'static str, ApiError> {
    if app.service.as_ref().is_some_and(|service| service.is_draining()) {
        Err(ApiError::stopping("draining"))
    } else {
        Ok("ok")
    }
}
