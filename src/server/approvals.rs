//! Calls and questions that wait for a person.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::app::Shared;
use super::error::{ApiError, Problem};
use super::routes::Caller;
use crate::agent::{Approval, Decision};

/// The oldest are listed. Deciding them makes room for the rest.
const MAX_LISTED: usize = 1000;

#[derive(Serialize, ToSchema)]
pub(super) struct Approvals {
    /// Each has `id`, `task`, `tool` and `arguments`, and may have `preview` or `question`.
    #[schema(value_type = Vec<Object>)]
    approvals: Vec<Approval>,
}

/// Lists the oldest 1,000 calls and questions that wait.
#[utoipa::path(get, path = "/v1/approvals", operation_id = "list_approvals", responses(
    (status = 200, description = "What waits", body = Approvals),
    (status = "4XX", description = "Not allowed", body = Problem),
))]
pub(super) async fn list(State(app): Shared, user: Caller) -> Result<Json<Approvals>, ApiError> {
    let owner = user.confined_to().map(str::to_owned);
    let waiting = app.read(move |archive| archive.approvals(owner.as_deref())).await?.into_iter().take(MAX_LISTED);
    Ok(Json(Approvals {
        approvals: waiting.map(|approval| Approval { task: user.shown(&approval.task), ..approval }).collect(),
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Ruling {
    decision: Verb,
    /// The answer to a question, or the reason for a denial.
    text: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Approve,
    Deny,
    Answer,
}

/// Decides one call, which needs the right to approve, or answers one question.
#[utoipa::path(post, path = "/v1/approvals/{id}", params(("id" = String, Path)), request_body = Ruling, responses(
    (status = 204, description = "It is decided"),
    (status = "4XX", description = "Nothing with that id waits, or the caller may not decide it", body = Problem),
))]
pub(super) async fn decide(
    State(app): Shared,
    user: Caller,
    Path(id): Path<String>,
    Json(ruling): Json<Ruling>,
) -> Result<StatusCode, ApiError> {
    let (sought, not_waiting) = (id.clone(), || ApiError::not_found("waiting call", &id));
    let approval = app.read(move |archive| archive.approval(&sought)).await?;
    let approval = approval.filter(|approval| approval.task.starts_with(&user.key(""))).ok_or_else(not_waiting)?;
    let decision =
        match (approval.question.is_some(), ruling.decision, ruling.text.filter(|text| !text.trim().is_empty())) {
            (false, ..) if !user.may_approve => {
                return Err(ApiError::new(StatusCode::FORBIDDEN, "deciding a call needs a user with `approve = true`"));
            }
            (_, Verb::Deny, reason) => Decision::Deny(reason),
            (false, Verb::Approve, _) => Decision::Approve,
            (true, Verb::Answer, Some(answer)) => Decision::Answer(answer),
            _ => {
                return Err(ApiError::invalid(
                    "a call is approved or denied, and a question is answered with `text` or denied",
                ));
            }
        };
    if !app.read(move |archive| archive.decide(&approval.id, &decision)).await? {
        return Err(not_waiting());
    }
    if let Some(service) = &app.service {
        service.runtime.collect_decisions().await;
    }
    Ok(StatusCode::NO_CONTENT)
}
