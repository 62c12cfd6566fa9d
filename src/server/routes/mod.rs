//! The routes, and the OpenAPI document that is made from them.
//!
//! The names and doc comments of the handlers, and of the types that derive `ToSchema`, are part of that document.

mod answers;
mod approvals;
mod comparison;
mod controls;
mod events;
mod health;
mod metrics;
mod openai;
mod overview;
mod sessions;
mod submit;
mod tasks;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::get;
use axum::{Json, Router};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{App, error, middleware, page};

#[derive(OpenApi)]
#[openapi(info(title = "Regie", description = "Runs the agents of one job. A bearer token is needed if the job has users."), security((), ("token" = [])))]
struct Document;

pub(super) fn router(app: Arc<App>) -> Router {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(submit::submit, tasks::list))
        .routes(routes!(tasks::get))
        .routes(routes!(tasks::steps))
        .routes(routes!(tasks::attachment))
        .routes(routes!(tasks::cancel))
        .routes(routes!(events::events))
        .routes(routes!(sessions::list))
        .routes(routes!(sessions::delete))
        .routes(routes!(approvals::list))
        .routes(routes!(approvals::decide))
        .routes(routes!(overview::overview))
        .routes(routes!(controls::control))
        .routes(routes!(comparison::comparison))
        .routes(routes!(openai::complete))
        .routes(routes!(openai::respond))
        .routes(routes!(openai::models))
        .routes(routes!(openai::model))
        .routes(routes!(metrics::metrics))
        // This covers the routes above it. Those below need no token.
        .route_layer(from_fn_with_state(Arc::clone(&app), middleware::authenticate))
        .routes(routes!(health::health))
        .split_for_parts();
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    router
        .route("/openapi.json", get(async move || Json(document)))
        .merge(page::router())
        // The body has been read within the job's own limit.
        .layer(DefaultBodyLimit::disable())
        .layer(map_response(error::rejection_as_json))
        .layer(from_fn_with_state(Arc::clone(&app), middleware::check_origin))
        .with_state(app)
}
