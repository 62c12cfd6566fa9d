//! Submitting a task.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::answers::Answer;
use super::tasks::TaskView;
use crate::agent::{Record, Start};
use crate::job::session_opening;
use crate::media::Attachment;
use crate::runtime::Task;
use crate::server::idempotency::{IdPrefix, IdempotencyKey, Keyed};
use crate::server::new_task::{new_task, new_task_id, with_new_key, with_traceparent};
use crate::server::{ApiError, App, AppState, Caller, Feed, Kind, Problem, Result, User};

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
#[utoipa::path(post, path = "/v1/tasks", operation_id = "submit_task", request_body = Submission,
    params(SubmitParams, ("Idempotency-Key" = Option<String>, Header, description = "Without an `id`: a repeat with this key runs once")),
    responses(
    (status = 200, description = "It has ended", body = TaskView),
    (status = 202, description = "It is accepted", body = TaskView),
    (status = "4XX", description = "It is not valid, too large (413), at odds with an earlier request (409, 410, 422), or beyond the queue or the caller's rate (429)", body = Problem),
    (status = 503, description = "The server is stopping", body = Problem),
))]
pub(super) async fn submit(
    State(app): AppState,
    user: Caller,
    Query(params): Query<SubmitParams>,
    headers: HeaderMap,
    Keyed(submission, idempotency_key): Keyed<Submission>,
) -> Result<(StatusCode, Json<TaskView>)> {
    if !submission.id.iter().chain(&submission.session).all(|name| is_valid_name(name)) {
        return Err(ApiError::invalid(format!("`id` and `session` must be 1 to {MAX_NAME_BYTES} bytes of plain text")));
    }
    // An `id` makes the request safe to repeat by itself.
    let idempotency_key = idempotency_key.filter(|_| submission.id.is_none());
    let accepted = accept(&app, &user, &headers, submission, idempotency_key).await?;
    if params.wait == Some(true)
        && let Some(feed) = &accepted.feed
    {
        feed.outcome().await.map_err(ApiError::stopped)?;
    }
    // Reading it from the store costs a hop to another thread, which a busy machine makes slow.
    let mut view = match accepted.feed.and_then(|feed| feed.ended_task()) {
        Some(ended) if !TaskView::needs_journal(&ended) => TaskView::from_store(ended, &user, None),
        _ => TaskView::read_by_key(&app, &user, accepted.key).await?,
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
    user: &Arc<User>,
    headers: &HeaderMap,
    submission: Submission,
    idempotency_key: Option<IdempotencyKey>,
) -> Result<Accepted> {
    let service = app.service()?;
    let Submission { input, attachments, agent, session, id } = submission;
    let text = input.as_str().map(str::to_owned);
    let has_attachments = !attachments.is_empty();
    let opening = match &session {
        Some(session) if text.is_some() && service.task_factory(agent.as_deref())?.has_own_fields() => {
            let key = app.key_to_submit(user, Kind::Session, session).await?;
            app.read(move |archive| session_opening(archive, &key)).await?
        }
        _ => None,
    };
    let mut task = with_traceparent(new_task(service, agent.as_deref(), input, attachments, opening).await?, headers);

    let message_id = id.clone().or_else(|| idempotency_key.as_ref().map(|key| key.task_id(IdPrefix::Task)));
    let _not_erasing = if message_id.is_some() { Some(app.erasing.read().await) } else { None };
    if let Some(id) = &message_id {
        app.check_not_erased(user, id, session.as_deref()).await?;
    }
    let may_collide = user.is_admin && user.name.is_some() && (id.is_some() || session.is_some());
    let _naming = if may_collide { Some(app.naming.lock().await) } else { None };
    if let Some(session) = &session {
        task = task.session(app.key_to_submit(user, Kind::Session, session).await?);
    }
    let mut is_repeat = false;
    let mut input_differs = false;
    if let Some(id) = &id {
        task = task.id(app.key_to_submit(user, Kind::Task, id).await?);
        if let Some(earlier) = stored_start(app, &task).await? {
            is_repeat = true;
            input_differs = !asks_the_same(&earlier, &task.start);
        }
    } else if let Some(key) = &idempotency_key {
        task = key.name(task, user, IdPrefix::Task);
        is_repeat = key.task(app, user).await?.is_some();
    } else {
        task = with_new_key(task, &user.plain_key(&new_task_id()));
    }

    if !is_repeat && let Some((session, text)) = task.start.session.clone().zip(text) {
        let answer = Answer { session, id: message_id, text, agent, has_attachments };
        if let Some(asker) = answer.deliver(app).await? {
            if asker.text_differs && idempotency_key.is_some() {
                return Err(IdempotencyKey::reused());
            }
            let feed = service.feed(&asker.key);
            service.runtime.collect_decisions().await;
            return Ok(Accepted { key: asker.key, feed, input_differs: asker.text_differs });
        }
    }
    let key = task.key.id().to_string();
    let feed = service.submit(user, task).await?;
    if let Some(idempotency_key) = idempotency_key.filter(|_| !is_repeat) {
        // Another request with the key may have come first meanwhile.
        idempotency_key.task(app, user).await?;
    }
    Ok(Accepted { key, feed: Some(feed), input_differs })
}

/// Fails for a simulated task that is set aside, whose answer would pass for a real one.
async fn stored_start(app: &Arc<App>, task: &Task) -> Result<Option<Start>> {
    let key = task.key.id();
    let stored = app.read(move |archive| {
        let start = archive.records(&key)?.iter().rev().find_map(Record::task_start).cloned();
        Ok((start.is_some() && archive.is_set_aside(&key)?, start))
    });
    match stored.await? {
        (true, _) => Err(ApiError::set_aside()),
        (false, start) => Ok(start),
    }
}

fn asks_the_same(earlier: &Start, repeat: &Start) -> bool {
    (&earlier.input, &earlier.agent, &earlier.session) == (&repeat.input, &repeat.agent, &repeat.session)
        && earlier.attachments.iter().map(Attachment::digest).eq(repeat.attachments.iter().map(Attachment::digest))
}
