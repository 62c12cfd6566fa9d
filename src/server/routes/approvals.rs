//! Calls and questions that wait for a person.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::agent::{Approval, Decision};
use crate::server::app::{AppState, Caller};
use crate::server::error::{ApiError, Problem};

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
pub(super) async fn list(State(app): AppState, user: Caller) -> Result<Json<Approvals>, ApiError> {
    let owner = user.owner_filter();
    let mut approvals = app.read(move |archive| archive.approvals(owner.as_deref())).await?;
    approvals.truncate(MAX_LISTED);
    for approval in &mut approvals {
        approval.task = user.visible_name(&approval.task);
    }
    Ok(Json(Approvals { approvals }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Ruling)]
pub(super) struct DecisionRequest {
    decision: DecisionKind,
    /// The answer to a question, or the reason for a denial.
    text: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = Verb)]
enum DecisionKind {
    Approve,
    Deny,
    Answer,
}

impl DecisionRequest {
    fn into_decision(self, is_question: bool) -> Result<Decision, ApiError> {
        let text = self.text.filter(|text| !text.trim().is_empty());
        match (self.decision, text) {
            (DecisionKind::Deny, reason) => Ok(Decision::Deny(reason)),
            (DecisionKind::Approve, _) if !is_question => Ok(Decision::Approve),
            (DecisionKind::Answer, Some(answer)) if is_question => Ok(Decision::Answer(answer)),
            _ => {
                Err(ApiError::invalid("a call is approved or denied, and a question is answered with `text` or denied"))
            }
        }
    }
}

/// Decides one call, which needs the right to approve, or answers one question.
#[utoipa::path(post, path = "/v1/approvals/{id}", params(("id" = String, Path)), request_body = DecisionRequest, responses(
    (status = 204, description = "It is decided"),
    (status = "4XX", description = "Nothing with that id waits, or the caller may not decide it", body = Problem),
))]
pub(super) async fn decide(
    State(app): AppState,
    user: Caller,
    Path(id): Path<String>,
    Json(request): Json<DecisionRequest>,
) -> Result<StatusCode, ApiError> {
    let not_waiting = || ApiError::not_found("waiting call", &id);
    let approval_id = id.clone();
    let approval = app.read(move |archive| archive.approval(&approval_id)).await?.ok_or_else(not_waiting)?;
    if !approval.task.starts_with(&user.key_prefix()) {
        return Err(not_waiting());
    }
    let is_question = approval.question.is_some();
    if !is_question && !user.may_approve {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "deciding a call needs a user with `approve = true`"));
    }
    let decision = request.into_decision(is_question)?;
    let was_waiting = app.read(move |archive| archive.decide(&approval.id, &decision)).await?;
    if !was_waiting {
        return Err(not_waiting());
    }
    if let Some(service) = &app.service {
        service.runtime.collect_decisions().await;
    }
    Ok(StatusCode::NO_CONTENT)
}
