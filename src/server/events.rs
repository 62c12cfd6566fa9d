//! A task's steps as server-sent events.

use std::convert::Infallible;

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::{Stream, StreamExt, stream};
use serde::Serialize;
use serde_json::json;

use super::app::Shared;
use super::error::{ApiError, Problem};
use super::feed::News;
use super::routes::Caller;
use super::tasks::find;
use super::users::User;
use crate::agent::TaskResult;

/// JSON has no line breaks, so the text in it cannot end the event or forge another.
pub(super) fn json_event(event: Event, data: &impl Serialize) -> Event {
    event.data(serde_json::to_string(data).unwrap_or_default())
}

fn encode(news: News, user: &User) -> Event {
    let named = |name| Event::default().event(name);
    match news {
        News::Record(position, record) => json_event(named("step").id(position.to_string()), &record),
        News::Text(text) => json_event(named("text"), &json!({"text": text})),
        News::Outcome(Ok(result)) => json_event(named("result"), &TaskResult { id: user.shown(&result.id), ..*result }),
        News::Outcome(Err(reason)) => json_event(named("error"), &ApiError::stopping(reason).problem()),
    }
}

/// A task's steps as they happen.
///
/// A `step` event has its position in the journal as its id. `text` events carry pieces of the
/// reply that is being written, and are not repeated. The last event is `result`, or `error` if the
/// server stops first.
#[utoipa::path(get, path = "/v1/tasks/{id}/events",
    params(("id" = String, Path), ("Last-Event-ID" = Option<u32>, Header, description = "Go on after this step")),
    responses(
        (status = 200, description = "Server-sent events", content_type = "text/event-stream", body = String),
        (status = "4XX", description = "There is no such task", body = Problem),
    ),
)]
pub(super) async fn events(
    State(app): Shared,
    user: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Sse<impl Stream<Item = Result<Event, Infallible>>>, ApiError> {
    let seen =
        headers.get("last-event-id").map(|last| last.to_str().ok().and_then(|last| last.trim().parse::<u32>().ok()));
    let from = seen
        .map_or(Some(0), |last| Some(last? as usize + 1))
        .ok_or_else(|| ApiError::invalid("`Last-Event-ID` must be the id of a step"))?;
    // The feed first: if the task ends in between, the store then has all of it.
    let feed = app.service.as_ref().and_then(|service| service.feed(&user.key(&id)));
    let key = find(&app, &user, &id).await?.id;
    let stored = app.read(move |archive| archive.records(&key)).await?;

    let reader = feed.map(|feed| feed.read_from(from.max(stored.len())));
    let result = TaskResult::from_records(&user.key(&id), &stored).filter(|_| reader.is_none());
    let past = stored.into_iter().enumerate().skip(from).map(|(position, record)| News::Record(position, record));
    let live = stream::unfold(reader, async |reader| {
        let mut reader = reader?;
        let news = reader.next().await;
        let reader = (!matches!(news, News::Outcome(_))).then_some(reader);
        Some((news, reader))
    });
    let all = stream::iter(past.chain(result.map(|result| News::Outcome(Ok(result.into()))))).chain(live);
    Ok(Sse::new(all.map(move |news| Ok(encode(news, &user)))).keep_alive(KeepAlive::default()))
}
