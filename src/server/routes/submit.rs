//! Submitting a task.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::tasks::TaskView;
use crate::agent::Record;
use crate::server::app::{App, AppState, Caller};
use crate::server::error::{ApiError, Problem};
use crate::server::feed::Feed;
use crate::server::names::Name;
use crate::server::new_task::{new_task, new_task_id, with_traceparent};
use crate::server::users::User;
use crate::store::{Archive, StateFilter, StoreError, TaskFilter};

const MAX_NAME_BYTES: usize = 200;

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
    if !submission.id.iter().chain(&submission.session).all(|name| is_valid_name(name)) {
        return Err(ApiError::invalid(format!("`id` and `session` must be 1 to {MAX_NAME_BYTES} bytes of plain text")));
    }
    let accepted = accept(&app, &user, &headers, submission).await?;
    if params.wait == Some(true)
        && let Some(feed) = &accepted.feed
    {
        feed.outcome().await.map_err(ApiError::stopping)?;
    }
    // Reading it from the store costs a hop to another thread, which a busy machine makes slow.
    let mut view = match accepted.feed.and_then(|feed| feed.ended_task()) {
        Some(ended) => TaskView::from_feed(ended, &user),
        None => TaskView::read(&app, &user, &user.visible_name(&accepted.key)).await?,
    };
    view.input_differs = accepted.input_differs;
    Ok((if view.has_ended() { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(view)))
}

struct Accepted {
    key: String,
    /// `None` if the task has ended meanwhile.
    feed: Option<Arc<Feed>>,
    input_differs: bool,
}

async fn accept(
    app: &Arc<App>,
    user: &User,
    headers: &HeaderMap,
    submission: Submission,
) -> Result<Accepted, ApiError> {
    let service = app.service()?;
    let Submission { input, attachments, agent, session, id } = submission;
    let text = input.as_str().map(str::to_owned);
    let mut task = with_traceparent(new_task(service, agent.as_deref(), input, attachments).await?, headers);

    let may_collide = user.admin_key("").is_some() && (id.is_some() || session.is_some());
    let _naming = if may_collide { Some(app.naming.lock().await) } else { None };
    let mut earlier_input = None;
    let key = match &id {
        Some(id) => {
            let key = app.key_to_submit(user, Name::Task(id)).await?;
            let task_id = key.clone();
            earlier_input = app.read(move |archive| stored_input(archive, &task_id)).await?;
            key
        }
        None => {
            task = task.known_to_be_new();
            user.store_key(&new_task_id())
        }
    };
    if let Some(session) = &session {
        let session = app.key_to_submit(user, Name::Session(session)).await?;
        task = task.session(&session);
        if earlier_input.is_none()
            && let Some(text) = text
            && let Some(key) = app.read(move |archive| answer_question(archive, session, text)).await?
        {
            let feed = service.feed(&key);
            service.runtime.collect_decisions().await;
            return Ok(Accepted { key, feed, input_differs: false });
        }
    }
    let input_differs = earlier_input.is_some_and(|earlier| earlier != task.start.input);
    let feed = service.submit(user, key.clone(), task).await?;
    Ok(Accepted { key, feed: Some(feed), input_differs })
}

fn stored_input(archive: &Archive, task: &str) -> Result<Option<Value>, StoreError> {
    let records = archive.records(task)?;
    Ok(records.iter().rev().find_map(Record::task_start).map(|start| start.input.clone()))
}

/// Answers the session's waiting question, if it has one, and returns the task that asked.
fn answer_question(archive: &Archive, session: String, answer: String) -> Result<Option<String>, StoreError> {
    let state = Some(StateFilter::Waiting.to_string());
    let filter = TaskFilter { session: Some(session), state, limit: Some(1), ..TaskFilter::default() };
    let Some(task) = archive.tasks(&filter)?.pop() else { return Ok(None) };
    Ok(archive.answer(&task.id, answer)?.then_some(task.id))
}
