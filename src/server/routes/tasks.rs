//! Submitting, reading and cancelling tasks.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::agent::{Record, TaskError, TaskResult};
use crate::server::app::{AppState, Caller};
use crate::server::error::{ApiError, Problem};
use crate::server::feed::EndedTask;
use crate::server::new_task::{new_task, new_task_id, with_traceparent};
use crate::server::users::User;
use crate::store::{StateFilter, TaskFilter, TaskSummary};
use crate::usage::{Usage, Usd};

const MAX_NAME_BYTES: usize = 200;
const MAX_SEARCH_LENGTH: usize = 1000;
const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 500;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Submission {
    /// A prompt, or an object with the fields of the agent's prompt template.
    input: Value,
    /// Images and PDFs: each a `data:` URL in Base64, or a path beneath the job's `attach_root`.
    #[serde(default)]
    attachments: Vec<String>,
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
pub(super) struct SubmitParams {
    /// Answer only once the task has ended.
    wait: Option<bool>,
}

/// A task. Once it has ended, this is its result line with a few more fields.
#[derive(Default, Serialize, ToSchema)]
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
    /// By name, if the job's run had any.
    #[serde(skip_serializing_if = "Option::is_none")]
    scores: Option<Value>,
    model: Option<String>,
    turns: Option<u32>,
    tool_calls: Option<u32>,
    /// The calls that failed.
    tool_errors: Option<u32>,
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
    fn from_store(task: TaskSummary, user: &User) -> Self {
        let view = Self {
            id: user.visible_name(&task.id),
            status: if task.waiting { "waiting" } else { "running" },
            agent: task.agent,
            session: task.session.map(|session| user.visible_name(&session)),
            started_at: task.started_at,
            ..Self::default()
        };
        match task.result {
            Some(result) => view.with_result(result),
            None => view,
        }
    }

    fn from_feed(task: EndedTask, user: &User) -> Self {
        let view = Self {
            id: user.visible_name(&task.result.id),
            agent: task.agent,
            session: task.session.map(|session| user.visible_name(&session)),
            started_at: task.started_at,
            ..Self::default()
        };
        view.with_result(task.result)
    }

    fn with_result(self, result: TaskResult) -> Self {
        Self {
            status: result.status(),
            output: Some(result.output),
            error: result.error,
            scores: (!result.scores.is_empty()).then(|| result.scores.into()),
            model: result.model,
            turns: Some(result.turns),
            tool_calls: Some(result.tool_calls),
            tool_errors: Some(result.tool_errors),
            usage: Some(result.usage),
            cost_usd: result.cost_usd,
            cost_estimated: Some(result.cost_estimated),
            duration_ms: Some(result.duration_ms),
            trace_id: result.trace_id,
            input: Some(result.input),
            ..self
        }
    }
}

/// Whether a task's id or a session's name can be a segment of a path.
fn is_valid_name(name: &str) -> bool {
    !matches!(name.trim(), "" | "." | "..") && name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control)
}

/// Submits a task. Once it is accepted, it survives a restart.
#[utoipa::path(post, path = "/v1/tasks", operation_id = "submit_task", params(SubmitParams), request_body = Submission, responses(
    (status = 200, description = "It has ended", body = TaskView),
    (status = 202, description = "It is accepted", body = TaskView),
    (status = "4XX", description = "It is not valid, too large (413), or beyond the queue or the caller's rate (429)", body = Problem),
    (status = 503, description = "The server is stopping", body = Problem),
))]
pub(super) async fn submit(
    State(app): AppState,
    user: Caller,
    Query(params): Query<SubmitParams>,
    headers: HeaderMap,
    Json(submission): Json<Submission>,
) -> Result<(StatusCode, Json<TaskView>), ApiError> {
    let service = app.service()?;
    if !submission.id.iter().chain(&submission.session).all(|name| is_valid_name(name)) {
        return Err(ApiError::invalid(format!("`id` and `session` must be 1 to {MAX_NAME_BYTES} bytes of plain text")));
    }
    let task = new_task(service, submission.agent.as_deref(), submission.input, submission.attachments).await?;
    let mut task = with_traceparent(task, &headers);
    if let Some(session) = &submission.session {
        task = task.session(user.store_key(session));
    }
    if submission.id.is_none() {
        task = task.known_to_be_new();
    }
    let id = submission.id.unwrap_or_else(new_task_id);

    let feed = service.submit(&user, user.store_key(&id), task).await?;
    if params.wait == Some(true) {
        feed.outcome().await.map_err(ApiError::stopping)?;
    }
    // Reading it from the store costs a hop to another thread, which a busy machine makes slow.
    if let Some(ended) = feed.ended_task() {
        return Ok((StatusCode::OK, Json(TaskView::from_feed(ended, &user))));
    }
    let stored = app.find_task(&user, &id).await?;
    let status = if stored.result.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((status, Json(TaskView::from_store(stored, &user))))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct ListParams {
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
#[schema(as = Page)]
pub(super) struct TaskPage {
    tasks: Vec<TaskView>,
    /// Null on the last page.
    next: Option<i64>,
}

/// Lists tasks, oldest first.
#[utoipa::path(get, path = "/v1/tasks", operation_id = "list_tasks", params(ListParams), responses(
    (status = 200, description = "One page", body = TaskPage),
    (status = "4XX", description = "A parameter is not valid", body = Problem),
))]
pub(super) async fn list(
    State(app): AppState,
    user: Caller,
    Query(params): Query<ListParams>,
) -> Result<Json<TaskPage>, ApiError> {
    let non_empty = |text: Option<String>| text.filter(|text| !text.is_empty());
    let state = non_empty(params.state);
    if state.as_ref().is_some_and(|state| state.parse::<StateFilter>().is_err()) {
        return Err(ApiError::invalid("`state` must be open, waiting, completed, failed or a kind of failure"));
    }
    let page_size = params.limit.unwrap_or(DEFAULT_PAGE_SIZE).clamp(1, MAX_PAGE_SIZE);
    let filter = TaskFilter {
        id: None,
        state,
        text: non_empty(params.q).map(|text| crate::text::prefix(&text, MAX_SEARCH_LENGTH).to_owned()),
        session: non_empty(params.session).map(|name| user.store_key(&name)),
        owner: user.owner_filter(),
        after: params.after.unwrap_or(0),
        // One more shows whether there is a next page.
        limit: Some(page_size + 1),
    };
    let mut tasks = app.read(move |archive| archive.tasks(&filter)).await?;
    let mut next = None;
    if tasks.len() > page_size as usize {
        tasks.truncate(page_size as usize);
        next = tasks.last().map(|last| last.cursor);
    }
    let tasks = tasks.into_iter().map(|task| TaskView::from_store(task, &user)).collect();
    Ok(Json(TaskPage { tasks, next }))
}

/// One task.
#[utoipa::path(get, path = "/v1/tasks/{id}", operation_id = "get_task", params(("id" = String, Path)), responses(
    (status = 200, description = "The task", body = TaskView),
    (status = "4XX", description = "There is no such task", body = Problem),
))]
pub(super) async fn get(
    State(app): AppState,
    user: Caller,
    Path(id): Path<String>,
) -> Result<Json<TaskView>, ApiError> {
    let task = app.find_task(&user, &id).await?;
    Ok(Json(TaskView::from_store(task, &user)))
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
pub(super) async fn steps(State(app): AppState, user: Caller, Path(id): Path<String>) -> Result<Json<Steps>, ApiError> {
    let task = app.find_task(&user, &id).await?;
    let steps = app.read(move |archive| archive.records(&task.id)).await?;
    Ok(Json(Steps { steps }))
}

/// The content of one of a task's attachments, by the `sha256` that its steps give.
#[utoipa::path(get, path = "/v1/tasks/{id}/attachments/{sha256}", params(("id" = String, Path), ("sha256" = String, Path)), responses(
    (status = 200, description = "An image or a PDF", content_type = "application/octet-stream"),
    (status = "4XX", description = "There is no such task or attachment", body = Problem),
))]
pub(super) async fn attachment(
    State(app): AppState,
    user: Caller,
    Path((id, digest)): Path<(String, String)>,
) -> Result<([(HeaderName, String); 3], Vec<u8>), ApiError> {
    let task = app.find_task(&user, &id).await?;
    let not_found = ApiError::not_found("attachment", &digest);
    let found = app.read(move |archive| {
        let records = archive.records(&task.id)?;
        let mut attachments = records.iter().flat_map(|record| record.event.attachments());
        let Some(attachment) = attachments.find(|attachment| attachment.digest() == digest) else { return Ok(None) };
        Ok(archive.attachment(&digest)?.map(|content| (attachment.media_type().to_owned(), content)))
    });
    let (media_type, content) = found.await?.ok_or(not_found)?;
    // The content is a user's, so a browser must not run it as this server's own.
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
        (header::CONTENT_SECURITY_POLICY, "sandbox".to_owned()),
    ];
    Ok((headers, content))
}

/// Ends a task as `cancelled`, unless it has ended already.
#[utoipa::path(post, path = "/v1/tasks/{id}/cancel", params(("id" = String, Path)), responses(
    (status = 200, description = "The task, which has ended", body = TaskView),
    (status = "4XX", description = "There is no such task", body = Problem),
    (status = 503, description = "The server is stopping", body = Problem),
))]
pub(super) async fn cancel(
    State(app): AppState,
    user: Caller,
    Path(id): Path<String>,
) -> Result<Json<TaskView>, ApiError> {
    if let Some(feed) = app.service()?.feed(&user.store_key(&id)) {
        feed.cancel.cancel();
        feed.outcome().await.map_err(ApiError::stopping)?;
    }
    get(State(app), user, Path(id)).await
}
