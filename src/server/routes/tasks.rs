//! Reading and cancelling tasks.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderName, header};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::agent::{Money, TaskError, TaskResult, UnknownCall};
use crate::report::{Step, TaskSteps};
use crate::server::{ApiError, App, AppState, Caller, Kind, Problem, Result, User};
use crate::store::sqlite::{Holder, Listing, TaskOrder};
use crate::store::{Archive, StateFilter, TaskFilter, TaskSummary};
use crate::usage::{Usage, Usd};

const MAX_SEARCH_LENGTH: usize = 1000;
const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 500;

/// A task. Once it has ended, this is its result line with a few more fields.
#[derive(Default, Serialize, ToSchema)]
pub(super) struct TaskView {
    id: String,
    /// The id of its row, which is the task's without the number of a repeat.
    row: Option<String>,
    /// `running`, `waiting` for a person, `completed` or `failed`.
    status: &'static str,
    /// Until it has ended: `queued`, `running`, `waiting`, or `interrupted` while no run holds the store.
    phase: Option<&'static str>,
    /// In the answer to a submission: the id was used before, with another input, agent, session or attachments,
    /// and this is that task.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub(super) input_differs: bool,
    agent: String,
    session: Option<String>,
    /// Milliseconds since the Unix epoch.
    started_at: u64,
    /// Text, or JSON under an output schema.
    output: Option<Value>,
    /// `{kind, message}`.
    #[schema(value_type = Option<Object>)]
    error: Option<TaskError>,
    /// Of one task that has ended, and not in a list: the calls that may or may not have had their effect. Each has
    /// `tool`, `arguments` and `idempotency_key`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>, required = false)]
    unknown_outcomes: Vec<UnknownCall>,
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
    /// The part of `cost_usd` that is not in doubt.
    #[schema(value_type = Option<f64>)]
    billed_usd: Option<Usd>,
    /// What the last attempt was billed, without judges or money in doubt.
    #[schema(value_type = Option<f64>)]
    answer_cost_usd: Option<Usd>,
    /// The part of `cost_usd` that went to judges.
    #[schema(value_type = Option<f64>)]
    judge_cost_usd: Option<Usd>,
    /// Replies that were reused instead of requested.
    cached_replies: Option<u32>,
    duration_ms: Option<u64>,
    trace_id: Option<String>,
    input: Option<Value>,
}

impl TaskView {
    async fn read(app: &Arc<App>, user: &User, task: TaskSummary) -> Result<Self> {
        let holder = if task.result.is_none() { app.read(Archive::holder).await? } else { None };
        let mut unknown_outcomes = Vec::new();
        if Self::needs_journal(&task) {
            let key = task.id.clone();
            unknown_outcomes = app.read(move |archive| Ok(archive.state(&key)?.unknown_calls(Some(0)))).await?;
        }
        Ok(Self { unknown_outcomes, ..Self::from_store(task, user, holder) })
    }

    /// For a task that `user` is known to have the right to see.
    pub(super) async fn read_by_key(app: &Arc<App>, user: &User, key: String) -> Result<Self> {
        let erased = ApiError::not_found("task", &key);
        let filter = TaskFilter { id: Some(key), owner: user.owner_filter(), ..TaskFilter::default() };
        let task = app.read(move |archive| archive.tasks(&filter)).await?.pop().ok_or(erased)?;
        Self::read(app, user, task).await
    }

    /// Whether the task can have calls with an unknown outcome, which only its journal lists.
    pub(super) fn needs_journal(task: &TaskSummary) -> bool {
        task.result.as_ref().is_some_and(|result| result.error.is_some() || result.tool_errors > 0)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.phase.is_none()
    }

    pub(super) fn from_store(task: TaskSummary, user: &User, holder: Option<Holder>) -> Self {
        let phase = match holder {
            _ if task.waiting => "waiting",
            None => "interrupted",
            Some(holder) if task.last_step.is_some_and(|step| holder.wrote(step)) => "running",
            Some(_) => "queued",
        };
        let view = Self {
            phase: Some(phase),
            id: user.visible_name(&task.id, task.owner.as_deref()),
            status: if task.waiting { "waiting" } else { "running" },
            agent: task.agent,
            session: task.session.map(|session| user.visible_name(&session, task.owner.as_deref())),
            started_at: task.started_at,
            billed_usd: task.billed_usd,
            ..Self::default()
        };
        match task.result {
            Some(result) => view.with_result(result),
            None => view,
        }
    }

    fn with_result(self, result: TaskResult) -> Self {
        let result = result.renamed(&self.id);
        Self {
            status: result.status(),
            row: Some(result.row),
            phase: None,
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
            answer_cost_usd: result.answer_cost_usd,
            judge_cost_usd: result.judge_cost_usd,
            cached_replies: Some(result.cached_replies),
            duration_ms: Some(result.duration_ms),
            trace_id: result.trace_id,
            input: Some(result.input),
            ..self
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct ListParams {
    /// `open`, `waiting`, `completed`, `failed`, or a kind of failure.
    state: Option<String>,
    /// Text that the id, the input, the output or the error holds, in any case.
    q: Option<String>,
    session: Option<String>,
    /// Only tasks with a call that failed.
    failed_calls: Option<bool>,
    /// `oldest`, the default, or `newest`. Of ended tasks: `cost` as billed or `time`, highest first, or `score:NAME`, lowest first.
    sort: Option<String>,
    /// The `next` of the page before, in the default order.
    after: Option<i64>,
    /// The matches to skip, in any order.
    offset: Option<usize>,
    /// Count all matches, and put the task whose id is `q` first.
    count: Option<bool>,
    /// Up to 500. Default: 50.
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Page)]
pub(super) struct TaskPage {
    tasks: Vec<TaskView>,
    /// Null on the last page, and in any order but the default.
    next: Option<i64>,
    /// With `count`.
    #[serde(skip_serializing_if = "Option::is_none")]
    matches: Option<usize>,
}

/// Lists tasks, oldest first unless they are sorted.
#[utoipa::path(get, path = "/v1/tasks", operation_id = "list_tasks", params(ListParams), responses(
    (status = 200, description = "One page", body = TaskPage),
    (status = "4XX", description = "A parameter is not valid", body = Problem),
))]
pub(super) async fn list(
    State(app): AppState,
    user: Caller,
    Query(params): Query<ListParams>,
) -> Result<Json<TaskPage>> {
    let non_empty = |text: Option<String>| text.filter(|text| !text.is_empty());
    let state = non_empty(params.state).map(|state| state.parse::<StateFilter>()).transpose();
    let state = state
        .map_err(|_| ApiError::invalid("`state` must be open, waiting, completed, failed or a kind of failure"))?;
    let page_size = params.limit.unwrap_or(DEFAULT_PAGE_SIZE).clamp(1, MAX_PAGE_SIZE);
    let text = non_empty(params.q).map(|text| crate::text::prefix(&text, MAX_SEARCH_LENGTH).to_owned());
    let counts = params.count == Some(true);
    let first = match &text {
        Some(id) if counts && params.after.is_none() => {
            Some(app.find_to_read(&user, Kind::Task, id).await?.map_or_else(|| user.plain_key(id), |found| found.key))
        }
        _ => None,
    };
    let listing = Listing {
        order: non_empty(params.sort).map_or(Ok(TaskOrder::Oldest), |sort| sort.parse()).map_err(ApiError::invalid)?,
        offset: params.offset.unwrap_or(0),
        only_with_failed_calls: params.failed_calls == Some(true),
        counts,
        first,
    };
    let is_in_default_order = listing.order == TaskOrder::Oldest && listing.first.is_none();
    let session = match non_empty(params.session) {
        Some(name) => Some(
            app.find_to_read(&user, Kind::Session, &name)
                .await?
                .map_or_else(|| user.plain_key(&name), |found| found.key),
        ),
        None => None,
    };
    let filter = TaskFilter {
        id: None,
        state,
        text,
        session,
        owner: user.owner_filter(),
        after: params.after.unwrap_or(0),
        // One more shows whether there is a next page.
        limit: Some(page_size + 1),
    };
    let (found, holder) = app.read(move |archive| Ok((archive.search(&filter, &listing)?, archive.holder()?))).await?;
    let mut tasks = found.tasks;
    let has_more = tasks.len() > page_size as usize;
    tasks.truncate(page_size as usize);
    let next = if has_more && is_in_default_order { tasks.last().map(|last| last.cursor) } else { None };
    let tasks = tasks.into_iter().map(|task| TaskView::from_store(task, &user, holder)).collect();
    Ok(Json(TaskPage { tasks, next, matches: counts.then_some(found.count) }))
}

/// One task.
#[utoipa::path(get, path = "/v1/tasks/{id}", operation_id = "get_task", params(("id" = String, Path)), responses(
    (status = 200, description = "The task", body = TaskView),
    (status = "4XX", description = "There is no such task", body = Problem),
))]
pub(super) async fn get(State(app): AppState, user: Caller, Path(id): Path<String>) -> Result<Json<TaskView>> {
    let task = app.find_task(&user, &id).await?;
    Ok(Json(TaskView::read(&app, &user, task).await?))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Steps {
    /// Each has `at`, `type`, and the fields of its type. A request or a call without an outcome also has
    /// `pending`: `in_flight`, `in_batch` or `lost`.
    #[schema(value_type = Vec<Object>)]
    steps: Vec<Step>,
    /// `{billed, in_doubt, reserved}`, in US dollars and over all attempts.
    #[schema(value_type = Object)]
    money: Money,
}

/// A task's journal.
#[utoipa::path(get, path = "/v1/tasks/{id}/steps", params(("id" = String, Path)), responses(
    (status = 200, description = "Its steps so far", body = Steps),
    (status = "4XX", description = "There is no such task", body = Problem),
))]
pub(super) async fn steps(State(app): AppState, user: Caller, Path(id): Path<String>) -> Result<Json<Steps>> {
    let task = app.find_task(&user, &id).await?;
    let TaskSteps { steps, money } = app.read(move |archive| TaskSteps::of(archive, &task.id)).await?;
    Ok(Json(Steps { steps, money }))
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
) -> Result<([(HeaderName, String); 3], Vec<u8>)> {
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
pub(super) async fn cancel(State(app): AppState, user: Caller, Path(id): Path<String>) -> Result<Json<TaskView>> {
    let service = app.service()?;
    let key = app.find_to_change(&user, Kind::Task, &id).await?.key;
    if let Some(feed) = service.feed(&key) {
        feed.cancel.cancel();
        feed.outcome().await.map_err(ApiError::stopped)?;
    }
    Ok(Json(TaskView::read_by_key(&app, &user, key).await?))
}
