//! Submitting, reading and cancelling tasks.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::app::{App, Shared};
use super::error::{ApiError, Problem};
use super::routes::Caller;
use super::users::User;
use crate::agent::{FailureKind, Record, TaskError, TaskResult};
use crate::runtime::{Task, unix_millis};
use crate::store::sqlite::{TaskFilter, TaskSummary};
use crate::usage::{Usage, Usd};

const MAX_NAME_BYTES: usize = 200;
const MAX_PAGE: u32 = 500;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Submission {
    /// A prompt, or an object with the fields of the agent's prompt template.
    input: Value,
    /// The agent or workflow. Default: the job's.
    agent: Option<String>,
    /// The conversation to continue. Its tasks run in order.
    session: Option<String>,
    /// The same id twice runs once. Default: a random one.
    id: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Waiting {
    /// Answer only once the task has ended.
    wait: Option<bool>,
}

/// A task. Once it has ended, this is its result line with a few more fields.
#[derive(Serialize, ToSchema)]
pub(super) struct TaskView {
    id: String,
    /// `running`, `waiting` for a person, `completed` or `failed`.
    status: &'static str,
    agent: String,
    session: Option<String>,
    /// Milliseconds since the Unix epoch.
    started_at: u64,
    /// Text, or JSON under an output schema.
    output: Option<Value>,
    /// `{kind, message}`.
    #[schema(value_type = Option<Object>)]
    error: Option<TaskError>,
    model: Option<String>,
    turns: Option<u32>,
    tool_calls: Option<u32>,
    #[schema(value_type = Option<Object>)]
    usage: Option<Usage>,
    #[schema(value_type = Option<f64>)]
    cost_usd: Option<Usd>,
    cost_estimated: Option<bool>,
    duration_ms: Option<u64>,
    trace_id: Option<String>,
    input: Option<Value>,
}

impl TaskView {
    pub(super) fn new(task: TaskSummary, user: &User) -> Self {
        let result = task.result.as_ref();
        Self {
            id: user.shown(&task.id),
            status: result.map_or(if task.waiting { "waiting" } else { "running" }, TaskResult::status),
            agent: task.agent,
            session: task.session.map(|session| user.shown(&session)),
            started_at: task.started_at,
            output: result.map(|result| result.output.clone()),
            error: result.and_then(|result| result.error.clone()),
            model: result.and_then(|result| result.model.clone()),
            turns: result.map(|result| result.turns),
            tool_calls: result.map(|result| result.tool_calls),
            usage: result.map(|result| result.usage),
            cost_usd: result.and_then(|result| result.cost_usd),
            cost_estimated: result.map(|result| result.cost_estimated),
            duration_ms: result.map(|result| result.duration_ms),
            trace_id: result.and_then(|result| result.trace_id.clone()),
            input: result.map(|result| result.input.clone()),
        }
    }
}

pub(super) async fn find(app: &Arc<App>, user: &User, id: &str) -> Result<TaskSummary, ApiError> {
    let filter =
        TaskFilter { id: Some(user.key(id)), owner: user.confined_to().map(str::to_owned), ..TaskFilter::default() };
    app.read(move |archive| archive.tasks(&filter)).await?.pop().ok_or_else(|| ApiError::not_found("task", id))
}

pub(super) fn traced(task: Task, headers: &HeaderMap) -> Task {
    headers.get("traceparent").and_then(|value| value.to_str().ok()).into_iter().fold(task, Task::traceparent)
}

/// The time comes first, so that new ids share a page of the store's index and commits stay small.
pub(super) fn new_id() -> String {
    format!("{:012x}{:020x}", unix_millis(), fastrand::u128(..1 << 80))
}

/// Submits a task. Once it is accepted, it survives a restart.
#[utoipa::path(post, path = "/v1/tasks", operation_id = "submit_task", params(Waiting), request_body = Submission, responses(
    (status = 200, description = "It has ended", body = TaskView),
    (status = 202, description = "It is accepted", body = TaskView),
    (status = "4XX", description = "It is not valid, too large (413), or beyond the queue or the caller's rate (429)", body = Problem),
    (status = 503, description = "The server is stopping", body = Problem),
))]
pub(super) async fn submit(
    State(app): Shared,
    user: Caller,
    Query(waiting): Query<Waiting>,
    headers: HeaderMap,
    Json(submission): Json<Submission>,
) -> Result<(StatusCode, Json<TaskView>), ApiError> {
    let service = app.service()?;
    // Each must be usable as a segment of a path.
    let is_usable = |name: &String| {
        !matches!(name.trim(), "" | "." | "..") && name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control)
    };
    if !submission.id.iter().chain(&submission.session).all(is_usable) {
        return Err(ApiError::invalid(format!("`id` and `session` must be 1 to {MAX_NAME_BYTES} bytes of plain text")));
    }
    let task_factory = service.task_factory(submission.agent.as_deref())?;
    let task = match submission.input {
        Value::String(text) if !text.trim().is_empty() => task_factory.message(&text),
        fields @ Value::Object(_) => {
            task_factory.task(fields).map_err(|why| ApiError::invalid(format!("`input`: {why}")))?
        }
        _ => return Err(ApiError::invalid("`input` must be a prompt, or an object of fields")),
    };
    let task = submission.session.iter().map(|name| user.key(name)).fold(traced(task, &headers), Task::session);
    let (id, task) = match submission.id {
        Some(id) => (id, task),
        None => (new_id(), task.known_to_be_new()),
    };
    let feed = service.submit(&user, user.key(&id), task).await?;
    if waiting.wait == Some(true) {
        feed.outcome().await.map_err(ApiError::stopping)?;
    }
    // Reading it back costs a hop to another thread, which a busy machine makes slow.
    let task = match feed.ended_task() {
        Some(task) => task,
        None => find(&app, &user, &id).await?,
    };
    Ok((if task.result.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(TaskView::new(task, &user))))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Listing {
    /// `open`, `waiting`, `completed`, `failed`, or a kind of failure.
    state: Option<String>,
    /// Text that the id or the result holds.
    q: Option<String>,
    session: Option<String>,
    /// The `next` of the page before.
    after: Option<i64>,
    /// Up to 500. Default: 50.
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Page {
    tasks: Vec<TaskView>,
    /// Null on the last page.
    next: Option<i64>,
}

/// Lists tasks, oldest first.
#[utoipa::path(get, path = "/v1/tasks", operation_id = "list_tasks", params(Listing), responses(
    (status = 200, description = "One page", body = Page),
    (status = "4XX", description = "A parameter is not valid", body = Problem),
))]
pub(super) async fn list(
    State(app): Shared,
    user: Caller,
    Query(listing): Query<Listing>,
) -> Result<Json<Page>, ApiError> {
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let (state, limit) = (given(listing.state), listing.limit.unwrap_or(50).clamp(1, MAX_PAGE));
    let is_state = |state: &&str| {
        matches!(*state, "open" | "waiting" | "completed" | "failed") || state.parse::<FailureKind>().is_ok()
    };
    if state.is_some() && state.as_deref().filter(is_state).is_none() {
        return Err(ApiError::invalid("`state` must be open, waiting, completed, failed or a kind of failure"));
    }
    let filter = TaskFilter {
        id: None,
        state,
        text: given(listing.q).map(|text| crate::text::prefix(&text, 1000).to_owned()),
        session: given(listing.session).map(|name| user.key(&name)),
        owner: user.confined_to().map(str::to_owned),
        after: listing.after.unwrap_or(0),
        limit: Some(limit + 1),
    };
    let mut tasks = app.read(move |archive| archive.tasks(&filter)).await?;
    let has_more = tasks.len() > limit as usize;
    tasks.truncate(limit as usize);
    let next = tasks.last().filter(|_| has_more).map(|last| last.cursor);
    Ok(Json(Page { tasks: tasks.into_iter().map(|task| TaskView::new(task, &user)).collect(), next }))
}

/// One task.
#[utoipa::path(get, path = "/v1/tasks/{id}", operation_id = "get_task", params(("id" = String, Path)), responses(
    (status = 200, description = "The task", body = TaskView),
    (status = "4XX", description = "There is no such task", body = Problem),
))]
pub(super) async fn get(State(app): Shared, user: Caller, Path(id): Path<String>) -> Result<Json<TaskView>, ApiError> {
    Ok(Json(TaskView::new(find(&app, &user, &id).await?, &user)))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Steps {
    /// Each has `at`, `type`, and the fields of its type.
    #[schema(value_type = Vec<Object>)]
    steps: Vec<Record>,
}

/// A task's journal.
#[utoipa::path(get, path = "/v1/tasks/{id}/steps", params(("id" = String, Path)), responses(
    (status = 200, description = "Its steps so far", body = Steps),
    (status = "4XX", description = "There is no such task", body = Problem),
))]
pub(super) async fn steps(State(app): Shared, user: Caller, Path(id): Path<String>) -> Result<Json<Steps>, ApiError> {
    let key = find(&app, &user, &id).await?.id;
    Ok(Json(Steps { steps: app.read(move |archive| archive.records(&key)).await? }))
}

/// Ends a task as `cancelled`, unless it has ended already.
#[utoipa::path(post, path = "/v1/tasks/{id}/cancel", params(("id" = String, Path)), responses(
    (status = 200, description = "The task, which has ended", body = TaskView),
    (status = "4XX", description = "There is no such task", body = Problem),
    (status = 503, description = "The server is stopping", body = Problem),
))]
pub(super) async fn cancel(
    State(app): Shared,
    user: Caller,
    Path(id): Path<String>,
) -> Result<Json<TaskView>, ApiError> {
    if let Some(feed) = app.service()?.feed(&user.key(&id)) {
        feed.cancel.cancel();
        feed.outcome().await.map_err(ApiError::stopping)?;
    }
    get(State(app), user, Path(id)).await
}
