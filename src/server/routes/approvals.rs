//! Calls and questions that wait for a person.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::agent::{Approval, Decision};
use crate::server::{ApiError, AppState, Caller, Problem, Result};

const MAX_PAGE_SIZE: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct ApprovalParams {
    /// Text that the task's id, the tool, the arguments, the preview or the question holds, in any case.
    q: Option<String>,
    /// The `next` of the page before.
    after: Option<i64>,
    /// The matches to skip.
    offset: Option<usize>,
    /// Up to 1,000, which is the default.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Approvals {
    /// Each has `id`, `task`, `tool` and `arguments`, and may have `preview` or `question`.
    #[schema(value_type = Vec<Object>)]
    approvals: Vec<Approval>,
    /// Null on the last page.
    next: Option<i64>,
    /// How many wait that the caller can see, whatever the parameters.
    waiting: u64,
}

/// Lists the calls and questions that wait, oldest first.
#[utoipa::path(get, path = "/v1/approvals", operation_id = "list_approvals", params(ApprovalParams), responses(
    (status = 200, description = "One page of what waits", body = Approvals),
    (status = "4XX", description = "Not allowed, or a parameter is not valid", body = Problem),
))]
pub(super) async fn list(
    State(app): AppState,
    user: Caller,
    Query(params): Query<ApprovalParams>,
) -> Result<Json<Approvals>> {
    let user = Arc::clone(&user);
    let page_size = params.limit.unwrap_or(MAX_PAGE_SIZE).clamp(1, MAX_PAGE_SIZE);
    let text = params.q.unwrap_or_default().to_lowercase();
    let page = app.read(move |archive| {
        let owner = user.owner_filter();
        let mut matches = 0;
        // One more shows whether there is a next page.
        let mut calls = archive.waiting_calls(owner.as_deref(), params.after.unwrap_or(0), page_size + 1, |call| {
            let task = || user.visible_name(&call.approval.task, call.owner.as_deref());
            let is_match = text.is_empty() || holds(&task(), &text) || call_holds(&call.approval, &text);
            matches += usize::from(is_match);
            is_match && matches > params.offset.unwrap_or(0)
        })?;
        let has_more = calls.len() > page_size;
        calls.truncate(page_size);
        let next = calls.last().filter(|_| has_more).map(|last| last.cursor);
        let waiting = archive.count_waiting_calls(owner.as_deref())?;
        let approvals = calls.into_iter().map(|call| Approval {
            task: user.visible_name(&call.approval.task, call.owner.as_deref()),
            ..call.approval
        });
        Ok(Approvals { approvals: approvals.collect(), next, waiting })
    });
    Ok(Json(page.await?))
}

fn holds(text: &str, lowercase: &str) -> bool {
    text.to_lowercase().contains(lowercase)
}

fn call_holds(call: &Approval, lowercase: &str) -> bool {
    let mut texts = [&call.tool].into_iter().chain(&call.question).chain(&call.preview);
    texts.any(|text| holds(text, lowercase)) || value_holds(&call.arguments, lowercase)
}

fn value_holds(value: &Value, lowercase: &str) -> bool {
    match value {
        Value::String(text) => holds(text, lowercase),
        Value::Array(items) => items.iter().any(|item| value_holds(item, lowercase)),
        Value::Object(fields) => {
            fields.iter().any(|(name, field)| holds(name, lowercase) || value_holds(field, lowercase))
        }
        scalar => holds(&scalar.to_string(), lowercase),
    }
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
    fn into_decision(self, is_question: bool) -> Result<Decision> {
        let text = self.text.filter(|text| !text.trim().is_empty());
        match (self.decision, text) {
            (DecisionKind::Deny, reason) => Ok(Decision::Deny(reason)),
            (DecisionKind::Approve, None) if !is_question => Ok(Decision::Approve),
            (DecisionKind::Approve, Some(_)) if !is_question => Err(ApiError::invalid(
                "an approval takes no `text`: the call would run as it is. Deny it to tell the model something",
            )),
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
) -> Result<StatusCode> {
    let not_waiting = || ApiError::not_found("waiting call", &id);
    let (owner, approval_id) = (user.owner_filter(), id.clone());
    let approval = app.read(move |archive| archive.approval_of(owner.as_deref(), &approval_id));
    let approval = approval.await?.ok_or_else(not_waiting)?;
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
