//! The viewed store beside a second one.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::report::Comparison;
use crate::report::comparison::{DifferingTask, differing_tasks};
use crate::server::{ApiError, AppState, Problem, Result};
use crate::store::Archive;

const PAGE_SIZE: usize = 50;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct ComparisonParams {
    /// The differing rows to skip.
    offset: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ComparisonPage {
    /// As `regie compare --json` prints it.
    #[schema(value_type = Object)]
    summary: Comparison,
    /// Up to 50 whose output or scores differ. Each has `id`, and the result lines `a` and `b`.
    #[schema(value_type = Vec<Object>)]
    rows: Vec<DifferingTask>,
    more: bool,
}

/// How the two stores of `regie view A B` differ.
#[utoipa::path(get, path = "/v1/comparison", params(ComparisonParams), responses(
    (status = 200, description = "The comparison", body = ComparisonPage),
    (status = "4XX", description = "There is no second store", body = Problem),
))]
pub(super) async fn comparison(
    State(app): AppState,
    Query(params): Query<ComparisonParams>,
) -> Result<Json<ComparisonPage>> {
    let Some(second) = app.compared_with.clone() else {
        return Err(ApiError::new(StatusCode::NOT_FOUND, "there is no second store; `regie view A B` has one"));
    };
    let page = app.read(move |a| {
        let b = Archive::open(second)?;
        let mut rows = differing_tasks(a, &b, params.offset.unwrap_or(0), PAGE_SIZE + 1)?;
        let more = rows.len() > PAGE_SIZE;
        rows.truncate(PAGE_SIZE);
        Ok(ComparisonPage { summary: Comparison::of(a, &b)?, rows, more })
    });
    Ok(Json(page.await?))
}
